"""Explains each weight whose fingerprint is wrong. A repair is tested on the weight alone, with no forward pass."""

import itertools
from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial

from torch import Tensor

from weightsmith.checkpoint.tensors import Shape
from weightsmith.reference.mistakes import Mistake
from weightsmith.reference.reader import Rows
from weightsmith.reference.subject import Subject
from weightsmith.reference.weight import Weight
from weightsmith.support.folding import spans
from weightsmith.verification.comparison import Comparison
from weightsmith.verification.diagnosis import catalogue
from weightsmith.verification.diagnosis.causes import Causes, Signs
from weightsmith.verification.diagnosis.faults import THE_SOURCE, Fault, fault_in
from weightsmith.verification.diagnosis.lookup import FingerprintIndex
from weightsmith.verification.diagnosis.losses import solve_lone_nan
from weightsmith.verification.diagnosis.merges import OF_A_MERGE, WrongMerges
from weightsmith.verification.diagnosis.permutations import short_name
from weightsmith.verification.diagnosis.repair import Attempt, Repair, Repairer
from weightsmith.verification.diagnosis.screening import Screening, residue
from weightsmith.verification.evidence.fingerprints import Fingerprints, mismatch, wrong_experts
from weightsmith.verification.merges import changes_in
from weightsmith.verification.report import Finding

FindSource = Callable[[], Subject | None]
_Place = tuple[Weight, int]
"""A weight, and one of its experts."""
_Indexes = Mapping[tuple[Shape, bool], FingerprintIndex[_Place]]
"""By the weights' shape, and by whether they are wrong."""
_OF_WHOLE_TENSORS = (Mistake.PARTS_SWAPPED, Mistake.INTERLEAVED, Mistake.TP_SPLIT)


@dataclass(frozen=True)
class Explained:
    faults: Sequence[Fault]
    stand_ins: Mapping[str, Rows] | None
    """The right values of the weights that cannot be read; None if some are not to be had."""


def explain_weights(comparison: Comparison, repairer: Repairer, source: FindSource) -> Explained:
    explainer, subject = _Explainer(comparison, repairer, source), comparison.subject
    faults = explainer.faults()
    truths = {w.name: explainer.truth(w, 0) for w in subject.model.weights.values() if w.name in subject.unreadable}
    stand_ins = {name: rows for name, rows in truths.items() if rows}
    return Explained(faults, stand_ins if len(stand_ins) == len(truths) else None)


class _Explainer:
    def __init__(self, comparison: Comparison, repairer: Repairer, source: FindSource) -> None:
        self.subject, self.reader, self.source = comparison.subject, comparison.subject.reader, source
        self.baseline, self.tolerance = comparison.baseline, comparison.baseline.tolerances.weights
        self.expected, self.observed = comparison.baseline.fingerprints, dict(comparison.observation.fingerprints)
        self.wrong = dict(comparison.wrong)
        self.weights = [weight for weight in self.subject.weights if weight.name in self.observed]
        self.screening = Screening(self.subject, repairer, self.tolerance)
        self.truth = cache(self._truth)
        self.causes = Causes(comparison, self.truth)
        self.merges = WrongMerges(self.subject)
        self.found_at: dict[_Place, _Place] = {}
        """Where the right values lie, for those that were only misplaced."""

    def faults(self) -> list[Fault]:
        suspects = [part for w in list(self.weights) if w.name in self.wrong for part in self._narrow_down(w)]
        groups: dict[Hashable, dict[_Place, Attempt]] = {}
        patches: dict[str, Rows] = {}
        for weight in suspects:
            attempts = {expert: self._explain(weight, expert) for expert in self.wrong[weight.name]}
            patches[weight.name] = self._by_expert(weight, attempts)
            for expert, attempt in attempts.items():
                tensor = self.subject.stored(weight).name_of(expert)
                groups.setdefault((tensor, attempt.repair.key), {})[weight, expert] = attempt
        faults = [self._fault(members, patches) for members in groups.values()]
        return self._with_layers_merged(faults, [next(iter(members)) for members in groups.values()])

    def _truth(self, weight: Weight, expert: int) -> Rows | None:
        """The right values: a vector's from the golden, a matrix's from a source that matches it."""
        expected = self.expected.get(weight.name)
        if expected is None:
            return None
        if len(weight.shape) == 1:
            return lambda expert, start, stop: expected[expert, start:stop].to(self.reader.device)
        source = self.source()
        held = source.binding.stored.get(weight.name) if source else None
        own = next((part for part in held.parts if part.name == weight.name), None) if held else None
        if source is None or own is None or (own.shape, own.copies) != (weight.shape, weight.copies):
            return None
        rows = partial(source.reader.rows, own)
        return rows if residue(weight, expected[expert], expert, rows) <= self.tolerance else None

    def _narrow_down(self, weight: Weight) -> list[Weight]:
        """A quantised weight's codes or scales, if the golden has them in the same form."""
        quantized = self.reader.quantized.get(weight.name)
        if quantized is None or any(part.name not in self.expected for part in quantized.components):
            return [weight]
        found = {name: values.cpu() for name, values in Fingerprints(self.reader).of(quantized.components).items()}
        if any(found[name].shape != self.expected[name].shape for name in found):
            return [weight]
        self.observed.update(found)
        self.weights += quantized.components
        for name, values in found.items():
            if experts := wrong_experts(self.expected[name], values, self.tolerance):
                self.wrong[name] = experts
        return [part for part in quantized.components if part.name in self.wrong] or [weight]

    def _explain(self, weight: Weight, expert: int) -> Attempt:
        """A repair that undoes the fault is best; failing that, a name for the fault, and the right values."""
        expected, observed = self.expected[weight.name][expert], self.observed[weight.name][expert]
        sound = bool(observed.isfinite().all() and observed.any())
        if sound and (merge := self._wrong_merge(weight, expert)):
            return Attempt(merge, 0)
        if sound and (moved := self._moved(weight, expert)):
            return Attempt(moved, 0)
        filled = solve_lone_nan(self.subject, weight, expert, expected, observed)
        if filled and (left := residue(weight, expected, expert, filled.rows[weight])) <= self.tolerance:
            return Attempt(filled, left)
        rough = self.screening.best(weight, expert, expected, observed) if sound else None
        if rough and not rough.guess and not self.causes.refutes(rough.repair, weight, expert):
            return rough
        return self.causes.name(Signs(weight, expert, observed, rough, self._copied(weight, expert) if sound else None))

    def _wrong_merge(self, weight: Weight, expert: int) -> Repair | None:
        change = changes_in(self.source()).get(weight.name)
        right = change and self.truth(weight, expert)
        return self.merges.repair(change, expert, right) if change and right else None

    def _copied(self, weight: Weight, expert: int) -> Repair | None:
        """If what it holds are another weight's right values."""
        twin = self._holder(weight, self.observed[weight.name][expert], self.expected, self._right, expert)
        if twin is None:
            return None
        tied = weight.rows == self.subject.model.vocabulary and not weight.experts
        holder = self.subject.stored(twin[0])
        apart = len(holder.parts) == 1 and holder.name != self.subject.stored(weight).name
        named = holder.name_of(twin[1]) if apart else twin[0].name.replace("{e}", str(twin[1]))
        copied = f"expert {twin[1]}" if twin[0] is weight else named
        explanation = f"holds a copy of {copied}, and its own values are lost"
        original = twin[1] if twin[0] is weight else twin[0]
        return Repair(Mistake.TIED_HEAD if tied else Mistake.DUPLICATE, original, explanation)

    def _moved(self, weight: Weight, expert: int) -> Repair | None:
        """The repair if the right values are in another place of the folder."""
        holder = self._holder(weight, self.expected[weight.name][expert], self.observed, self._held, expert)
        if holder is None:
            return None
        (other, slot), stored = holder, self.subject.stored(weight)
        rows = {weight: catalogue.taken_from(self.reader, other, {expert: slot})}
        if slot not in self.wrong.get(other.name, ()):
            if weight.rows != self.subject.model.vocabulary or len(weight.shape) == 1:
                return None  # Equal by chance, as norms that were never trained are.
            explanation = f"must equal {self.subject.stored(other).name} and does not"
            return Repair(Mistake.TIED_HEAD, other, explanation, "with the two tied", rows)
        self.found_at[weight, expert] = holder
        if other is weight:
            return Repair(Mistake.EXPERT_ORDER, None, "its experts are out of order", "with them put in order", rows)
        if other in stored.parts:
            names = " and ".join(short_name(part) for part in stored.parts if part in (weight, other))
            explanation = "the two halves are swapped" if len(stored.parts) == 2 else f"{names} are swapped"
            return Repair(
                Mistake.PARTS_SWAPPED, frozenset((weight, other)), explanation, "with them swapped back", rows
            )
        tensor = self.subject.stored(other).name_of(slot)
        return Repair(Mistake.EXCHANGED, tensor, f"its values are in {tensor}", "with them moved back", rows)

    def _holder(
        self, weight: Weight, wanted: Tensor, among: Mapping[str, Tensor], indexes: _Indexes, expert: int
    ) -> _Place | None:
        """Another weight or expert whose fingerprint in `among` is `wanted`: by preference a wrong one, then a near."""
        near = [
            (other, slot)
            for other in (weight, *self.subject.stored(weight).parts)
            if other.name in self.observed and other.name in among and among[other.name].shape[1:] == wanted.shape
            for slot in (mismatch(wanted, among[other.name]).amax(-1) <= self.tolerance).nonzero().flatten().tolist()
        ]
        for wrong in (True, False):
            index = indexes.get((weight.shape, wrong))
            for other, slot in itertools.chain(near, index.holders(wanted) if index else ()):
                if (other.name, slot) != (weight.name, expert) and (slot in self.wrong.get(other.name, ())) == wrong:
                    return other, slot
        return None

    @cached_property
    def _held(self) -> _Indexes:
        return self._indexes(self.observed)

    @cached_property
    def _right(self) -> _Indexes:
        return self._indexes(self.expected)

    def _indexes(self, fingerprints: Mapping[str, Tensor]) -> _Indexes:
        entries: dict[tuple[Shape, bool], list[tuple[_Place, Tensor]]] = {}
        for weight in self.weights:
            wrong = set(self.wrong.get(weight.name, ()))
            for expert, values in enumerate(fingerprints.get(weight.name, ())):
                entries.setdefault((weight.shape, expert in wrong), []).append(((weight, expert), values))
        return {key: FingerprintIndex(own, self.tolerance) for key, own in entries.items()}

    def _by_expert(self, weight: Weight, attempts: Mapping[int, Attempt]) -> Rows:
        repaired = {expert: attempt.repair.rows[weight] for expert, attempt in attempts.items() if attempt.repair.rows}
        as_stored = partial(self.reader.rows, weight)
        return lambda expert, start, stop: repaired.get(expert, as_stored)(expert, start, stop)

    def _fault(self, members: Mapping[_Place, Attempt], patches: Mapping[str, Rows]) -> Fault:
        weights, experts = tuple(dict.fromkeys(w for w, _ in members)), sorted({expert for _, expert in members})
        repair, stored, scope = next(iter(members.values())).repair, self.subject.stored(weights[0]), []
        if len(stored.parts) > len(weights) and repair.mistake not in (*_OF_WHOLE_TENSORS, *OF_A_MERGE):
            scope.append(", ".join(map(short_name, weights)))
        if weights[0].experts and not stored.per_expert and len(experts) < weights[0].experts:
            scope.append(f"expert{'s' * (len(experts) > 1)} {spans(experts)}")
        explanation = repair.explanation + (f" ({'; '.join(scope)})" if scope else "")
        if repair.mistake is Mistake.EXPERT_ORDER:
            explanation += catalogue.on_wrong_ranks(stored, {place[1]: self.found_at[place][1] for place in members})
        exact = all(attempt.distance <= self.tolerance for attempt in members.values())
        undo = repair.undo if all(attempt.repair.undo for attempt in members.values()) else None
        finding = Finding(stored.name_of(experts[0]), repair.mistake, explanation, exact, repair=undo)
        repaired = any(attempt.repair.rows for attempt in members.values())
        rows = {weight.name: patches[weight.name] for weight in weights} if repaired else {}
        fault = replace(fault_in(self.subject, weights, finding), rows=rows)
        if any(attempt.guess for attempt in members.values()):
            return replace(fault, settled_by="" if self.truth(weights[0], experts[0]) else THE_SOURCE)
        shared = len({self.subject.stored(weight).name for weight in repair.rows}) > 1
        return replace(fault, cause=repair.key) if shared or repair.mistake in OF_A_MERGE else fault

    def _with_layers_merged(self, faults: list[Fault], places: list[_Place]) -> list[Fault]:
        """Where most of a layer's tensors have moved to another layer, that is one fault."""
        moves = []
        for fault, place in zip(faults, places, strict=True):
            there = self.subject.block_of(self.found_at[place][0]) if place in self.found_at else None
            moves.append((fault.finding.layer, there.layer if there else None))
        counts = Counter(move for move in moves if None not in move and move[0] != move[1])
        for index, move in enumerate(moves):
            if counts[move] >= 3:
                explanation = f"layers are out of order: the weights of layer {move[0]} are in layer {move[1]}"
                faults[index] = replace(faults[index].with_finding(explanation=explanation), cause=Mistake.EXCHANGED)
        return faults
