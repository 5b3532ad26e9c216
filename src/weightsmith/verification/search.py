"""Diagnosis with no fingerprints: reruns the stretch of the model that diverges, with one repair after another."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from weightsmith.reference.model import State, Step
from weightsmith.reference.reader import Reader
from weightsmith.reference.run import Run
from weightsmith.verification.candidates import Candidate, Candidates
from weightsmith.verification.clues import unexplained
from weightsmith.verification.expectations import Dense, errors
from weightsmith.verification.faults import Fault, fault_in
from weightsmith.verification.report import BlockError, Finding
from weightsmith.verification.trial import Trial

_WORK = 3e11
"""What a whole search may cost, in multiplications: some tens of seconds."""
_OVERHEAD = 1e6
"""The cost of touching a weight at all."""
_ROUNDS = 4
_SCREENING_POSITIONS = 12


@dataclass(frozen=True)
class _Attempt:
    candidate: Candidate
    distance: float


class Search:
    """A stretch is the steps between two points that the golden gives: a layer, or the whole model."""

    def __init__(self, trial: Trial, tolerance: float, statistic: Callable[[Tensor], Tensor]) -> None:
        self.trial, self.loaded, self.tolerance, self.statistic = trial, trial.loaded, tolerance, statistic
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
        before, bad = self._error(residual), errors(residual) > self.tolerance
        first_bad = int(bad.any(0).int().argmax())
        short = _shortened(state, first_bad + _SCREENING_POSITIONS)
        reader, accepted, error = self.reader, [], before
        ranking: list[_Attempt] = []
        for _ in range(_ROUNDS):
            attempts, start = self._attempts(stretch, state, short, reader, bad)
            ranking = ranking or attempts
            if not attempts or attempts[0].distance > 0.7 * start:
                break
            patched = reader.patched(attempts[0].candidate.rows)
            whole = self._forward(stretch, state, patched)[1]
            if _distance(whole) > 0.9 * _distance(residual):
                break
            equal = [
                a.candidate
                for a in attempts[1:]
                if a.distance <= max(2 * attempts[0].distance, self.tolerance / 10)
            ]
            accepted.append((attempts[0].candidate, equal))
            reader, residual, error = patched, whole, self._error(whole)
            if error <= self.tolerance:
                break
        if error > self.tolerance and error > before / 5:
            improving = [attempt.candidate for attempt in ranking]
            self.faults.append(
                unexplained(self.loaded, stretch, before, residual, improving, self._work <= 0)
            )
            return
        self.reader = reader
        for candidate, equal in accepted:
            self._solved.add(candidate.key)
            names = [name for name, _ in candidate.tensors]
            others = tuple(dict.fromkeys(c.tensors[0][0] for c in equal if c.tensors[0][0] not in names))
            for name, weights in candidate.tensors:
                finding = Finding(name, candidate.fault, candidate.explanation, error <= self.tolerance)
                finding = replace(
                    finding,
                    error=before,
                    repaired_error=error,
                    repair=candidate.undo,
                    alternatives=others[:4],
                )
                self.faults.append(fault_in(self.loaded, weights, finding))

    def _attempts(
        self, stretch: list[Step], state: State, short: State, reader: Reader, bad: Tensor
    ) -> tuple[list[_Attempt], float]:
        """Candidates by the distance that they leave on the first positions, and the distance with none."""
        states, base = self._forward(stretch, short, reader)
        offset = self.loaded.steps.index(stretch[0])

        def rerun(candidate: Candidate) -> Tensor:
            first = min(
                self.loaded.position(weight) for _, weights in candidate.tensors for weight in weights
            )
            skip = max(first - offset, 0)
            return self._forward(stretch[skip:], states[skip], reader.patched(candidate.rows))[1]

        candidates = Candidates(self.loaded, reader, stretch, self._implicated(stretch, state, reader, bad))
        attempts = []
        for attempt in self._in_order(candidates, rerun, base):
            attempts.append(attempt)
            # Fitted constants are often interchangeable, so those are all tried, to name the alternatives.
            if self._work <= 0 or (
                attempt.distance <= self.tolerance / 2 and attempt.candidate.fault != "scale"
            ):
                break
        floor = self.tolerance / 2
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

    def _implicated(
        self, stretch: list[Step], state: State, reader: Reader, bad: Tensor
    ) -> dict[str, list[int]]:
        """For each step that routes, its experts, those first whose tokens most often go wrong."""
        found = {}
        for step in stretch if any(weight.experts for step in stretch for weight in step.weights) else ():
            state, measure = self.trial.measure(step, state, reader)
            if measure.chosen is not None:
                count = max(weight.experts for weight in step.weights)
                routed = torch.zeros(len(measure.chosen), count).scatter_(1, measure.chosen.cpu(), 1)
                wrong = bad.flatten().float() @ routed
                found[step.key] = (
                    ((wrong + 1) / (routed.sum(0) + 2)).argsort(descending=True, stable=True).tolist()
                )
        return found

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
        return float(self.statistic(errors(residual)))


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


def _distance(residual: Tensor) -> float:
    return float(errors(residual).square().mean().sqrt())


def _shortened(state: State, positions: int) -> State:
    return State(
        state.tokens[:, :positions], state.hidden[:, :positions], tuple(s[:, :positions] for s in state.bank)
    )
