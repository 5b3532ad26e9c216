"""Tries the catalogue on one weight against its fingerprint, which costs a block of rows for each repair."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

import torch
from torch import Tensor

from weightsmith.reference.loading import Loaded
from weightsmith.reference.model import Weight
from weightsmith.reference.reader import ROW_BLOCK, Rows
from weightsmith.reference.storage import torch_dtype
from weightsmith.verification.diagnosis import repairs
from weightsmith.verification.diagnosis.faults import role
from weightsmith.verification.diagnosis.repairs import Repair
from weightsmith.verification.evidence.fingerprints import TOLERANCE, mismatch, summarise

_PATIENCE = 6
"""After so many weights of one role defy the catalogue in a row, it is not tried on the rest."""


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
    def __init__(self, loaded: Loaded) -> None:
        self.loaded, self.reader = loaded, loaded.reader
        self._failures: Counter[str] = Counter()
        self._worked: dict[str, str] = {}

    def best(self, weight: Weight, expert: int, expected: Tensor, observed: Tensor) -> tuple[Repair | None, bool]:
        """(repair, exact). One that is not exact restores the values up to the stored type's rounding."""
        kind = role(weight.name)
        if self._failures[kind] >= _PATIENCE:
            return None, False
        errors = mismatch(expected, observed)
        first = int((errors > TOLERANCE).int().argmax())
        dtype = torch_dtype(self.loaded.dtype(weight, expert))
        growth = max(1.0, float(observed[:, -1].norm() / expected[:, -1].norm().clamp(min=1e-30)))
        rounding = max(torch.finfo(dtype).eps if dtype.is_floating_point else 0, 1e-3) * growth
        bar, rough = min(rounding, float(errors.max()) / 5), None
        catalogue = repairs.catalogue(self.loaded, self.reader, self.reader.stored[weight.name])
        candidates = [
            r for r in (*self._fitted(weight, expected, observed, dtype), *catalogue) if weight.name in r.rows
        ]
        # A named function goes before the factor of -1 that would fit as well.
        candidates.sort(key=lambda r: (r.explanation != self._worked.get(kind), r.fault != "sign"))
        for repair in candidates:
            rows = repair.rows[weight.name]
            if residue(weight, expected, expert, rows, first) > max(bar, TOLERANCE):
                continue
            left = residue(weight, expected, expert, rows)
            if left <= TOLERANCE:
                self._worked[kind], self._failures[kind] = repair.explanation, 0
                return repair, True
            if left < bar:
                bar, rough = left / 2, repair
        self._failures[kind] = 0 if rough else self._failures[kind] + 1
        return rough, False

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
        for make, value in ((repairs.scale, float(factor)), (repairs.offset, float(excess))):
            for constant in dict.fromkeys((float(f"{value:.2g}"), float(f"{value:.3g}"), value)):
                if constant and math.isfinite(constant):
                    repair = make(self.reader, stored, (weight,), constant)
                    yield repair
                    if dtype in (torch.bfloat16, torch.float16):
                        patched = self.reader.patched(repair.rows)
                        again = repairs.mapped(patched, stored, weight, lambda x: x.to(dtype).float())
                        yield replace(repair, rows={weight.name: again})
