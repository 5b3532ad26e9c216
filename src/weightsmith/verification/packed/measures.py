"""The sums by which one matrix is judged, taken a slice of rows at a time. Errors are counted in steps of its grid."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from weightsmith.reference.codecs.packed.terms import Terms
from weightsmith.verification.packed.groups import LEAST_STEP, TINY, Groups, resolution_of, squared
from weightsmith.verification.packed.matrices import Matrix

_STANDARD_ERRORS, _RELATED, _FEWEST_COLUMNS, _FEWEST_VALUES = 6, 0.4, 32, 10
_LITTLE_CLIPPED, _QUIET, _OUTLIER = 2.5, 0.5, 2
_MOST_NOTED = 8


class SomeRows(NamedTuple):
    total: int
    first: list[int]


@dataclass(frozen=True)
class Measures:
    count: int
    """Of its values."""
    integers: bool
    error: float
    """Relative, over the whole matrix. Infinite for NaN."""
    noise: float
    """The root mean square, without the loudest hundredth of the rows. Plain rounding gives 0.29."""
    worst_row: tuple[float, int]
    unrelated_row: tuple[float, int]
    """The worst of those that hardly follow the source's."""
    own_noise: float
    """In steps of the stored scales, in the median row."""
    gain: tuple[float, float]
    """The slope of found on right, less 1, and its standard error."""
    row_gain: tuple[float, int]
    """How far a row's slope is from 1 beyond its standard errors, at worst, and where; so for the next two."""
    column_gain: tuple[float, int]
    group_gain: tuple[float, int]
    column_scatter: float
    """How far the columns' slopes lie from one another, beyond their standard errors, as a median."""
    group_bias: tuple[float, int]
    """The largest mean error of a group, beyond its standard errors, and its row."""
    bias: float
    dead: SomeRows
    """The rows with a group that decodes to zeros, where the source's is large."""
    strays: SomeRows
    """The rows in which a code is not the nearest to its number."""
    far: SomeRows
    """Those in which one is more than a step further off."""
    loud: SomeRows
    """Those whose error is far above the others'."""
    resolution: float
    """A step, as a share of a group's largest magnitude."""
    coarseness: float
    """The largest step of a row, over that which the matrix's largest magnitude calls for."""


Right = Callable[[int, int], Tensor]
Found = Callable[[int, int], Terms | Tensor]


def measure(matrix: Matrix, right: Right, doubt: float, found: Found | None = None) -> Measures:
    """`found` stands in for the matrix. If it gives mere values, nothing can be said of their codes."""
    scheme, sums = matrix.module.scheme if matrix.module else None, _Sums(matrix.columns)
    for span in matrix.spans():
        terms = matrix.terms(*span)
        given = found(*span) if found else terms or matrix.found(*span)
        if isinstance(given, Terms):
            sums.add(Groups(scheme, given, given.values(), right(*span), doubt), coded=True)
        else:
            sums.add(Groups(scheme, terms, given, right(*span), doubt), coded=False)
    return sums.finished(resolution_of(scheme, terms) + doubt, integers=terms is not None and not terms.levels.share)


class _Sums:
    def __init__(self, columns: int) -> None:
        self.columns = columns
        self.by_row: list[Tensor] = []
        self.by_column = torch.zeros(6, columns + 1)

    def add(self, piece: Groups, coded: bool) -> None:
        size = piece.right.shape[2]
        steps = piece.step.square() * size
        uncoded = torch.zeros(len(piece.step)) if piece.terms else piece.beyond_rescaling()
        beyond = piece.beyond_nearest() if coded else uncoded
        sums = [each.sum(1) for each in (piece.energy, piece.squares, steps, piece.stored.square() * size)]
        settled = coded and not beyond.any() and _is_plainly_rounded(piece)
        further = torch.zeros(7, len(beyond)) if settled else self._slopes_and_shifts(piece, steps, coded)
        self.by_row.append(torch.cat([torch.stack([*sums, piece.largest.amax(1), beyond]), further]))

    def _slopes_and_shifts(self, piece: Groups, steps: Tensor, coded: bool) -> Tensor:
        size, products = piece.right.shape[2], piece.error * piece.right
        whole, bias = products.sum(2), piece.error.sum((1, 2)) / (piece.step.sum(1) * piece.right.shape[2] + TINY)
        zeros = (whole + piece.energy <= 1e-6 * piece.energy) & (piece.squares <= 1.0001 * piece.energy)
        dead, spread = zeros & (piece.largest > 1.4 * piece.step), squared(products.flatten(1))
        # Calibration may clip an outlier that matters little, so what is local goes by the other values.
        error, right = piece.unclipped() if coded else (piece.error, piece.right)
        products, energy, squares, shifts = error * right, squared(right), squared(error), error.sum(2)
        pulls = products.sum(2)
        left = (squares - pulls.square() / (energy + TINY)).clamp(min=0)
        gain = _excess(pulls, energy, left.maximum(left.mean(1, keepdim=True)) / size * energy, steps)
        scatter = (squares - shifts.square() / size).clamp(min=0).sqrt()
        shift = (shifts.abs() - _STANDARD_ERRORS * scatter) / (piece.step * size + TINY)
        powers = right.square()
        own = [each.sum(0) for each in (products, powers, products.square(), products * powers, powers.square())]
        own.append((steps.sum(0) / size)[:, None].expand_as(own[0]))
        order = torch.arange(self.columns) if piece.order is None else piece.order
        self.by_column.index_add_(1, order, torch.stack(own).flatten(1))
        pulls, energy = pulls.sum(1), energy.sum(1)
        left = squares.sum(1) - pulls.square() / (energy + TINY)
        row = _excess(pulls, energy, left / self.columns * energy, steps.sum(1))
        return torch.stack([whole.sum(1), dead.sum(1), spread, bias, row, gain.amax(1), shift.amax(1)])

    def finished(self, resolution: float, integers: bool) -> Measures:
        sums = torch.cat(self.by_row, 1).double()
        energy, squares, steps, stored, largest, beyond, pulls, dead, spread, bias, row, gain, shift = sums
        total, by_row = float(energy.sum()), (squares / (steps + TINY)).nan_to_num(math.inf, math.inf)
        ratio = float(squares.sum()) / total if total else float(squares.sum()) and math.inf
        column_pulls, column_energy, about_zero, mixed, fourths, column_steps = self.by_column[:, :-1].double()
        slopes = column_pulls / (column_energy + TINY)  # Taken about these, a wrong factor is no part of the noise.
        column_spread = (about_zero - 2 * slopes * mixed + slopes.square() * fourths).clamp(min=0)
        # Where a few outliers set the slope, it fits them whatever their noise.
        column_spread = column_spread.where(column_energy.square() > _FEWEST_VALUES * fourths, about_zero)
        # GPTQ spreads an outlier's error over its row, which can then be mostly noise.
        drowned = (largest > _OUTLIER * largest.median()) & (squares - pulls.square() / (energy + TINY) > energy / 2)
        dead, row, gain, shift = (each.masked_fill(drowned, 0) for each in (dead, row, gain, shift))
        # A row of zeros, or nearly, has no slope to go by.
        unrelated = (pulls < (_RELATED - 1) * energy) | (squares > self.columns * largest.square())
        large = column_energy > column_steps
        calm = by_row.argsort()[: max(1, len(by_row) - 2 - len(by_row) // 100)]
        calm_energy = float(energy[calm].sum()) + TINY
        needed = float(largest.max()) * resolution + LEAST_STEP
        return Measures(
            count=len(energy) * self.columns,
            integers=integers,
            error=math.sqrt(ratio) if ratio >= 0 else math.inf,
            noise=math.sqrt(by_row[calm].mean()),
            worst_row=_worst(by_row.sqrt()),
            unrelated_row=_worst(by_row.sqrt().where(unrelated & ~drowned, 0)),
            own_noise=math.sqrt((squares / (stored + TINY)).median()),
            gain=(float(pulls[calm].sum()) / calm_energy, math.sqrt(spread[calm].sum()) / calm_energy),
            row_gain=_worst(row),
            column_gain=_worst(_excess(column_pulls, column_energy, column_spread, column_steps)),
            column_scatter=_scatter(*(each[large] for each in (column_pulls, column_energy, column_spread))),
            group_gain=_worst(gain),
            group_bias=_worst(shift),
            bias=float(bias[calm].mean()),
            dead=_where(dead > 0),
            strays=_where(beyond > 0),
            far=_where(beyond > 0.5),
            loud=_where(by_row > 6 * by_row.median()),
            resolution=resolution,
            coarseness=math.sqrt(steps.max() / self.columns) / needed if ratio else 0,
        )


def _is_plainly_rounded(piece: Groups) -> bool:
    """Nearest codes then leave no room for a slope or a shift, which take most of the time to find.

    A float's neighbours are reckoned generously, and at 8 bits the slack for arithmetic exceeds a step.
    """
    if piece.terms is None or piece.terms.levels.share:
        return False
    quiet = piece.squares <= (_QUIET * piece.stored).square() * piece.right.shape[2]
    return bool((quiet & (piece.worst <= _LITTLE_CLIPPED * piece.step)).all())


def _excess(pulls: Tensor, energy: Tensor, variance: Tensor, steps: Tensor) -> Tensor:
    """How far a slope is from 1, less what noise explains. Values far below a step may all be rounded to zero."""
    rounding = torch.where(pulls < 0, 0.4, 0.1) * (steps * energy).sqrt()
    explained = _STANDARD_ERRORS * variance.clamp(min=0).sqrt() + rounding
    return ((pulls.abs() - explained) / (energy + TINY)).clamp(min=0).where(energy > 0, 0)


def _scatter(pulls: Tensor, energy: Tensor, spread: Tensor) -> float:
    if len(pulls) < _FEWEST_COLUMNS:
        return 0
    slopes = pulls / energy
    return float((slopes - slopes.median()).abs().median() - 1.5 * (spread.sqrt() / energy).median()) - 2**-9


def _worst(values: Tensor) -> tuple[float, int]:
    return float(values.max()), int(values.argmax())


def _where(mask: Tensor) -> SomeRows:
    return SomeRows(int(mask.sum()), mask.nonzero().flatten()[:_MOST_NOTED].tolist())
