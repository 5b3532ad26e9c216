"""Tries the catalogue on one weight against its fingerprint, which costs a block of rows for each repair."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

import torch
from torch import Tensor

from weightsmith.reference.mistakes import Mistake
from weightsmith.reference.reader import ROW_BLOCK, Rows
from weightsmith.reference.storage import torch_dtype
from weightsmith.reference.subject import Subject
from weightsmith.reference.weight import Weight
from weightsmith.support.folding import template_of
from weightsmith.verification.diagnosis import catalogue
from weightsmith.verification.diagnosis.repair import Attempt, Repair, Repairer
from weightsmith.verification.evidence.fingerprints import mismatch, summarise

_PATIENCE = 6
"""After so many like-named weights defy the catalogue in a row, it is not tried on the rest."""
_SUGGESTIVE, _SUGGESTIVE_IF_THIN, _DECISIVE = 5, 100, 3000
"""By what factor a fitted constant must shrink the mismatch to be named, and to be confirmed."""


def residue(weight: Weight, expected: Tensor, expert: int, rows: Rows, block: int | None = None) -> float:
    """The worst mismatch of `rows` with one expert's fingerprint, or that of one block of a matrix."""
    if len(weight.shape) == 1:
        return float(mismatch(expected, rows(expert, 0, weight.rows).cpu()).max())
    height = ROW_BLOCK * (8 if block is None else 1)
    worst = 0.0
    for start in range(0, weight.rows, height) if block is None else [block * ROW_BLOCK]:
        found = summarise(weight, start, rows(expert, start, min(start + height, weight.rows))).cpu()
        worst = max(worst, float(mismatch(expected[start // ROW_BLOCK :][: len(found)], found).max()))
    return worst


class Screening:
    def __init__(self, subject: Subject, repairer: Repairer, tolerance: float) -> None:
        self.subject, self.reader, self.repairer, self.tolerance = subject, subject.reader, repairer, tolerance
        self._failures: Counter[str] = Counter()

    def best(self, weight: Weight, expert: int, expected: Tensor, observed: Tensor) -> Attempt | None:
        """A guess restores the values only up to the stored type's rounding, or may fit by luck."""
        kind = template_of(weight.name)
        if self._failures[kind] >= _PATIENCE:
            return None
        errors, dtype = mismatch(expected, observed), torch_dtype(self.subject.dtype(weight, expert))
        first = int((errors > self.tolerance).int().argmax())
        growth = max(1.0, float(observed[:, -1].norm() / expected[:, -1].norm().clamp(min=1e-30)))
        rounding = max(torch.finfo(dtype).eps if dtype.is_floating_point else 0, 1e-3) * growth
        worst = float(errors.max())
        bar = max(min(rounding, worst / _SUGGESTIVE), self.tolerance)

        def is_thin(repair: Repair) -> bool:
            """An offset is fitted to a lone block's two projections, which leaves one number to test it."""
            return repair.mistake is Mistake.OFFSET and len(weight.shape) > 1 and len(expected) == 1

        def test(repair: Repair) -> float:
            rows, needed = repair.rows[weight], _SUGGESTIVE_IF_THIN if is_thin(repair) else _SUGGESTIVE
            near = residue(weight, expected, expert, rows, first) <= min(bar, worst / needed)
            return residue(weight, expected, expert, rows) if near else math.inf

        repairs = [
            *self._fitted(weight, expected, observed, dtype),
            *catalogue.of_tensor(self.subject, self.reader, self.reader.stored[weight.name]),
            *catalogue.of_siblings(self.subject, self.reader, weight),
        ]
        # A named function goes before the factor of -1 that would fit as well.
        repairs = sorted((r for r in repairs if weight in r.rows), key=lambda r: r.mistake is not Mistake.SIGN)
        attempts = self.repairer.best(self.repairer.attempts(repairs, test), self.tolerance)
        best, least = attempts[0].repair, attempts[0].distance
        self._failures[kind] = 0 if least <= bar else self._failures[kind] + 1
        if least <= self.tolerance:
            self.repairer.remember(best)
            return Attempt(best, least, guess=best.fitted and (is_thin(best) or least > worst / _DECISIVE))
        # Under rounding a fitted 0.0895 does a little better than the 0.09 that was meant, which is listed first.
        near = [replace(attempt, guess=True) for attempt in attempts if attempt.distance <= min(2 * least, bar)]
        return min(near, key=lambda attempt: repairs.index(attempt.repair), default=None)

    def _fitted(self, weight: Weight, expected: Tensor, observed: Tensor, dtype: torch.dtype) -> Iterator[Repair]:
        """Offsets and factors by least squares, round numbers first, each also rounded to the stored type."""
        stored = self.reader.stored[weight.name]
        if len(weight.shape) == 1:
            right, wrong = stored.encode(expected).double(), stored.encode(observed).double()
            excess, factor = (wrong - right).mean(), (wrong * right).sum() / right.square().sum()
        else:
            ones = summarise(weight, 0, torch.ones(min(ROW_BLOCK * 8, weight.rows), weight.columns))[:, :2].double()
            excess = ((observed - expected)[: len(ones), :2] * ones).sum() / ones.square().sum()
            factor = observed[:, 2].norm() / expected[:, 2].norm() * (observed * expected)[:, :2].sum().sign()
            excess = factor.log() if stored.logarithm else excess
        for make, value in ((catalogue.scale, float(factor)), (catalogue.offset, float(excess))):
            for constant in dict.fromkeys((float(f"{value:.2g}"), float(f"{value:.3g}"), value)):
                if constant and math.isfinite(constant):
                    repair = replace(make(self.reader, stored, (weight,), constant), fitted=True)
                    yield repair
                    if dtype in (torch.bfloat16, torch.float16):
                        patched = self.reader.patched(repair.overrides)
                        again = catalogue.mapped(patched, stored, weight, lambda x: x.to(dtype).float())
                        yield replace(repair, rows={weight: again})
