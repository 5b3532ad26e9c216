"""The repairs that are worth a forward pass on a stretch of the model, likeliest first."""

import itertools
import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial

from weightsmith.checkpoint.layout_names import HF
from weightsmith.checkpoint.ranks import SINGLE
from weightsmith.reference.loader import bind
from weightsmith.reference.mistakes import Mistake
from weightsmith.reference.model import Block
from weightsmith.reference.reader import Reader, Rows
from weightsmith.reference.stored import Stored
from weightsmith.reference.subject import Subject
from weightsmith.reference.weight import Component, Weight
from weightsmith.support.folding import template_of
from weightsmith.verification.diagnosis import catalogue
from weightsmith.verification.diagnosis.permutations import short_name
from weightsmith.verification.diagnosis.repair import Repair
from weightsmith.verification.diagnosis.siblings import fused_elsewhere

_ORDER = [
    Mistake.PARTS_SWAPPED,
    Mistake.TP_SPLIT,
    Mistake.ROPE_PERMUTATION,
    Mistake.OFFSET,
    Mistake.EXCHANGED,
    Mistake.EXPERT_ORDER,
    Mistake.INTERLEAVED,
    Mistake.SIGN,
]
_SUSPECTED_EXPERTS = 4
_MOST_EXCHANGES = 4096
"""Far more than the budget of work allows to be tried."""
_PUT_BACK = "with them exchanged back"


def tensors_of(subject: Subject, repair: Repair) -> dict[str, tuple[Weight, ...]]:
    """The weights that it changes, by the name of their tensor in the folder."""
    tensors: dict[str, tuple[Weight, ...]] = {}
    for weight in repair.rows:
        name = subject.stored(weight).name_of(0)
        tensors[name] = (*tensors.get(name, ()), weight)
    return tensors


def overrides_with_twins(subject: Subject, repair: Repair) -> dict[str, Rows]:
    """A tied tensor is two weights, and a repair of one is a repair of both."""
    overrides = repair.overrides
    for weight, rows in repair.rows.items():
        if weight.rows == subject.model.vocabulary:
            stored = subject.stored(weight)
            twins = (other for other in subject.weights if subject.stored(other).name == stored.name)
            overrides |= {twin.name: rows for twin in twins if twin not in stored.parts}
    return overrides


class Candidates:
    def __init__(
        self,
        subject: Subject,
        reader: Reader,
        stretch: Sequence[Block],
        implicated: Mapping[str, list[int]],
        by_position: bool,
    ) -> None:
        """`by_position` says that the first position agrees, as it does whatever befalls queries and keys."""
        self.subject, self.reader, self.stretch = subject, reader, stretch
        self.implicated, self.by_position = implicated, by_position
        own = [weight for block in stretch for weight in block.weights]
        quantized = [found for weight in own if (found := reader.quantized.get(weight.name))]
        parts = [part for found in quantized for part in reversed(found.components)]
        self.tensors = list(dict.fromkeys(reader.stored[weight.name] for weight in (*parts, *own)))

    @cached_property
    def fixed(self) -> list[Repair]:
        """A repair of every layer comes before that of one: recipes and scripts repeat their mistakes."""
        single = [self._naming_its_part(repair) for stored in self.tensors for repair in self._of_tensor(stored)]
        single += self._of_experts()
        rope = [repair for repair in single if repair.mistake is Mistake.ROPE_PERMUTATION]
        everywhere = _joined(single, lambda repair: repair.habit)
        interleaved = [repair for repair in single if repair.mistake is Mistake.INTERLEAVED]
        split = [repair for repair in interleaved if len(tensors_of(self.subject, repair)) > 1]
        offsets = [repair for repair in single if repair.mistake is Mistake.OFFSET]
        everywhere += _joined([*rope, *split, *offsets], lambda repair: repair.key)
        together = _joined(single, lambda repair: (repair.key, self._tensor(repair).rpartition(".")[0]))
        if len({block.layer for block in self.stretch} - {None}) > 1:
            together += _joined(rope, lambda repair: (repair.key, self.subject.position(next(iter(repair.rows)))))
        single += [*self._exchanges(), *self._declared_offsets()]
        ordered = sorted(everywhere, key=_likelihood) + sorted(single + together, key=_likelihood)
        return sorted(ordered, key=lambda repair: self.by_position and repair.mistake is not Mistake.ROPE_PERMUTATION)

    def rivals(self, repair: Repair) -> list[Repair]:
        """The same kind of mistake in other weights of the same blocks."""
        blocks = set(map(self.subject.position, repair.rows))
        alike = (other for other in self.fixed if other.mistake is repair.mistake)
        apart = (other for other in alike if repair.rows.keys().isdisjoint(other.rows))
        return [other for other in apart if set(map(self.subject.position, other.rows)) == blocks]

    def fitted(self) -> Iterator[Callable[[float], Repair]]:
        """Functions of a constant that changes nothing at 0."""

        def scale(stored: Stored, parts: tuple[Weight, ...], value: float) -> Repair:
            return self._naming_its_part(catalogue.scale(self.reader, stored, parts, math.exp(value)))

        tensors = [stored for stored in self.tensors if stored.parts[0].component is not Component.CODES]
        vectors = [stored for stored in tensors if len(stored.parts[0].shape) == 1 and not stored.parts[0].component]
        yield from (partial(catalogue.offset, self.reader, stored, stored.parts) for stored in vectors)
        # A factor on a norm and on the matrix that it feeds are the same thing; the matrix is likelier.
        tensors.sort(key=lambda stored: stored in vectors)
        yield from (partial(scale, stored, stored.parts) for stored in tensors)
        yield from (partial(scale, each, (part,)) for each in tensors if len(each.parts) > 1 for part in each.parts)

    def _of_tensor(self, stored: Stored) -> Iterator[Repair]:
        first = stored.parts[0]
        if first.rows != self.subject.model.vocabulary or len(first.shape) == 1:
            for repair in catalogue.of_tensor(self.subject, self.reader, stored):
                if repair.likely or (self.by_position and repair.mistake is Mistake.ROPE_PERMUTATION):
                    yield repair
        if fused_elsewhere(self.subject, first)[:1] == (first,):
            yield from (repair for repair in catalogue.of_siblings(self.subject, self.reader, first) if repair.likely)
        if "norm" in first.name:  # By name, since a plugin's weights have no roles.
            yield from (catalogue.offset(self.reader, stored, stored.parts, excess) for excess in (1.0, -1.0))

    def _declared_offsets(self) -> Iterator[Repair]:
        """The offsets that the published layout leaves to run time, all omitted or all added twice."""
        if HF not in self.subject.family.layouts:
            return
        published = bind(self.subject.checkpoint, self.subject.family, HF, SINGLE).stored
        offsets = [(s, published[s.parts[0].name].offset) for s in self.tensors if s.parts[0].name in published]
        for sign, explanation in ((-1, "its offset was not added"), (1, "its offset was added twice")):
            each = [catalogue.offset(self.reader, s, s.parts, sign * value) for s, value in offsets if value]
            if each:
                yield Repair(Mistake.OFFSET, ("declared", sign), explanation, "with the offset put right", _rows(each))

    def _of_experts(self) -> Iterator[Repair]:
        for block in self.stretch:
            tensors = [
                stored for stored in self.tensors if stored.parts[0].experts and stored.parts[0] in block.weights
            ]
            suspected = self.implicated.get(block.key, [])[:_SUSPECTED_EXPERTS]
            for explanation, slots in _expert_orders(tensors[0], suspected) if tensors else ():
                explanation += catalogue.on_wrong_ranks(tensors[0], slots)
                each = [{part: catalogue.taken_from(self.reader, part, slots) for part in s.parts} for s in tensors]
                for rows in (*each, {part: rows for one in each for part, rows in one.items()}):
                    yield Repair(
                        Mistake.EXPERT_ORDER, tuple(slots.items()), explanation, "with them put in order", rows
                    )

    def _exchanges(self) -> Iterator[Repair]:
        by_layers: dict[tuple[int, int], dict[Weight, Rows]] = {}
        single: list[Repair] = []
        for one, other in self._alike_pairs():
            layers = self._layer(one), self._layer(other)
            rows = self._swapped(zip(one.parts, other.parts, strict=True))
            single.append(Repair(Mistake.EXCHANGED, other.name, f"is exchanged with {other.name}", _PUT_BACK, rows))
            if layers[0] is not None and layers[1] is not None and layers[0] != layers[1]:
                by_layers.setdefault((layers[0], layers[1]), {}).update(rows)
            if one.parts[0].rows == self.subject.model.vocabulary and len(one.parts[0].shape) == 2:
                single += [self._tying(one, other), self._tying(other, one)]
        for pair, rows in by_layers.items():
            yield Repair(Mistake.EXCHANGED, pair, f"layers {pair[0]} and {pair[1]} are exchanged", _PUT_BACK, rows)
        yield from single

    def _alike_pairs(self) -> Iterator[tuple[Stored, Stored]]:
        """Each tensor of the stretch with those of its shape in its layer, and with itself in the nearest layers."""
        groups: dict[Hashable, list[Stored]] = {}
        for stored in dict.fromkeys(self.reader.stored[weight.name] for weight in self.subject.weights):
            for key in self._likenesses(stored):
                groups.setdefault(key, []).append(stored)
        places = {(key, stored): index for key, group in groups.items() for index, stored in enumerate(group)}
        reach, done = max(2, _MOST_EXCHANGES // len(self.tensors)), set()
        for one in self.tensors:
            done.add(one)
            for key in self._likenesses(one):
                index = places.get((key, one))
                near = groups[key][max(index - reach, 0) : index + reach + 1] if index is not None else ()
                yield from ((one, other) for other in near if other not in done and other.name != one.name)

    def _likenesses(self, stored: Stored) -> tuple[Hashable, Hashable]:
        shapes = tuple((part.shape, part.experts) for part in stored.parts)
        return (shapes, self._layer(stored)), (shapes, template_of(stored.name))

    def _layer(self, stored: Stored) -> int | None:
        block = self.subject.block_of(stored.parts[0])
        return block.layer if block else None

    def _swapped(self, pairs: Iterable[tuple[Weight, Weight]]) -> dict[Weight, Rows]:
        both = [pair for one, other in pairs for pair in ((one, other), (other, one))]
        return {to: catalogue.taken_from(self.reader, source, {}) for to, source in both}

    def _tying(self, to: Stored, source: Stored) -> Repair:
        rows = {to.parts[0]: catalogue.taken_from(self.reader, source.parts[0], {})}
        return Repair(
            Mistake.TIED_HEAD, source.name, f"must equal {source.name} and does not", "with the two tied", rows
        )

    def _naming_its_part(self, repair: Repair) -> Repair:
        first = next(iter(repair.rows))
        parts = self.subject.stored(first).parts
        if repair.mistake not in (Mistake.SCALE, Mistake.TRANSPOSED) or len(repair.rows) >= len(parts):
            return repair
        part = short_name(first)
        return replace(repair, variant=(repair.variant, part), explanation=f"{repair.explanation} ({part})")

    def _tensor(self, repair: Repair) -> str:
        return self.subject.stored(next(iter(repair.rows))).name


def _expert_orders(stored: Stored, suspected: Sequence[int]) -> Iterator[tuple[str, dict[int, int]]]:
    """Each gives, for an expert, the slot that holds it in place of its own."""
    count, ranks = stored.parts[0].experts, len(stored.slots)
    as_text = sorted(range(count), key=str)
    orders = [
        ("its experts are sorted as text", {expert: slot for slot, expert in enumerate(as_text)}),
        ("its experts are numbered as if sorted as text", dict(enumerate(as_text))),
    ]
    if ranks > 1:
        dealt = sorted(range(count), key=lambda expert: expert % ranks)
        in_reverse = [expert for own in reversed(stored.slots) for expert in own]
        orders.append(("its experts are dealt round the ranks", {expert: slot for slot, expert in enumerate(dealt)}))
        if len(in_reverse) == count:
            orders.append(("its ranks are in reverse order", {expert: slot for slot, expert in enumerate(in_reverse)}))
    for a, b in itertools.combinations(suspected, 2):
        orders.append((f"experts {min(a, b)} and {max(a, b)} are exchanged", dict(sorted({a: b, b: a}.items()))))
    return (order for order in orders if any(expert != slot for expert, slot in order[1].items()))


def _likelihood(repair: Repair) -> int:
    return _ORDER.index(repair.mistake) if repair.mistake in _ORDER else len(_ORDER)


def _rows(repairs: Iterable[Repair]) -> dict[Weight, Rows]:
    return {weight: rows for repair in repairs for weight, rows in repair.rows.items()}


def _joined(repairs: Iterable[Repair], key: Callable[[Repair], Hashable]) -> list[Repair]:
    """One repair for each group of two or more that share a key."""
    groups: dict[Hashable, list[Repair]] = {}
    for repair in repairs:
        groups.setdefault(key(repair), []).append(repair)
    return [replace(group[0], rows=_rows(group)) for group in groups.values() if len(group) > 1]
