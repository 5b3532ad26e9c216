"""Runs the model again with the repairs in place. A repair is confirmed when its block is back at noise."""

from collections.abc import Sequence

from weightsmith.reference.mistakes import Mistake
from weightsmith.reference.programs.program import CannotRun, Emitted
from weightsmith.reference.reader import Reader
from weightsmith.reference.stored import Stored
from weightsmith.reference.weight import Component, Weight
from weightsmith.support.progress import Progress
from weightsmith.verification.comparison import Comparison
from weightsmith.verification.diagnosis.by_fingerprints import Explained
from weightsmith.verification.diagnosis.faults import Fault
from weightsmith.verification.observation import Measure
from weightsmith.verification.report import BlockError
from weightsmith.verification.running import Pass


def confirm(
    comparison: Comparison, named: Sequence[Fault], explained: Explained, progress: Progress
) -> tuple[list[Fault], Sequence[BlockError]]:
    """All faults, and each block's error with the earlier faults repaired. `named` are those that checks named."""
    first_pass, diagnosed = comparison.observation.blocks, list(explained.faults)
    # A run can vouch only for values that the equations read, and only if it is made under the golden's.
    tried = set(comparison.config_changes if comparison.subject is not comparison.given else ())
    configs = [fault for fault in named if fault.finding in tried]
    narrowed = {fault.finding.tensor for fault in diagnosed if fault.finding.fault == Mistake.NARROWED}
    plain = [
        _judged_by_fingerprints(comparison, fault)
        for fault in named
        if fault.finding not in tried
        and not (fault.finding.fault == Mistake.NARROWED and fault.finding.tensor in narrowed)
    ]
    any_repair = configs or any(fault.rows or fault.finding.repair for fault in (*plain, *diagnosed))
    if explained.stand_ins is None or not any_repair or (comparison.observation.refusal and not configs):
        errors: dict[object, float] = {(block.layer, block.block): block.error for block in first_pass}
        diagnosed = [f.with_finding(error=errors.get((f.finding.layer, f.finding.block))) for f in diagnosed]
        return [*configs, *plain, *diagnosed], first_pass
    second = _SecondPass(comparison, [*plain, *diagnosed], comparison.subject.reader.patched(explained.stand_ins))
    try:
        second.run(progress)
    except CannotRun:  # A fault that is left may make a model's own code raise.
        return [*configs, *plain, *diagnosed], first_pass
    configs = [_with_goldens_config(comparison, fault, second.worst, alone=not diagnosed) for fault in configs]
    blocks = (first_pass or second.blocks) if configs and not diagnosed else second.blocks
    return [*second.faults, *configs], blocks


def confirm_by_outputs(comparison: Comparison, fault: Fault) -> Fault:
    """Where the outputs agree, what was put right on opening is confirmed as far as the input has reached it."""
    if not fault.finding.repair:
        return fault
    confirmed = fault.finding.confirmed
    if fault.finding.fault != Mistake.MISNAMED:
        held = ((weight, comparison.subject.stored(weight)) for weight in fault.weights)
        experts = [(weight, _expert_named(stored, fault.finding.tensor)) for weight, stored in held]
        confirmed = bool(experts) and all(is_reached(comparison, *each) for each in experts)
    error = comparison.observation.relative_error
    return fault.with_finding(confirmed=True, repaired_error=error) if confirmed else fault


def is_reached(comparison: Comparison, weight: Weight, expert: int | None) -> bool:
    """Whether the outputs that were compared depend on a weight, or on one of its experts."""
    block = comparison.subject.block_of(weight)
    if block is None or weight.component is Component.INPUT_SCALE or weight.owner in comparison.observation.idle:
        return False
    if not comparison.baseline.covers(comparison.subject.programs[-1 if block.draft else 0]):
        return False
    if expert is None:
        return True
    chosen = next((each.chosen for each in comparison.observation.measures if each.block is block), None)
    return chosen is not None and bool((chosen == expert).any())


def _expert_named(stored: Stored, tensor: str) -> int | None:
    """None unless the tensor is one expert's."""
    names = stored.names() if stored.per_expert else []
    return names.index(tensor) if tensor in names else None


def _judged_by_fingerprints(comparison: Comparison, fault: Fault) -> Fault:
    """What was put right on opening had its weights compared as repaired. Names have been judged already."""
    if not fault.finding.repair or fault.finding.fault == Mistake.MISNAMED:
        return fault
    both = comparison.baseline.fingerprints, comparison.observation.fingerprints
    compared = all(weight.owner in each for weight in fault.weights for each in both)
    wrong = any(name in comparison.wrong for weight in fault.weights for name in (weight.name, weight.owner))
    return fault.with_finding(confirmed=bool(fault.weights) and compared and not wrong)


def _with_goldens_config(comparison: Comparison, fault: Fault, left: float, alone: bool) -> Fault:
    tolerance = comparison.baseline.tolerances.outputs
    fault = fault.with_finding(confirmed=left <= tolerance, repaired_error=left, repair="with the golden's config")
    first = next((block for block in comparison.observation.blocks if block.error > tolerance), None)
    return fault.with_finding(layer=first.layer, block=first.block, error=first.error) if first and alone else fault


class _SecondPass:
    """Leaves the faults with their errors, each block's error before its own repairs, and the worst one after."""

    def __init__(self, comparison: Comparison, faults: list[Fault], unrepaired: Reader) -> None:
        self.comparison, self.faults, self.unrepaired = comparison, faults, unrepaired
        self.blocks: list[BlockError] = []
        self.worst = 0.0
        self._by_block: dict[str, list[int]] = {}
        subject = comparison.subject
        for index, fault in enumerate(faults):
            if (position := fault.position(subject)) < len(subject.blocks):
                self._by_block.setdefault(subject.blocks[position].key, []).append(index)

    def run(self, progress: Progress) -> None:
        subject, baseline = self.comparison.subject, self.comparison.baseline
        repaired = self.unrepaired.patched({name: rows for fault in self.faults for name, rows in fault.rows.items()})
        run = Pass(subject, baseline.programs(subject), baseline.inputs, baseline.conditions)
        run.run(repaired, self._observe, "confirming", progress)

    def _observe(self, emitted: Emitted) -> None:
        tolerance, block = self.comparison.baseline.tolerances.outputs, emitted.block
        here = {index: self.faults[index] for index in self._by_block.get(block.key, ())}
        after = Measure.of(emitted, self.comparison.baseline).worst
        before = self._without_repairs(emitted) if any(fault.rows for fault in here.values()) else after
        # After a fault that could not be repaired, the state is off, and the fingerprints alone must decide.
        decisive = self.worst <= tolerance and all(fault.rows or fault.finding.confirmed for fault in here.values())
        # The block's error is that of all its faults together, so it speaks for one only if all others are sure.
        decisive &= len(here) == 1 or all(fault.finding.confirmed for fault in here.values())
        for index, fault in here.items():
            fault = fault.with_finding(error=before if fault.rows or not fault.finding.repair else None)
            if decisive and after is not None and fault.finding.repair:
                fault = fault.with_finding(
                    repaired_error=after, confirmed=fault.finding.confirmed and after <= tolerance
                )
            self.faults[index] = fault
        if before is not None:
            self.blocks.append(BlockError(block.layer, block.name, before))
        self.worst = max(self.worst, after or 0)

    def _without_repairs(self, emitted: Emitted) -> float | None:
        if emitted.replay:
            return Measure.of(emitted.replay(self.unrepaired), self.comparison.baseline).worst
        measures = self.comparison.observation.measures
        return next((measure.worst for measure in measures if measure.block.key == emitted.block.key), None)
