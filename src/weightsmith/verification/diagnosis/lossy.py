"""Names what befell a quantised matrix. A cause is confirmed if the rule holds once it is undone."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import torch
from torch import Tensor

from weightsmith.reference.mistakes import Mistake
from weightsmith.reference.reader import Rows
from weightsmith.support.folding import spans, template_of
from weightsmith.verification.checks.weights import NOT_FINITE
from weightsmith.verification.diagnosis import catalogue
from weightsmith.verification.diagnosis.faults import fault_in, findings_of
from weightsmith.verification.diagnosis.repair import Repair, Repairer, distance_from
from weightsmith.verification.lossy.pairs import Pair
from weightsmith.verification.lossy.rule import MOST_NOTED, Tally
from weightsmith.verification.lossy.trial import Trial, Unsound, measured
from weightsmith.verification.report import Finding
from weightsmith.verification.stored_view import StoredView

_ALIKE = 0.6
"""Two bits leave an error of a third, and unrelated values one of 1.4."""
_GLIMPSE, _PROBED_ROWS, _PATIENCE = 256, 128, 6
_MOST_TRIED, _FEW_ROWS = 4, 8


@dataclass(frozen=True)
class _Cause:
    mistake: Mistake
    explanation: str
    undo: str
    rows: Rows
    """The tensor's, with it undone."""
    blurs: bool = False
    """Whether undoing it takes values out of the blocks that they were rounded in."""


def explain_unsound(unsound: Unsound) -> tuple[Finding, ...]:
    """One finding for each tensor and cause."""
    detective, faults = _Detective(unsound), []
    groups: dict[tuple[Pair, str], dict[int, Finding]] = {}
    try:
        for trial in unsound.wrong:
            finding = detective.finding(trial)
            groups.setdefault((trial.pair, finding.fault), {})[trial.expert] = finding
    finally:
        catalogue.forget_transposed()
    for (pair, _), members in groups.items():
        first, confirmed = next(iter(members.values())), all(each.confirmed for each in members.values())
        scope = f" (expert{'s' * (len(members) > 1)} {spans(members)})" if len(members) < pair.copies else ""
        finding = replace(first, explanation=first.explanation + scope, confirmed=confirmed)
        faults.append(fault_in(unsound.subject, pair.stored.parts, finding))
    return findings_of(unsound.subject, faults)


class _Detective:
    def __init__(self, unsound: Unsound) -> None:
        self.subject, self.wrong, self.pairs = unsound.subject, unsound.wrong, unsound.pairs
        self.weighted = unsound.weighted
        self.repairer, self._defied = Repairer(), Counter[str]()

    def finding(self, trial: Trial) -> Finding:
        pair, tally = trial.pair, trial.tally
        assert tally
        if math.isinf(tally.error) and tally.energy:
            return Finding(pair.tensor.name, Mistake.NAN, NOT_FINITE)
        likeliest = None
        for cause in self._causes(trial, tally):
            after, holds = measured(pair, trial.expert, self.weighted, cause.rows)
            noise = tally.grid.step if tally.grid else 0.01
            sure = holds or (cause.blurs and after.error <= noise)
            finding = Finding(
                pair.tensor.name, cause.mistake, cause.explanation, sure, repaired_error=after.error, repair=cause.undo
            )
            if sure:
                return finding
            likeliest = likeliest or (finding if after.error < min(tally.error / 2, _ALIKE) else None)
        return likeliest or self._unexplained(trial, tally)

    def _causes(self, trial: Trial, tally: Tally) -> Iterator[_Cause]:
        pair, expert = trial.pair, trial.expert
        if tally.error == 1 and not tally.gain:
            yield _Cause(Mistake.ZEROS, "is all zeros", "with the right values in its place", pair.right)
        if 0 < tally.failed < MOST_NOTED and len({row for row, _ in tally.places}) <= _FEW_ROWS and tally.grid:
            yield from _of_a_few_blocks(pair, expert, tally.places, tally.grid.block)
        if tally.error > _ALIKE:
            yield from self._misplaced(trial)
        if tally.failed or not tally.grid:
            yield from self._from_the_catalogue(trial, tally)
        if tally.gain and math.isfinite(tally.gain):
            explanation = f"its values are {tally.gain:.3g} times what they should be"
            yield _Cause(Mistake.SCALE, explanation, "with the factor undone", lambda *at: pair.found(*at) / tally.gain)

    def _misplaced(self, trial: Trial) -> Iterator[_Cause]:
        """Its values may lie in another wrong matrix, or it may hold a copy of any."""
        pair, expert = trial.pair, trial.expert
        for other, slot in self._held.like(pair, _glimpse(pair.right, pair, expert)):
            if (other, slot) != (pair, expert):
                rows = partial(_of_expert, other.found, slot)
                if other is pair:
                    yield _Cause(Mistake.EXPERT_ORDER, "its experts are out of order", "with them put in order", rows)
                else:
                    explanation = f"its values are in {other.tensor.name}"
                    yield _Cause(Mistake.EXCHANGED, explanation, "with them moved back", rows, other.type != pair.type)
        for other, slot in self._right.like(pair, _glimpse(pair.found, pair, expert)):
            copy = replace(pair, right=partial(_of_expert, other.right, slot))
            if (other, slot) != (pair, expert) and measured(copy, expert, self.weighted, pair.found)[1]:
                explanation = f"holds a copy of {f'expert {slot}' if other is pair else other.tensor.name}"
                yield _Cause(Mistake.DUPLICATE, explanation, "with the right values in its place", pair.right)

    @cached_property
    def _held(self) -> "_Glimpses":
        return _Glimpses([(t.pair, t.expert, t.pair.found) for t in self.wrong])

    @cached_property
    def _right(self) -> "_Glimpses":
        shapes = {(trial.pair.rows, trial.pair.columns) for trial in self.wrong}
        alike = (pair for pair in self.pairs if (pair.rows, pair.columns) in shapes)
        return _Glimpses([(pair, expert, pair.right) for pair in alike for expert in range(pair.copies)])

    def _from_the_catalogue(self, trial: Trial, tally: Tally) -> Iterator[_Cause]:
        pair, reader, kind = trial.pair, self.subject.reader, template_of(trial.pair.tensor.name)
        if pair.spread or self._defied[kind] >= _PATIENCE:
            return
        start = tally.places[0][0] if tally.places else 0
        span = trial.expert, start, min(start + _PROBED_ROWS, pair.rows)
        right = pair.right(*span)
        bar = min(_ALIKE, distance_from(pair.found(*span), right) / 2)

        def repaired(repair: Repair) -> Rows:
            rows = StoredView(reader.patched(repair.overrides), pair.stored).rows
            return lambda *at: rows(*at).cpu()

        repairs = catalogue.of_tensor(self.subject, reader, pair.stored)
        attempts = self.repairer.attempts(repairs, lambda repair: distance_from(repaired(repair)(*span), right))
        noise = min(bar, tally.grid.step if tally.grid else 0.01)
        near = [each.repair for each in self.repairer.best(attempts, noise) if each.distance <= bar][:_MOST_TRIED]
        self._defied[kind] = 0 if near else self._defied[kind] + 1
        for repair in near:
            self.repairer.remember(repair)
            blurs = repair.mistake is Mistake.TRANSPOSED or repair.variant == "columns"
            yield _Cause(repair.mistake, repair.explanation, repair.undo or "", repaired(repair), blurs)

    def _unexplained(self, trial: Trial, tally: Tally) -> Finding:
        pair = trial.pair
        explanation = f"is not the source's tensor as {pair.type}: its error is {tally.error:.2g}"
        if tally.places:
            row, column = tally.places[0]
            how = "keep the order of the source's values" if tally.disordered else "stay within the grid's step"
            explanation += f", and {tally.failed} blocks, from row {row}, column {column}, do not {how}"
        if tally.grid and not tally.disordered:
            if self.weighted:
                explanation += ". Rarely, an importance matrix does that to a sound tensor"
            elif measured(pair, trial.expert, True, pair.found)[1]:
                explanation += ". An importance matrix could explain it, but the file names none"
        slight = tally.grid is not None and tally.error <= 1.5 * tally.grid.step and tally.failed >= MOST_NOTED
        if slight and tally.disordered:
            explanation += ". It may be of another step of training, or have been quantised twice"
        return Finding(pair.tensor.name, Mistake.SMALL_CHANGE if slight else Mistake.UNKNOWN, explanation)


def _of_a_few_blocks(pair: Pair, expert: int, places: Sequence[tuple[int, int]], size: int) -> Iterator[_Cause]:
    rows = sorted({row for row, _ in places})
    found, right = (torch.cat([read(expert, row, row + 1) for row in rows]) for read in (pair.found, pair.right))
    index = [(rows.index(row), slice(column, column + size)) for row, column in places]
    where = f"row {places[0][0]}, columns {places[0][1]}-{places[0][1] + size - 1}"
    blocks = f"a block ({where})" if len(places) == 1 else f"{len(places)} blocks (the first in {where})"

    def having(values: Tensor) -> Rows:
        def read(expert: int, start: int, stop: int) -> Tensor:
            result = pair.found(expert, start, stop)
            for row, own in zip(rows, values, strict=True):
                if start <= row < stop:
                    result[row - start] = own
            return result

        return read

    restored, rescaled = found.clone(), found.clone()
    factors = [float(found[at] @ right[at] / right[at].square().sum().clamp(min=1e-38)) for at in index]
    for at, factor in zip(index, factors, strict=True):
        restored[at], rescaled[at] = right[at], found[at] / (factor or 1)
    if not any(found[at].any() for at in index):
        yield _Cause(Mistake.ZEROS, f"has zeros in {blocks}", "with the right values there", having(restored))
    nearest = torch.cdist(right, found).argmin(1)
    if len(rows) > 1 and len(nearest.unique()) == len(rows) and (nearest != torch.arange(len(rows))).all():
        moved = f"{rows[0]} and {rows[1]} are swapped" if len(rows) == 2 else f"{spans(rows)} are out of order"
        yield _Cause(Mistake.EXCHANGED, f"its rows {moved}", "with them put back", having(found[nearest]))
    explanation = f"the scale of {blocks} is {factors[0]:.2g} times what it should be"
    yield _Cause(Mistake.SCALE, explanation, "with the factor undone", having(rescaled))


class _Glimpses:
    """A few values of each of many matrices."""

    def __init__(self, entries: Sequence[tuple[Pair, int, Rows]]) -> None:
        self.places: dict[tuple[int, int], list[tuple[Pair, int]]] = {}
        values: dict[tuple[int, int], list[Tensor]] = {}
        for pair, expert, read in entries:
            self.places.setdefault((pair.rows, pair.columns), []).append((pair, expert))
            values.setdefault((pair.rows, pair.columns), []).append(_glimpse(read, pair, expert))
        self.values = {shape: torch.stack(own) for shape, own in values.items()}

    def like(self, pair: Pair, wanted: Tensor) -> list[tuple[Pair, int]]:
        shape = pair.rows, pair.columns
        distances = (self.values[shape] - wanted).norm(dim=1) / wanted.norm()
        near = [index for index in distances.argsort()[:_MOST_TRIED].tolist() if distances[index] <= _ALIKE]
        return [self.places[shape][index] for index in near]


def _glimpse(read: Rows, pair: Pair, expert: int) -> Tensor:
    return read(expert, 0, min(pair.rows, -(_GLIMPSE // -pair.columns))).flatten()[:_GLIMPSE].clone()


def _of_expert(read: Rows, slot: int, expert: int, start: int, stop: int) -> Tensor:
    return read(slot, start, stop)
