"""What every codec gives: some rows of a matrix as codes, scales and zero points."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor


@dataclass(frozen=True)
class Levels:
    """The values that a code can take."""

    low: float
    high: float
    reach: float = 0.5
    share: float = 0.0
    """A number lies within `reach` of its nearest level, or within this share of that level."""


@dataclass(frozen=True)
class Terms:
    """A value is (code - zero) x scale + bias."""

    codes: Tensor
    """[rows, columns], as the levels that they name."""
    scales: Tensor
    """[rows, groups], as are the next three."""
    zeros: Tensor | None
    biases: Tensor | None
    scale_errors: Tensor | None
    """How far each scale may have been rounded after its codes were chosen, where that is more than a float's."""
    levels: Levels
    groups: Tensor | None = None
    """The group of each column, unless they are equal runs."""
    factor: float = 1.0
    """One more, which comes last."""

    @staticmethod
    def of(codes: Tensor, scales: Tensor, levels: Levels, size: int, zeros: Tensor | None = None) -> "Terms":
        """For groups of `size` columns, of which the last may be short."""
        columns = codes.shape[1]
        ragged = size and columns % size and scales.shape[1] > 1
        return Terms(codes, scales, zeros, None, None, levels, torch.arange(columns) // size if ragged else None)

    def indexed(self, groups: Tensor) -> "Terms":
        columns, count = len(groups), self.scales.shape[1]
        in_runs = columns % count == 0 and groups.equal(torch.arange(columns) // (columns // count))
        return replace(self, groups=None if in_runs else groups)

    @property
    def group_of_each_column(self) -> Tensor:
        columns = self.codes.shape[1]
        return torch.arange(columns) // (columns // self.scales.shape[1]) if self.groups is None else self.groups

    def values(self) -> Tensor:
        codes = self.codes if self.groups is not None else self.codes.unflatten(1, (self.scales.shape[1], -1))
        scales = self._spread(self.scales)
        values = codes * scales if self.zeros is None else (codes - self._spread(self.zeros)).mul_(scales)
        if self.biases is not None:
            values += self._spread(self.biases)
        return (values if self.factor == 1 else values.mul_(self.factor)).reshape(self.codes.shape)

    def _spread(self, by_group: Tensor) -> Tensor:
        return by_group[..., None] if self.groups is None else by_group[:, self.groups]
