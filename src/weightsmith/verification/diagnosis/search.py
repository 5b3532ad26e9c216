"""Diagnosis with no fingerprints: reruns the stretch that diverges with one repair after another."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from weightsmith.reference.model import State, Step, Weight
from weightsmith.reference.reader import Reader
from weightsmith.reference.run import Run
from weightsmith.verification.diagnosis.candidates import Candidate, Candidates
from weightsmith.verification.diagnosis.clues import unexplained
from weightsmith.verification.diagnosis.faults import Fault, fault_in
from weightsmith.verification.evidence.expectations import Dense, errors
from weightsmith.verification.precision import Noise
from weightsmith.verification.report import BlockError, Finding
from weightsmith.verification.trial import TOLERANCE, Measure, Trial

_WORK = 3e11
"""What a whole search may cost, in multiplications: some tens of seconds."""
_OVERHEAD = 1e6
"""The cost of touching a weight at all."""
_NEARLY = 0.03
"""What may be left after the right repair, if the fault was rounded to bfloat16."""
_ROUNDS = 4
_SCREENING_POSITIONS = 12


@dataclass(frozen=True)
class _Attempt:
    candidate: Candidate
    distance: float


class Search:
    """A stretch is the steps between two points that the golden gives: a layer, or the whole model."""

    def __init__(self, trial: Trial, noise: Noise | None) -> None:
        """Against a narrow golden it goes by the median position, which changes of expert leave alone."""
        self.trial, self.loaded = trial, trial.loaded
        self.tolerance, self.by_median = 2 * noise.median if noise else TOLERANCE, noise is not None
        self.reader = trial.loaded.reader.keeping()
        self.faults: list[Fault] = []
        self.blocks: list[BlockError] = []
        self._work = _WORK
        self._solved: set[tuple[str, str]] = set()

    def run(self, known: set[str]) -> None:
        """`known` names the weights that are already found to be wrong, and need no search."""
        state, stretch = self.trial.start(), []
        for step in self.trial.steps:
            stretch.append(step)
            expected = self.trial.expected.get(step.key)
            if not isinstance(expected, Dense):
                continue
            states, residual = self._forward(stretch, state, self.reader)
            error = self._error(residual)
            self.blocks.append(BlockError(step.layer, step.block, float(errors(residual).max())))
            if error > self.tolerance and not any(w.name in known for s in stretch for w in s.weights):
                self._explain(stretch, state, residual)
                states, _ = self._forward(stretch, state, self.reader)
            state, stretch = states[-1], []
            if expected.of_stream:  # The next stretch starts from the golden's state, whatever this one did.
                state.hidden = expected.values.float().to(self.reader.device)

    def _explain(self, stretch: list[Step], state: State, residual: Tensor) -> None:
        """Takes the repair that helps most, and goes on from there, since a stretch may hold several faults."""
        bad, measures = errors(residual) > self.tolerance, self._measures(stretch, state)
        short = _shortened(state, int(bad.any(0).int().argmax()) + _SCREENING_POSITIONS)
        reader, left = self.reader, residual
        accepted: list[list[_Attempt]] = []
        helped: list[Weight] = []
        while len(accepted) < _ROUNDS and self._error(left) > self.tolerance:
            candidates = Candidates(self.loaded, reader, stretch, _implicated(measures, bad))
            attempts, start = self._attempts(stretch, short, reader, candidates)
            helped += [a.candidate.weights[0] for a in attempts if a.distance < 0.97 * start and not accepted]
            if not attempts or attempts[0].distance > 0.7 * start:
                break
            patched = reader.patched(attempts[0].candidate.rows)
            whole = self._forward(stretch, state, patched)[1]
            if _distance(whole) > 0.9 * _distance(left):
                break
            accepted.append([a for a in attempts if a.distance <= max(2 * attempts[0].distance, self.tolerance / 10)])
            reader, left = patched, whole
        before, after = self._error(residual), self._error(left)
        if after > max(self.tolerance, min(before / 5, _NEARLY)):
            self.faults.append(unexplained(self.loaded, measures, residual, bad, helped))
            return
        self.reader = reader
        for best, *equals in ([attempt.candidate for attempt in attempts] for attempts in accepted):
            self._solved.add(best.key)
            others = dict.fromkeys(name for equal in equals for name in equal.tensors if name not in best.tensors)
            for name, weights in best.tensors.items():
                finding = Finding(name, best.fault, best.explanation, after <= self.tolerance, repair=best.undo)
                finding = replace(finding, error=before, repaired_error=after, alternatives=tuple(others)[:4])
                kind = best.explanation if len(best.tensors) > 2 else ""
                self.faults.append(replace(fault_in(self.loaded, weights, finding), kind=kind))

    def _attempts(
        self, stretch: list[Step], short: State, reader: Reader, candidates: Candidates
    ) -> tuple[list[_Attempt], float]:
        """Candidates by the distance that they leave on the first positions, and the distance with none."""
        states, base = self._forward(stretch, short, reader)

        def rerun(candidate: Candidate) -> Tensor:
            changed = {name.partition(":")[0] for name in candidate.rows}
            skip = next((i for i, step in enumerate(stretch) if any(w.name in changed for w in step.weights)), None)
            if skip is None:
                return base
            return self._forward(stretch[skip:], states[skip], reader.patched(candidate.rows))[1]

        attempts: list[_Attempt] = []
        floor, solved_by = self.tolerance / 2, None
        for attempt in self._in_order(candidates, rerun, base):
            attempts.append(attempt)
            solved_by = solved_by or (attempt.candidate.fault if attempt.distance <= floor else None)
            # A factor can often sit on one of several tensors, so those are all tried, to name the alternatives.
            interchangeable = solved_by == attempt.candidate.fault and solved_by in ("scale", "sign")
            if self._work <= 0 or (solved_by and not interchangeable):
                break
        return sorted(attempts, key=lambda attempt: max(attempt.distance, floor)), _distance(base)

    def _in_order(
        self, candidates: Candidates, rerun: Callable[[Candidate], Tensor], base: Tensor
    ) -> Iterator[_Attempt]:
        if self._work <= 0:
            return
        for candidate in sorted(candidates.fixed(), key=lambda candidate: candidate.key not in self._solved):
            yield _Attempt(candidate, _distance(rerun(candidate)))
        for make in candidates.fitted():
            yield _fit(make, rerun, base)

    def _measures(self, stretch: list[Step], state: State) -> list[Measure]:
        measures = []
        for step in stretch:
            state, measure = self.trial.measure(step, state, self.reader)
            measures.append(measure)
        return measures

    def _forward(self, steps: list[Step], state: State, reader: Reader) -> tuple[list[State], Tensor]:
        """The state before each step and after the last, and the last one's residual."""
        states, residual, tokens = [state], None, state.tokens.numel()
        for step in steps:
            state, residual = self.trial.residual(step, state, Run(reader))
            states.append(state)
            for weight in step.weights:
                used = min(weight.copies, 4 * tokens)
                self._work -= used * (_OVERHEAD + weight.rows * weight.columns * (20 + tokens / used))
        assert residual is not None
        return states, residual

    def _error(self, residual: Tensor) -> float:
        return float(errors(residual).median() if self.by_median else errors(residual).max())


def _fit(make: Callable[[float], Candidate], rerun: Callable[[Candidate], Tensor], base: Tensor) -> _Attempt:
    """The secant method on one constant, which changes nothing at 0. It gives up as soon as it stalls."""
    points = [(0.0, base), (0.02, rerun(make(0.02)))]
    best = _Attempt(make(0.02), _distance(points[1][1]))
    for turn in range(10):
        (a, at_a), (b, at_b) = points[-2:]
        slope = ((at_b - at_a) / (b - a)).double()
        step = -float((at_b * slope).sum() / slope.square().sum())
        if not math.isfinite(step) or abs(step) < 1e-7:
            break
        constant = b + max(-1.0, min(step, 1.0))
        candidate = make(constant)
        points.append((constant, rerun(candidate)))
        distance, previous = _distance(points[-1][1]), min(best.distance, _distance(base))
        if distance < best.distance:
            best = _Attempt(candidate, distance)
        if distance > 0.9 * previous and (turn or distance > 0.99 * previous or abs(step) < 0.1):
            break
    return best


def _implicated(measures: list[Measure], bad: Tensor) -> dict[str, list[int]]:
    """For each step that routes, its experts, those first whose tokens most often go wrong."""
    found = {}
    for measure in measures:
        if measure.chosen is not None:
            count = max(weight.experts for weight in measure.step.weights)
            routed = torch.zeros(len(measure.chosen), count).scatter_(1, measure.chosen.cpu(), 1)
            share = (bad.flatten().float() @ routed + 1) / (routed.sum(0) + 2)
            found[measure.step.key] = share.argsort(descending=True, stable=True).tolist()
    return found


def _distance(residual: Tensor) -> float:
    return float(errors(residual).square().mean().sqrt())


def _shortened(state: State, positions: int) -> State:
    return State(state.tokens[:, :positions], state.hidden[:, :positions], tuple(s[:, :positions] for s in state.bank))
