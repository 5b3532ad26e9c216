"""By what factor each row or column of a copy's matrix exceeds the source's, and how surely."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from weightsmith.verification.packed.groups import TINY
from weightsmith.verification.packed.matrices import Matrix

_FLOAT_NOISE = 2.0**-10
"""No slope is surer: both sides were rounded to 16 bits."""
_SAMPLED_ROWS = 128


@dataclass(frozen=True)
class Slopes:
    values: Tensor
    errors: Tensor
    """Relative standard errors; infinite where a slope is not positive."""

    @staticmethod
    def of(sums: Tensor, count: int) -> "Slopes":
        """From sums over `count` values: of found times source, of source squared and of found squared."""
        dots, energies, found_energies = sums
        slopes = dots / (energies + TINY)
        left = (found_energies - slopes * dots).clamp(min=0) / max(count - 1, 1)
        errors = ((left / (energies + TINY)).sqrt() / slopes).clamp(min=_FLOAT_NOISE)
        sound = (slopes > 0) & slopes.isfinite() & errors.isfinite()
        return Slopes(slopes.float().where(sound, 1), errors.float().where(sound, torch.inf))

    @staticmethod
    def across_rows(sums: Tensor, count: int) -> "Slopes":
        """A column shares its rows' steps. One that is hardly above their noise was mostly rounded to zero."""
        slopes, (dots, energies, found) = Slopes.of(sums, count), sums
        noise = (found - dots.square() / (energies + TINY)).nanmedian()
        return Slopes(slopes.values, slopes.errors.fmax(2 * (noise / (found + TINY)).square().float()))

    def __getitem__(self, index: Tensor) -> "Slopes":
        return Slopes(self.values[index], self.errors[index])


def of_rows(matrix: Matrix, right: Callable[[int, int], Tensor]) -> Slopes:
    sums = [_sums(matrix.found(*span), right(*span), 1) for span in matrix.spans()]
    return Slopes.of(torch.cat(sums, 1), matrix.columns)


def of_columns(matrix: Matrix, right: Callable[[int, int], Tensor]) -> Slopes:
    sums = sum((_sums(matrix.found(*span), right(*span), 0) for span in matrix.spans()), torch.zeros(3, 1))
    return Slopes.across_rows(sums, matrix.rows)


def sampled_columns(matrix: Matrix) -> Slopes:
    """From the first rows, and up to one factor for all: each row may have a factor of its own too."""
    height = min(matrix.rows, _SAMPLED_ROWS)
    found, right = matrix.found(0, height), matrix.source(0, height)
    slopes = Slopes.of(_sums(found, right, 0), height)
    for _ in range(2):
        rows = Slopes.of(_sums(found, right * slopes.values, 1), matrix.columns)
        slopes = Slopes.across_rows(_sums(found / rows.values[:, None], right, 0), height)
    return slopes


def _sums(found: Tensor, right: Tensor, axis: int) -> Tensor:
    return torch.stack([(found * right).sum(axis), right.square().sum(axis), found.square().sum(axis)]).double()
