"""Explains outputs that differ where there are no fingerprints. A repair is tested by rerunning what diverges."""

import itertools
import math
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from weightsmith.reference.mistakes import Mistake
from weightsmith.reference.model import State, Step
from weightsmith.reference.programs.program import Conditions
from weightsmith.reference.programs.steps import StepProgram, advance
from weightsmith.reference.reader import Reader
from weightsmith.reference.weight import Weight
from weightsmith.verification.comparison import Comparison
from weightsmith.verification.diagnosis.candidates import Candidates, overrides_with_twins, tensors_of
from weightsmith.verification.diagnosis.clues import by_block, unexplained
from weightsmith.verification.diagnosis.faults import Fault, fault_in
from weightsmith.verification.diagnosis.guesses import guess_config
from weightsmith.verification.diagnosis.repair import Attempt, Repair, Repairer
from weightsmith.verification.evidence.expectations import Dense, errors
from weightsmith.verification.observation import Measure
from weightsmith.verification.report import BlockError, Finding

_WORK = 3e11
"""What a whole search may cost, in multiplications: some tens of seconds."""
_OVERHEAD = 1e6
"""The cost of touching a weight at all."""
_NEARLY = 0.03
"""What may be left after the right repair, if the fault was rounded to bfloat16."""
# Shares of the error that a repair may leave. They steer the search alone: `confirmed` goes by the tolerance.
_HINT = 0.97
"""Any help at all makes its weight a suspect, should no repair fit."""
_PROMISING = 0.7
"""On the first positions. Of two like faults, repairing one leaves about this."""
_PROGRESS = 0.9
"""On all positions, and for each step of a fit; less gain than this is a stall."""
_EXPLAINED = 0.2
"""After all accepted repairs."""
_FIRST_GUESS = 0.02
"""Of a fitted constant: well above float32 noise, and still where the outputs move in a line."""
_ROUNDS = 4
_SCREENING_POSITIONS = 12
_INTERCHANGEABLE = (Mistake.SCALE, Mistake.SIGN)
"""A factor can often sit on one of several tensors, so those are all tried, to name the alternatives."""
_OTHER_EQUATIONS = (
    "every weight and config value matches the golden, yet the outputs of this tensor's block differ by far more than "
    "noise. So the reference's equations for that block are not the oracle's. Correct the plugin, if it has one, or "
    "else report it"
)


def explain_outputs(
    comparison: Comparison, repairer: Repairer, named: Sequence[Fault]
) -> tuple[list[Fault], Sequence[BlockError]]:
    """`named` are the faults that checks named; they are returned along with those found."""
    baseline, observation = comparison.baseline, comparison.observation
    programs = [program for program in baseline.programs(comparison.subject) if isinstance(program, StepProgram)]
    found: list[Fault] = []
    blocks = observation.blocks
    if programs and not baseline.facts:
        search = _Search(comparison, repairer)
        search.run(programs, known={w.owner for fault in named if not fault.finding.repair for w in fault.weights})
        found, blocks = search.faults, search.blocks
    unknown = [fault for fault in found if fault.finding.fault == Mistake.UNKNOWN]
    if found and unknown == found and not baseline.precision and (guessed := guess_config(comparison)):
        found = [guessed]
    if named:  # A certain fault goes before a guess, which it may explain.
        return [*named, *(replace(f, last=f.finding.fault == Mistake.UNKNOWN) for f in found)], blocks
    if not found:
        measures = observation.measures
        first = next((measure for measure in measures if measure.exceeds(baseline.tolerances.outputs)), measures[-1])
        found = [by_block(comparison.subject, first, _OTHER_EQUATIONS if baseline.fingerprints else None)]
    return found, blocks


@dataclass(frozen=True)
class _Stretch:
    """The steps between two points that the golden gives, a layer or the whole model, and the state before them."""

    steps: Sequence[Step]
    state: State


class _Search:
    def __init__(self, comparison: Comparison, repairer: Repairer) -> None:
        self.subject, self.baseline, self.repairer = comparison.subject, comparison.baseline, repairer
        # Against a narrow golden it goes by the median position, which changes of expert leave alone.
        self.noise = self.baseline.tolerances.noise
        self.tolerance = 2 * self.noise.median if self.noise else self.baseline.tolerances.outputs
        self.reader = self.subject.reader.keeping()
        self.faults: list[Fault] = []
        self.blocks: list[BlockError] = []
        self._work = _WORK

    def run(self, programs: Sequence[StepProgram], known: Collection[str]) -> None:
        """`known` names the weights that are already found to be wrong, and need no search."""
        state, steps = programs[0].start(self.baseline.inputs, self.reader.device), []
        for step in (step for program in programs for step in program.blocks):
            steps.append(step)
            expected = self.baseline.expected.get(step.key)
            if not isinstance(expected, Dense):
                continue
            stretch = _Stretch(steps, state)
            states, residual = self._forward(stretch, self.reader)
            self.blocks.append(BlockError(step.layer, step.name, float(errors(residual).max())))
            if self._error(residual) > self.tolerance and not any(w.name in known for s in steps for w in s.weights):
                self._explain(stretch, residual)
                states, _ = self._forward(stretch, self.reader)
            state, steps = states[-1], []
            if expected.of_stream:  # The next stretch starts from the golden's state, whatever this one did.
                state.hidden = expected.values.float().to(self.reader.device)

    def _explain(self, stretch: _Stretch, residual: Tensor) -> None:
        """Takes the repair that helps most, and goes on from there, since a stretch may hold several faults."""
        bad, measures = errors(residual) > self.tolerance, self._measures(stretch)
        short = _shortened(stretch, int(bad.any(0).int().argmax()) + _SCREENING_POSITIONS)
        reader, left = self.reader, residual
        accepted: list[list[Attempt]] = []
        helped: list[Weight] = []
        while len(accepted) < _ROUNDS and self._error(left) > self.tolerance:
            candidates = Candidates(self.subject, reader, stretch.steps, _implicated(measures, bad))
            attempts, start = self._attempts(short, reader, candidates)
            if not accepted:
                helped = [next(iter(a.repair.rows)) for a in attempts if a.distance < _HINT * start]
            if not attempts or attempts[0].distance > _PROMISING * start:
                break
            patched = reader.patched(overrides_with_twins(self.subject, attempts[0].repair))
            whole = self._forward(stretch, patched)[1]
            if _distance(whole) > _PROGRESS * _distance(left):
                break
            accepted.append([a for a in attempts if a.distance <= max(2 * attempts[0].distance, self.tolerance / 10)])
            reader, left = patched, whole
        before, after = self._error(residual), self._error(left)
        if after > max(self.tolerance, min(_EXPLAINED * before, _NEARLY)):
            self.faults.append(unexplained(self.subject, measures, residual, bad, helped))
            return
        self.reader = reader
        for best, *equals in accepted:
            self._accept(best.repair, [equal.repair for equal in equals], before, after)

    def _accept(self, repair: Repair, equals: Sequence[Repair], before: float, after: float) -> None:
        self.repairer.remember(repair)
        tensors = tensors_of(self.subject, repair)
        others = dict.fromkeys(
            name for equal in equals for name in tensors_of(self.subject, equal) if name not in tensors
        )
        for name, weights in tensors.items():
            finding = Finding(name, repair.mistake, repair.explanation, after <= self.tolerance, repair=repair.undo)
            finding = replace(finding, error=before, repaired_error=after, alternatives=tuple(others)[:4])
            fault = fault_in(self.subject, weights, finding)
            self.faults.append(replace(fault, cause=repair.key) if len(tensors) > 2 else fault)

    def _attempts(self, short: _Stretch, reader: Reader, candidates: Candidates) -> tuple[list[Attempt], float]:
        """Repairs by the distance that they leave on the first positions, and the distance with none."""
        states, base = self._forward(short, reader)
        if self._work <= 0:
            return [], _distance(base)

        def rerun(repair: Repair) -> Tensor:
            overrides = overrides_with_twins(self.subject, repair)
            changed = {weight.owner for weight in repair.rows} | overrides.keys()
            skip = next((i for i, step in enumerate(short.steps) if any(w.name in changed for w in step.weights)), None)
            if skip is None:
                return base
            return self._forward(_Stretch(short.steps[skip:], states[skip]), reader.patched(overrides))[1]

        fixed = self.repairer.attempts(candidates.fixed(), lambda repair: _distance(rerun(repair)))
        fitted = (_fit(make, rerun, base) for make in candidates.fitted())
        affordable = self._while_work_lasts(itertools.chain(fixed, fitted))
        return self.repairer.best(affordable, self.tolerance / 2, _INTERCHANGEABLE), _distance(base)

    def _while_work_lasts(self, attempts: Iterable[Attempt]) -> Iterator[Attempt]:
        for attempt in attempts:
            yield attempt
            if self._work <= 0:
                return

    def _measures(self, stretch: _Stretch) -> list[Measure]:
        state, measures = stretch.state, []
        for step in stretch.steps:
            state, emitted = advance(step, state, self.reader, Conditions())
            measures.append(Measure.of(emitted, self.baseline))
        return measures

    def _forward(self, stretch: _Stretch, reader: Reader) -> tuple[list[State], Tensor]:
        """The state before each step and after the last, and the last one's residual."""
        states, residual, tokens = [stretch.state], None, stretch.state.tokens.numel()
        for step in stretch.steps:
            state, emitted = advance(step, states[-1], reader, Conditions())
            states.append(state)
            residual = self.baseline.residual(emitted)
            for weight in step.weights:
                used = min(weight.copies, 4 * tokens)
                self._work -= used * (_OVERHEAD + weight.rows * weight.columns * (20 + tokens / used))
        assert residual is not None
        return states, residual

    def _error(self, residual: Tensor) -> float:
        return float(errors(residual).median() if self.noise else errors(residual).max())


def _fit(make: Callable[[float], Repair], rerun: Callable[[Repair], Tensor], base: Tensor) -> Attempt:
    """The secant method on one constant, which changes nothing at 0. It gives up as soon as it stalls."""
    points = [(0.0, base), (_FIRST_GUESS, rerun(make(_FIRST_GUESS)))]
    best = Attempt(make(_FIRST_GUESS), _distance(points[1][1]))
    for _ in range(10):
        (a, at_a), (b, at_b) = points[-2:]
        slope = ((at_b - at_a) / (b - a)).double()
        step = -float((at_b * slope).sum() / slope.square().sum())
        if not math.isfinite(step) or abs(step) < 1e-7:
            break
        constant = b + max(-1.0, min(step, 1.0))
        repair = make(constant)
        points.append((constant, rerun(repair)))
        distance, previous = _distance(points[-1][1]), min(best.distance, _distance(base))
        if distance < best.distance:
            best = Attempt(repair, distance)
        if distance > _PROGRESS * previous:
            break
    return best


def _implicated(measures: Sequence[Measure], bad: Tensor) -> dict[str, list[int]]:
    """For each step that routes, its experts, those first whose tokens most often go wrong."""
    found = {}
    for measure in measures:
        if measure.chosen is not None:
            count = max(weight.experts for weight in measure.block.weights)
            routed = torch.zeros(len(measure.chosen), count).scatter_(1, measure.chosen.cpu(), 1)
            share = (bad.flatten().float() @ routed + 1) / (routed.sum(0) + 2)
            found[measure.block.key] = share.argsort(descending=True, stable=True).tolist()
    return found


def _distance(residual: Tensor) -> float:
    return float(errors(residual).square().mean().sqrt())


def _shortened(stretch: _Stretch, positions: int) -> _Stretch:
    state = stretch.state
    bank = tuple(each[:, :positions] for each in state.bank)
    return _Stretch(stretch.steps, State(state.tokens[:, :positions], state.hidden[:, :positions], bank))
