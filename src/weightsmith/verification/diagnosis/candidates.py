"""The repairs that are worth a forward pass on a stretch of the model, likeliest first."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial

from weightsmith.reference.binding import Stored
from weightsmith.reference.loading import Loaded, bind
from weightsmith.reference.model import Step, Weight
from weightsmith.reference.reader import Reader, Rows
from weightsmith.verification.diagnosis import repairs
from weightsmith.verification.diagnosis.faults import role
from weightsmith.verification.diagnosis.permutations import short_name
from weightsmith.verification.diagnosis.repairs import Repair

_ORDER = [
    "parts_swapped",
    "tp_split",
    "rope_permutation",
    "offset",
    "exchanged",
    "expert_order",
    "interleaved",
    "sign",
]
_SUSPECTED_EXPERTS = 4


@dataclass(frozen=True)
class Candidate:
    """One repair, on one or more tensors."""

    fault: str
    explanation: str
    undo: str
    rows: Mapping[str, Rows]
    tensors: Mapping[str, tuple[Weight, ...]]
    """The weights that it changes, by the name of their tensor in the folder."""

    @property
    def tensor(self) -> str:
        return next(iter(self.tensors))

    @property
    def weights(self) -> tuple[Weight, ...]:
        return self.tensors[self.tensor]

    @property
    def key(self) -> tuple[str, str]:
        """The same for the same mistake in another layer."""
        return role(self.tensor), self.explanation


class Candidates:
    def __init__(self, loaded: Loaded, reader: Reader, stretch: list[Step], implicated: dict[str, list[int]]) -> None:
        self.loaded, self.reader, self.stretch, self.implicated = loaded, reader, stretch, implicated
        self.weights = {weight.name: weight for weight in loaded.weights}
        own = [weight for step in stretch for weight in step.weights]
        quantized = [found for weight in own if (found := reader.quantized.get(weight.name))]
        parts = [part for found in quantized for part in reversed(found.components)]
        self.weights.update({part.name: part for part in parts})
        self.tensors = list(dict.fromkeys(reader.stored[weight.name] for weight in (*parts, *own)))
        self.layers = {step.layer for step in stretch} - {None}

    def fixed(self) -> list[Candidate]:
        """A repair of every layer comes before that of one: recipes and scripts repeat their mistakes."""
        single = [self._candidate(repair) for stored in self.tensors for repair in self._of_tensor(stored)]
        single += [self._candidate(repair) for repair in self._of_experts()]
        everywhere = _joined(single, lambda c: (c.key, role(next(iter(c.rows)))))
        everywhere += _joined(single, lambda c: c.explanation if c.fault in ("rope_permutation", "offset") else None)
        together = _joined(single, lambda c: (c.explanation, c.tensor.rpartition(".")[0]))
        if len(self.layers) > 1:
            together += _joined(
                single, lambda c: (c.explanation, self._step(c)) if c.fault == "rope_permutation" else None
            )
        single += [self._candidate(repair) for repair in (*self._exchanges(), *self._declared_offsets())]

        def rank(candidate: Candidate) -> int:
            return _ORDER.index(candidate.fault) if candidate.fault in _ORDER else len(_ORDER)

        return sorted(everywhere, key=rank) + sorted(single + together, key=rank)

    def fitted(self) -> Iterator[Callable[[float], Candidate]]:
        """Functions of a constant that changes nothing at 0."""

        def offset(stored: Stored, parts: tuple[Weight, ...], value: float) -> Candidate:
            return self._candidate(repairs.offset(self.reader, stored, parts, value))

        def scale(stored: Stored, parts: tuple[Weight, ...], value: float) -> Candidate:
            return self._candidate(repairs.scale(self.reader, stored, parts, math.exp(value)))

        tensors = [stored for stored in self.tensors if not stored.parts[0].name.endswith(":codes")]
        vectors = [stored for stored in tensors if len(stored.parts[0].shape) == 1 and ":" not in stored.parts[0].name]
        yield from (partial(offset, stored, stored.parts) for stored in vectors)
        # A factor on a norm and on the matrix that it feeds are the same thing; the matrix is likelier.
        tensors.sort(key=lambda stored: stored in vectors)
        yield from (partial(scale, stored, stored.parts) for stored in tensors)
        yield from (
            partial(scale, stored, (part,)) for stored in tensors if len(stored.parts) > 1 for part in stored.parts
        )

    def _of_tensor(self, stored: Stored) -> Iterator[Repair]:
        first = stored.parts[0]
        if first.rows != self.loaded.model.vocabulary or len(first.shape) == 1:
            yield from (repair for repair in repairs.catalogue(self.loaded, self.reader, stored) if repair.likely)
        if "norm" in first.name:
            yield from (repairs.offset(self.reader, stored, stored.parts, excess) for excess in (1.0, -1.0))

    def _declared_offsets(self) -> Iterator[Repair]:
        """The offsets that the published layout leaves to run time, all omitted or all added twice."""
        if "hf" not in self.loaded.family.layouts:
            return
        published = bind(self.loaded.checkpoint, self.loaded.family, "hf").stored
        offsets = [(s, published[s.parts[0].name].offset) for s in self.tensors if s.parts[0].name in published]
        for sign, explanation in ((-1, "its offset was not added"), (1, "its offset was added twice")):
            each = [
                repairs.offset(self.reader, stored, stored.parts, sign * value) for stored, value in offsets if value
            ]
            if rows := {name: rows for repair in each for name, rows in repair.rows.items()}:
                yield Repair("offset", explanation, "with the offset put right", rows)

    def _of_experts(self) -> Iterator[Repair]:
        for step in self.stretch:
            tensors = [s for s in self.tensors if s.parts[0].experts and s.parts[0] in step.weights]
            if not tensors:
                continue
            count, suspected = (
                tensors[0].parts[0].experts,
                self.implicated.get(step.key, [])[:_SUSPECTED_EXPERTS],
            )
            as_text = sorted(range(count), key=str)
            orders = {
                "its experts are sorted as text": {expert: slot for slot, expert in enumerate(as_text)},
                "its experts are numbered as if sorted as text": dict(enumerate(as_text)),
                **{
                    f"experts {min(a, b)} and {max(a, b)} are exchanged": {a: b, b: a}
                    for a, b in itertools.combinations(suspected, 2)
                },
            }
            for explanation, slots in orders.items():
                if any(expert != slot for expert, slot in slots.items()):
                    each = [{p.name: repairs.taken_from(self.reader, p, slots) for p in s.parts} for s in tensors]
                    for rows in (*each, {name: rows for one in each for name, rows in one.items()}):
                        yield Repair("expert_order", explanation, "with them put in order", rows)

    def _exchanges(self) -> Iterator[Repair]:
        def swap(pairs: Iterable[tuple[Weight, Weight]]) -> dict[str, Rows]:
            both = [pair for one, other in pairs for pair in ((one, other), (other, one))]
            return {to.name: repairs.taken_from(self.reader, source, {}) for to, source in both}

        def alike(one: Stored, other: Stored) -> bool:
            return [(p.shape, p.experts) for p in one.parts] == [(p.shape, p.experts) for p in other.parts]

        every = list(dict.fromkeys(self.reader.stored[weight.name] for weight in self.loaded.weights))
        by_layers: dict[tuple[int, int], dict[str, Rows]] = {}
        seen, single = set(), []
        for one in self.tensors:
            seen.add(one)
            for other in (
                other for other in every if other not in seen and other.name != one.name and alike(one, other)
            ):
                here, there = self._layer(one), self._layer(other)
                if here == there or role(one.name) == role(other.name):
                    rows = swap(zip(one.parts, other.parts, strict=True))
                    single.append(
                        Repair("exchanged", f"is exchanged with {other.name}", "with them exchanged back", rows)
                    )
                    if here is not None and there is not None and here != there:
                        by_layers.setdefault((here, there), {}).update(rows)
                if one.parts[0].rows == self.loaded.model.vocabulary and len(one.parts[0].shape) == 2:
                    for to, source in ((one, other), (other, one)):
                        rows = {to.parts[0].name: repairs.taken_from(self.reader, source.parts[0], {})}
                        single.append(
                            Repair(
                                "tied_head",
                                f"must equal {source.name} and does not",
                                "with the two tied",
                                rows,
                            )
                        )
        for (here, there), rows in by_layers.items():
            yield Repair("exchanged", f"layers {here} and {there} are exchanged", "with them exchanged back", rows)
        yield from single

    def _candidate(self, repair: Repair) -> Candidate:
        rows = dict(repair.rows)
        tensors: dict[str, list[Weight]] = {}
        for name in repair.rows:
            weight = self.weights[name]
            stored = self.loaded.stored(weight)
            tensors.setdefault(stored.name_of(0), []).append(weight)
            if weight.rows == self.loaded.model.vocabulary:  # A tied tensor is two weights.
                twins = (w for w in self.loaded.weights if self.loaded.stored(w).name == stored.name)
                rows.update({twin.name: rows[name] for twin in twins if twin not in stored.parts})
        weights = next(iter(tensors.values()))
        partly = repair.fault in ("scale", "transposed") and len(weights) < len(self.loaded.stored(weights[0]).parts)
        explanation = repair.explanation + (f" ({short_name(weights[0])})" if partly else "")
        return Candidate(
            repair.fault, explanation, repair.undo, rows, {name: tuple(found) for name, found in tensors.items()}
        )

    def _step(self, candidate: Candidate) -> int:
        return self.loaded.position(candidate.weights[0])

    def _layer(self, stored: Stored) -> int | None:
        position = self.loaded.position(stored.parts[0])
        return self.loaded.steps[position].layer if position < len(self.loaded.steps) else -1


def _joined(candidates: list[Candidate], key: Callable[[Candidate], object]) -> list[Candidate]:
    """One candidate for each group of two or more that share a key."""
    groups: dict[object, list[Candidate]] = {}
    for candidate in candidates:
        groups.setdefault(key(candidate), []).append(candidate)
    groups.pop(None, None)
    return [
        Candidate(
            group[0].fault,
            group[0].explanation,
            group[0].undo,
            {name: rows for member in group for name, rows in member.rows.items()},
            {name: weights for member in group for name, weights in member.tensors.items()},
        )
        for group in groups.values()
        if len(group) > 1
    ]
