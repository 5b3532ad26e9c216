"""Explains each weight whose fingerprint is wrong, by screening repairs against the golden's."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from torch import Tensor

from weightsmith.reference.loading import Loaded
from weightsmith.reference.model import Weight
from weightsmith.reference.reader import Rows
from weightsmith.support.folding import spans
from weightsmith.verification.diagnosis import repairs
from weightsmith.verification.diagnosis.faults import Fault, fault_in
from weightsmith.verification.diagnosis.losses import NOT_FINITE, describe_loss, solve_lone_nan
from weightsmith.verification.diagnosis.permutations import short_name
from weightsmith.verification.diagnosis.screening import Screening, residue
from weightsmith.verification.evidence.fingerprints import (
    TOLERANCE,
    Fingerprints,
    block_rows,
    mismatch,
    wrong_experts,
)
from weightsmith.verification.golden import Golden
from weightsmith.verification.report import Finding

_RESTORED = "with the right values in its place"


@dataclass(frozen=True)
class _Fix:
    fault: str
    explanation: str
    undo: str | None = None
    rows: Rows | None = None
    exact: bool = False
    """Whether `rows` undoes the fault named, to within the fingerprints' noise."""
    other: Weight | None = None


class Diagnosis:
    def __init__(
        self, loaded: Loaded, golden: Golden, observed: dict[str, Tensor], source: Callable[[], Loaded | None]
    ) -> None:
        self.loaded, self.reader, self.golden, self.source = loaded, loaded.reader, golden, source
        self.expected, self.observed = golden.fingerprints, dict(observed)
        self.weights = [weight for weight in loaded.weights if weight.name in observed]
        self._screening = Screening(loaded)
        self._wrong: dict[str, list[int]] = {}

    def faults(self) -> list[Fault]:
        suspects = [part for weight in list(self.weights) if self.wrong(weight) for part in self._narrow_down(weight)]
        groups: dict[tuple[str, str, str], list[tuple[Weight, int, _Fix]]] = {}
        patches: dict[str, Rows] = {}
        for weight in suspects:
            fixes = {expert: self._fix(weight, expert) for expert in self.wrong(weight)}
            patches[weight.name] = self._by_expert(weight, fixes)
            for expert, fix in fixes.items():
                name = self.loaded.stored(weight).name_of(expert)
                groups.setdefault((name, fix.fault, fix.explanation), []).append((weight, expert, fix))
        found = [self._fault(name, members, patches) for (name, _, _), members in groups.items()]
        self._merge_layers(found, [members[0][2].other for members in groups.values()])
        return found

    def wrong(self, weight: Weight) -> list[int]:
        """The experts whose fingerprints differ; [0] for a wrong weight that has none."""
        if weight.name not in self._wrong:
            self._wrong[weight.name] = wrong_experts(self.expected.get(weight.name), self.observed[weight.name])
        return self._wrong[weight.name]

    def truth(self, weight: Weight, expert: int) -> Rows | None:
        """The right values: a vector's from the golden, a matrix's from a source that matches it."""
        expected = self.expected.get(weight.name)
        if expected is not None and len(weight.shape) == 1:
            return lambda expert, start, stop: expected[expert, start:stop].to(self.reader.device)
        source = self.source()
        held = source.binding.stored.get(weight.name) if source else None
        own = next((part for part in held.parts if part.name == weight.name), None) if held else None
        if (
            expected is None
            or source is None
            or own is None
            or (own.shape, own.copies) != (weight.shape, weight.copies)
        ):
            return None
        rows = partial(source.reader.rows, own)
        return rows if residue(weight, expected[expert], expert, rows) <= TOLERANCE else None

    def _narrow_down(self, weight: Weight) -> list[Weight]:
        """A quantised weight's codes or scales, if the golden has them in the same form."""
        quantized = self.reader.quantized.get(weight.name)
        if quantized is None or any(part.name not in self.expected for part in quantized.components):
            return [weight]
        found = Fingerprints(self.reader).of(quantized.components)
        if any(found[name].shape != self.expected[name].shape for name in found):
            return [weight]
        self.observed.update({name: values.cpu() for name, values in found.items()})
        self.weights += quantized.components
        return [part for part in quantized.components if self.wrong(part)] or [weight]

    def _fix(self, weight: Weight, expert: int) -> _Fix:
        expected, observed = self.expected[weight.name][expert], self.observed[weight.name][expert]
        sound = bool(observed.isfinite().all() and observed.any())
        if sound and (moved := self._moved(weight, expert)):
            return moved
        filled = solve_lone_nan(self.loaded, weight, expert, expected, observed)
        if filled and residue(weight, expected, expert, filled) <= TOLERANCE:
            return _Fix(*NOT_FINITE, "with the value that the golden implies in its place", filled, True)
        repair, exact = self._screening.best(weight, expert, expected, observed) if sound else (None, False)
        rough = repair and _Fix(repair.fault, repair.explanation, repair.undo, repair.rows[weight.name], exact)
        if rough and exact:
            return rough
        loss = describe_loss(self.loaded, self.golden, weight, expert, observed)
        if rough and not (loss and loss[0] == "narrowed"):
            fix = rough
        elif twin := sound and self._holder(weight, observed, self.expected, expert):
            tied = weight.rows == self.loaded.model.vocabulary and not weight.experts
            copied = f"expert {twin[1]}" if twin[0] is weight else twin[0].name
            fix = _Fix("tied_head" if tied else "duplicate", f"holds a copy of {copied}, and its own values are lost")
        elif loss:
            fix = _Fix(*loss)
        else:
            blocks = (mismatch(expected, observed) > TOLERANCE).nonzero().flatten() * block_rows(weight)
            last = min(int(blocks[-1]) + block_rows(weight), weight.rows) - 1
            where = f" within rows {int(blocks[0])}-{last}" if not weight.experts else ""
            explanation = f"its values differ from the golden's{where}, and no known repair fits"
            return _Fix("unknown", explanation, rows=self.truth(weight, expert))
        truth = self.truth(weight, expert)
        return replace(fix, rows=truth, undo=_RESTORED, exact=True) if truth else fix

    def _moved(self, weight: Weight, expert: int) -> _Fix | None:
        """The fix if the right values are in another place of the folder."""
        holder = self._holder(weight, self.expected[weight.name][expert], self.observed, expert)
        if holder is None:
            return None
        other, slot = holder
        rows, stored = repairs.taken_from(self.reader, other, {expert: slot}), self.loaded.stored(weight)
        if slot not in self.wrong(other):
            if weight.rows != self.loaded.model.vocabulary or len(weight.shape) == 1:
                return None  # Equal by chance, as norms that were never trained are.
            return _Fix("tied_head", f"must equal {other.name} and does not", "with the two tied", rows, True)
        if other is weight:
            return _Fix("expert_order", "its experts are out of order", "with them put in order", rows, True)
        if other in stored.parts:
            names = " and ".join(short_name(part) for part in stored.parts if part in (weight, other))
            explanation = "the two halves are swapped" if len(stored.parts) == 2 else f"{names} are swapped"
            return _Fix("parts_swapped", explanation, "with them swapped back", rows, True)
        explanation = f"its values are in {self.loaded.stored(other).name_of(slot)}"
        return _Fix("exchanged", explanation, "with them moved back", rows, True, other)

    def _holder(
        self, weight: Weight, wanted: Tensor, among: dict[str, Tensor], expert: int
    ) -> tuple[Weight, int] | None:
        """Another weight or expert whose fingerprint in `among` is `wanted`, by preference a wrong one."""
        found = None
        near = (weight, *self.loaded.stored(weight).parts)
        for other in (*near, *(other for other in self.weights if other.shape == weight.shape)):
            candidates = among.get(other.name)
            if candidates is None or other.name not in self.observed or candidates.shape[1:] != wanted.shape:
                continue
            for slot in (mismatch(wanted, candidates).amax(-1) <= TOLERANCE).nonzero().flatten().tolist():
                if (other.name, slot) != (weight.name, expert):
                    found = found or (other, slot)
                    if slot in self.wrong(other):
                        return other, slot
        return found

    def _by_expert(self, weight: Weight, fixes: dict[int, _Fix]) -> Rows:
        repaired = {expert: fix.rows for expert, fix in fixes.items() if fix.rows}
        as_stored = partial(self.reader.rows, weight)
        return lambda expert, start, stop: repaired.get(expert, as_stored)(expert, start, stop)

    def _fault(self, name: str, members: list[tuple[Weight, int, _Fix]], patches: dict[str, Rows]) -> Fault:
        weights, fix = tuple(dict.fromkeys(weight for weight, _, _ in members)), members[0][2]
        stored, experts, scope = self.loaded.stored(weights[0]), {expert for _, expert, _ in members}, []
        if len(stored.parts) > len(weights) and fix.fault not in ("parts_swapped", "interleaved", "tp_split"):
            scope.append(", ".join(map(short_name, weights)))
        if weights[0].experts and not stored.per_expert and len(experts) < weights[0].experts:
            scope.append(f"expert{'s' * (len(experts) > 1)} {spans(experts)}")
        explanation = fix.explanation + (f" ({'; '.join(scope)})" if scope else "")
        exact = all(member.exact for _, _, member in members)
        fault = fault_in(self.loaded, weights, Finding(name, fix.fault, explanation, exact, repair=fix.undo))
        if any(member.rows for _, _, member in members):
            fault.rows = {weight.name: patches[weight.name] for weight in weights}
        return fault

    def _merge_layers(self, faults: list[Fault], others: list[Weight | None]) -> None:
        """Where most of a layer's tensors have moved to another layer, that is one fault."""
        steps = [*(step.layer for step in self.loaded.steps), None]
        moves = [
            (f.finding.layer, other and steps[self.loaded.position(other)])
            for f, other in zip(faults, others, strict=True)
        ]
        counts = Counter(moves)
        for fault, move in zip(faults, moves, strict=True):
            if None not in move and move[0] != move[1] and counts[move] >= 3:
                explanation = f"layers are out of order: the weights of layer {move[0]} are in layer {move[1]}"
                fault.finding, fault.kind = replace(fault.finding, explanation=explanation), "layers"
