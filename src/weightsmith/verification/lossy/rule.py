"""Tells the noise of rounding to a grid from a fault, for one matrix, a slice of rows at a time.

Order: among values that share a scale, a larger one never decodes smaller.
Size: no error is much more than a step of the grid, which is reckoned from the source's block.
Gain: the decoded values are not larger or smaller throughout.
"""

import math
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from weightsmith.checkpoint.tensors import Array

_SMALLEST_HALF = 2.0**-24
_STEPS, _SHARE_OF_NORM, _STANDARD_ERRORS = 1.5, 0.9, 4
MOST_NOTED = 256
"""Of the blocks that fail, so many are kept for a diagnosis."""


@dataclass(frozen=True)
class Grid:
    block: int
    group: int
    """How many values share a scale."""
    step: float
    """As a share of the block's largest magnitude."""
    reach: int
    """The largest multiple of the float16 scale, which sets the error once that scale underflows."""


GRIDS = {
    "Q8_0": Grid(32, 32, 2**-7, 128),
    "Q5_0": Grid(32, 32, 2**-4, 16),
    "Q5_1": Grid(32, 32, 2**-4, 32),
    "Q4_0": Grid(32, 32, 2**-3, 8),
    "Q4_1": Grid(32, 32, 2**-3, 16),
    "IQ4_NL": Grid(32, 32, 2**-3, 128),
    "MXFP4": Grid(32, 32, 1 / 3, 0),
    "Q6_K": Grid(256, 16, 2**-5, 4096),
    "Q5_K": Grid(256, 32, 2**-4, 2048),
    "Q4_K": Grid(256, 32, 2**-3, 1024),
    "IQ4_XS": Grid(256, 32, 2**-3, 4096),
    "Q3_K": Grid(256, 16, 2**-2, 128),
    "Q2_K": Grid(256, 16, 2**-1, 64),
}


@dataclass
class Tally:
    """With no grid, only the error is taken."""

    grid: Grid | None
    weighted: bool = False
    """Whether the quantiser had an importance matrix, and so could give up single values."""
    energy: float = 0.0
    squared_error: float = 0.0
    pull: float = 0.0
    """The sum of error times source, and below it the sum of its squares."""
    squared_pull: float = 0.0
    magnitude: float = 0.0
    failed: int = 0
    """Blocks that fail in order or size."""
    disordered: int = 0
    places: list[tuple[int, int]] = field(default_factory=list)
    """The first of them, as (row, first column)."""

    def add(self, start: int, right: Tensor, found: Tensor) -> None:
        """Both are [rows, columns], from row `start`."""
        size = self.grid.block if self.grid else right.shape[1]
        columns, right, found = right.shape[1], right.reshape(-1, size), found.reshape(-1, size)
        error = found - right
        pulls, norms, errors = error * right, right.norm(dim=1), error.norm(dim=1)
        self.energy += float(norms.double().square().sum())
        self.squared_error += float(errors.double().square().sum())
        self.pull += float(pulls.sum(1).double().sum())
        self.squared_pull += float(pulls.norm(dim=1).double().square().sum())
        if self.grid is None:
            return
        sizes, floor = right.abs(), self.grid.reach * _SMALLEST_HALF + 1e-30
        self.magnitude += float(sizes.sum())
        if self.weighted:
            fits = errors <= _SHARE_OF_NORM * norms + floor * math.sqrt(size)
        else:
            fits = error.abs_().amax(1) <= _STEPS * self.grid.step * sizes.amax(1) + floor
        disorder = _out_of_order(right, found, self.grid.group).view(len(right), -1).any(1)
        failed = (disorder | ~fits).nonzero().flatten()
        self.failed, self.disordered = self.failed + len(failed), self.disordered + int(disorder.sum())
        for block in failed[: MOST_NOTED - len(self.places)].tolist():
            self.places.append((start + block * size // columns, block * size % columns))

    @property
    def error(self) -> float:
        """Relative, over the whole matrix. Infinite for NaN."""
        ratio = self.squared_error / self.energy if self.energy else self.squared_error and math.inf
        return math.sqrt(ratio) if ratio >= 0 else math.inf

    @property
    def gain(self) -> float:
        return 1 + self.pull / self.energy if self.energy else 1.0

    @property
    def gain_holds(self) -> bool:
        assert self.grid
        allowed = self.grid.step / (2 if self.weighted else 8) * self.energy
        allowed += _STANDARD_ERRORS * math.sqrt(self.squared_pull) + self.grid.reach * _SMALLEST_HALF * self.magnitude
        return abs(self.pull) <= allowed

    @property
    def holds(self) -> bool:
        return self.grid is not None and not self.failed and self.gain_holds


def _out_of_order(right: Tensor, found: Tensor, group: int) -> Tensor:
    """For each group. Sorting both as one integer is several times faster than an argsort, and settles ties."""
    pairs = np.empty((right.numel(), 2), np.int32)
    pairs[:, 0], pairs[:, 1] = _ordinal(found) ^ np.int32(-(2**31)), _ordinal(right)  # The low half has no sign.
    pairs.view(np.int64).reshape(-1, group).sort(axis=1)
    decoded = pairs.view(np.uint32)[:, 0].reshape(-1, group)
    return torch.from_numpy((decoded[:, 1:] < decoded[:, :-1]).any(1))


def _ordinal(values: Tensor) -> Array:
    """Integers in the order of these floats, with one zero."""
    bits = (values + 0.0).flatten().view(torch.int32)
    return (bits ^ ((bits >> 31) & 0x7FFFFFFF)).numpy()
