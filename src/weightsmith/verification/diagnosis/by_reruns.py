"""Explains outputs that differ where there are no fingerprints. A repair is tested by rerunning what diverges."""

import itertools
import math
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from weightsmith.reference.mistakes import Mistake
from weightsmith.reference.reader import Reader
from weightsmith.reference.weight import Weight
from weightsmith.verification.comparison import Comparison
from weightsmith.verification.diagnosis.acceptance import INTERCHANGEABLE, Accepted, faults_of
from weightsmith.verification.diagnosis.candidates import Candidates, overrides_with_twins, tensors_of
from weightsmith.verification.diagnosis.clues import by_block, unexplained
from weightsmith.verification.diagnosis.faults import Fault
from weightsmith.verification.diagnosis.guesses import guess_config
from weightsmith.verification.diagnosis.repair import Attempt, Repair, Repairer
from weightsmith.verification.diagnosis.stretches import Stretch, Trace, walk
from weightsmith.verification.evidence.expectations import errors
from weightsmith.verification.observation import Measure
from weightsmith.verification.report import BlockError

_WORK = 3e11
"""What a whole search may cost, in multiplications: some tens of seconds."""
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
_PATIENCE = 4
"""After so many stretches in a row defy the catalogue, the rest get clues alone."""
_SCREENING_POSITIONS = 12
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
    found: list[Fault] = []
    blocks = observation.blocks
    if not baseline.facts:
        known = {weight.owner for fault in named if not fault.finding.repair for weight in fault.weights}
        search = _Search(comparison, repairer, known)
        blocks, found = walk(baseline.programs(comparison.subject), baseline, search), search.faults
    # A wrong epsilon looks much like a factor, so the config gets its turn after any repair that is not sure.
    doubtful = found and not any(fault.finding.confirmed for fault in found)
    if doubtful and not baseline.precision and (guessed := guess_config(comparison)):
        found, blocks = [guessed], observation.blocks
    if named:  # A certain fault goes before a guess, which it may explain.
        return [*named, *(replace(f, last=f.finding.fault == Mistake.UNKNOWN) for f in found)], blocks
    if not found:
        measures = observation.measures
        first = next((measure for measure in measures if measure.exceeds(baseline.tolerances.outputs)), measures[-1])
        found = [by_block(comparison.subject, first, _OTHER_EQUATIONS if baseline.fingerprints else None)]
    return found, blocks


class _Search:
    def __init__(self, comparison: Comparison, repairer: Repairer, known: Collection[str]) -> None:
        """`known` names the weights that are already found to be wrong, and need no search."""
        self.subject, self.repairer, self.known = comparison.subject, repairer, known
        # Against a narrow golden it goes by the median position, which changes of expert leave alone.
        self.noise = comparison.baseline.tolerances.noise
        self.tolerance = 2 * self.noise.median if self.noise else comparison.baseline.tolerances.outputs
        self.reader = self.subject.reader.keeping()
        self.faults: list[Fault] = []
        self._work, self._failures = _WORK, 0

    def mend(self, stretch: Stretch, residual: Tensor) -> bool:
        """Takes the repair that helps most, and goes on from there, since a stretch may hold several faults."""
        if self._error(residual) <= self.tolerance:
            self._failures = 0
            return True
        if any(weight.name in self.known for block in stretch.blocks for weight in block.weights):
            return False
        bad, measures = errors(residual) > self.tolerance, stretch.measures(self.reader)
        short = stretch.shortened(int(bad.any(0).int().argmax()) + _SCREENING_POSITIONS)
        reader, left = self.reader, residual
        accepted: list[Accepted] = []
        helped: list[Weight] = []
        while len(accepted) < _ROUNDS and self._error(left) > self.tolerance and self._work > 0:
            by_position = bool((errors(left)[:, 0] <= self.tolerance).all())
            candidates = Candidates(self.subject, reader, stretch.blocks, _implicated(measures, bad), by_position)
            trace = self._run(short, reader)
            attempts, start = self._attempts(short, trace, reader, candidates), _distance(trace.residual)
            if not accepted:
                helped = [next(iter(a.repair.rows)) for a in attempts if a.distance < _HINT * start]
            if not attempts or attempts[0].distance > _PROMISING * start:
                break
            patched = self._patched(reader, attempts[0].repair)
            whole = self._run(stretch, patched).residual
            if _distance(whole) > _PROGRESS * _distance(left):
                break
            equals = self._equals(attempts, candidates, partial(self._rerun, short, trace, reader))
            accepted.append(Accepted(attempts[0].repair, equals, reader))
            reader, left = patched, whole
        before, after = self._error(residual), self._error(left)
        if after > max(self.tolerance, min(_EXPLAINED * before, _NEARLY)):
            self.faults.append(unexplained(self.subject, measures, residual, bad, helped))
            self._failures += 1
            self._work = self._work if self._failures < _PATIENCE else 0
            return False
        self.reader, self._failures = reader, 0
        for each in accepted:
            self.repairer.remember(each.repair)
        self.faults += faults_of(self.subject, accepted, before, after, self.tolerance)
        return after <= self.tolerance

    def _attempts(self, short: Stretch, trace: Trace, reader: Reader, candidates: Candidates) -> list[Attempt]:
        """Repairs by the distance that they leave on the first positions."""
        rerun = partial(self._rerun, short, trace, reader)
        fixed = self.repairer.attempts(candidates.fixed, lambda repair: _distance(rerun(repair)))
        fitted = (_fit(make, rerun, trace.residual) for make in candidates.fitted())
        affordable = self._while_work_lasts(itertools.chain(fixed, fitted))
        return self.repairer.best(affordable, self.tolerance / 2, INTERCHANGEABLE)

    def _equals(
        self, attempts: Sequence[Attempt], candidates: Candidates, rerun: Callable[[Repair], Tensor]
    ) -> list[Repair]:
        """The repairs of other tensors that do as well as the best. One of rows can equal another's of columns."""
        best, tried = attempts[0], {id(attempt.repair) for attempt in attempts}
        rivals = (repair for repair in candidates.rivals(best.repair) if id(repair) not in tried)
        attempts = [*attempts, *(Attempt(repair, _distance(rerun(repair))) for repair in rivals)]
        own, bar = tensors_of(self.subject, best.repair).keys(), max(2 * best.distance, self.tolerance / 10)
        return [a.repair for a in attempts if a.distance <= bar and own.isdisjoint(tensors_of(self.subject, a.repair))]

    def _rerun(self, short: Stretch, trace: Trace, reader: Reader, repair: Repair) -> Tensor:
        changed = {weight.owner for weight in repair.rows} | overrides_with_twins(self.subject, repair).keys()
        skip = next((i for i, block in enumerate(short.blocks) if any(w.name in changed for w in block.weights)), None)
        if skip is None:
            return trace.residual
        return self._run(trace.onwards(skip), self._patched(reader, repair)).residual

    def _patched(self, reader: Reader, repair: Repair) -> Reader:
        return reader.patched(overrides_with_twins(self.subject, repair))

    def _run(self, stretch: Stretch, reader: Reader) -> Trace:
        self._work -= stretch.cost
        return stretch.run(reader)

    def _while_work_lasts(self, attempts: Iterable[Attempt]) -> Iterator[Attempt]:
        for attempt in attempts:
            yield attempt
            if self._work <= 0:
                return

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
    return Attempt(replace(best.repair, fitted=True), best.distance)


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
