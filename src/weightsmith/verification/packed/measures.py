"""The sums by which one matrix is judged, taken a slice of rows at a time. Errors are counted in steps of its grid."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from weightsmith.checkpoint.packing.scheme import Scheme
from weightsmith.reference.codecs.packed.terms import Terms
from weightsmith.verification.packed.matrices import Matrix

_ARITHMETIC = 3 * 2.0**-8
"""Quantisers divide, add and keep their scales in bfloat16."""
_LEAST_STEP = 2.0**-16
"""Some give no group a finer one."""
_FP8_STEP, _FP4_STEP, _PLAIN_STEP = 0.092, 1 / 6, 2.0**-7
_STANDARD_ERRORS, _RELATED, _FEWEST_COLUMNS = 6, 0.4, 32
_LITTLE_CLIPPED = 2.5
_TINY, _MOST_NOTED = 1e-30, 8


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


Right = Callable[[int, int], Tensor]
Found = Callable[[int, int], Terms | Tensor]


def measure(matrix: Matrix, right: Right, doubt: float, found: Found | None = None) -> Measures:
    """`found` stands in for the matrix. If it gives mere values, nothing can be said of their codes."""
    scheme, sums = matrix.module.scheme if matrix.module else None, _Sums(matrix.columns)
    for span in matrix.spans():
        terms = matrix.terms(*span)
        given = found(*span) if found else terms or matrix.found(*span)
        if isinstance(given, Terms):
            sums.add(_Slice(scheme, given, given.values(), right(*span), doubt), coded=True)
        else:
            sums.add(_Slice(scheme, terms, given, right(*span), doubt), coded=False)
    return sums.finished(_resolution(scheme, terms) + doubt, integers=terms is not None and not terms.levels.share)


def _resolution(scheme: Scheme | None, terms: Terms | None) -> float:
    if scheme is None or terms is None:
        return _PLAIN_STEP
    if terms.levels.share:
        return _FP8_STEP if scheme.bits == 8 else _FP4_STEP
    return float(1 / (2 ** (scheme.bits - 1) - 0.5))


class _Slice:
    """Its tensors are [rows, groups, values], or without the last."""

    def __init__(self, scheme: Scheme | None, terms: Terms | None, found: Tensor, right: Tensor, doubt: float) -> None:
        self.order = None
        if terms and terms.groups is not None:
            terms, self.order = _in_runs(terms)
            found, right = (torch.nn.functional.pad(each, (0, 1))[:, self.order] for each in (found, right))
        shape = (len(found), terms.scales.shape[1] if terms else 1, -1)
        self.terms, self.found, self.right, self.doubt = terms, found.view(shape), right.reshape(shape), doubt
        self.error = self.found - self.right
        self.energy, self.squares = _squared(self.right), _squared(self.error)
        self.largest, self.sizes = self.right.abs().amax(2), self.error.abs()
        self.worst = self.sizes.amax(2)
        self.stored = (terms.scales * terms.factor).abs() if terms else self.largest
        self.step = self._step(scheme) + doubt * (self.energy / self.right.shape[2]).sqrt()

    def _step(self, scheme: Scheme | None) -> Tensor:
        """From the source, since one from the stored scale would grow with a wrong scale."""
        resolution, terms = _resolution(scheme, self.terms), self.terms
        if scheme is None or terms is None or resolution == _FP8_STEP:
            return resolution * (self.energy / self.right.shape[2]).sqrt() + _LEAST_STEP * 2**-4
        stored = self.stored * (terms.levels.high * resolution if terms.levels.share else 1)
        if scheme.height != 1 or (not scheme.group and stored.shape[1] > 1):  # Other rows have a say in it.
            return stored
        own = self.largest * resolution  # A small group may share in the coarseness of scales that are quantised too.
        return own.maximum(stored.clamp(max=max(float(own.median()), _LEAST_STEP)))

    def beyond_nearest(self) -> Tensor:
        """For each row, how many stored steps its worst code lies beyond the nearest. Clipping does not count."""
        terms, stored = self.terms, self.stored
        assert terms
        levels, reach = terms.levels, self.largest if terms.biases is None else self.largest + terms.biases.abs()
        slack = (_ARITHMETIC + self.doubt) * reach + 2.0**-25 * levels.high + _TINY
        slack = slack if terms.scale_errors is None else slack + terms.scale_errors
        sizes, worst = self.sizes, self.worst
        if levels.share:  # For floats the arithmetic's share is of each number.
            codes = terms.codes.view(sizes.shape).abs().mul_(levels.share).clamp_(min=levels.reach)
            sizes = sizes.addcmul_(codes, stored[..., None], value=-(1 + (_ARITHMETIC + self.doubt) / levels.share))
            slack, worst = slack - (_ARITHMETIC + self.doubt) * reach, sizes.amax(2)
        else:
            slack = slack + levels.reach * stored
        doubted, size = (worst > slack).flatten().nonzero()[:, 0], sizes.shape[2]

        def own(values: Tensor, width: int = 1) -> Tensor:
            return values.reshape(-1, width).index_select(0, doubted)

        codes, outward = own(terms.codes, size), own(self.error, size).mul_(own(terms.scales).sign())
        lowest = levels.low + (not levels.share and terms.biases is None)  # Some leave the lowest integer out.
        clipped = ((codes >= levels.high) & (outward < 0)) | ((codes <= lowest) & (outward > 0))
        beyond = own(sizes, size).mul_(~clipped).amax(1, keepdim=True) - own(slack)
        beyond /= own(self.step if levels.share else stored.minimum(self.step)) + _TINY
        return torch.zeros(len(sizes)).scatter_reduce_(0, doubted // sizes.shape[1], beyond[:, 0], "amax")


def _in_runs(terms: Terms) -> tuple[Terms, Tensor]:
    """With the columns of each group side by side. Short groups are filled up from a column of zeros past the last."""
    assert terms.groups is not None
    count, columns = terms.scales.shape[1], len(terms.groups)
    sizes, ordered = terms.groups.bincount(minlength=count), terms.groups.argsort(stable=True)
    order = torch.full((count, int(sizes.max())), columns)
    order[torch.arange(order.shape[1]) < sizes[:, None]] = ordered
    codes = torch.nn.functional.pad(terms.codes, (0, 1))[:, order.flatten()]
    return replace(terms, codes=codes, groups=None), order.flatten()


class _Sums:
    def __init__(self, columns: int) -> None:
        self.columns = columns
        self.by_row: list[Tensor] = []
        self.by_column = torch.zeros(4, columns + 1)

    def add(self, piece: _Slice, coded: bool) -> None:
        size = piece.right.shape[2]
        steps, beyond = piece.step.square() * size, piece.beyond_nearest() if coded else torch.zeros(len(piece.step))
        sums = [each.sum(1) for each in (piece.energy, piece.squares, steps, piece.stored.square() * size)]
        # Nearest codes that clip little leave no room for a slope or a shift, which take most of the time to find.
        settled = coded and not beyond.any() and bool((piece.worst <= _LITTLE_CLIPPED * piece.step).all())
        further = torch.zeros(6, len(beyond)) if settled else self._slopes_and_shifts(piece, steps)
        self.by_row.append(torch.cat([torch.stack([*sums, beyond]), further]))

    def _slopes_and_shifts(self, piece: _Slice, steps: Tensor) -> Tensor:
        size, energy, products = piece.right.shape[2], piece.energy, piece.error * piece.right
        pulls, shifts = products.sum(2), piece.error.sum(2)
        zeros = (pulls + energy <= 1e-6 * energy) & (piece.squares <= 1.0001 * energy)
        dead = zeros & (piece.largest > 1.4 * piece.step)
        # A group's slope is as unsure as the noise in its row makes it.
        left = piece.squares - pulls.square() / (energy + _TINY)
        gain = _excess(pulls, energy, left.maximum(left.mean(1, keepdim=True)) / size * energy, steps)
        scatter = (piece.squares - shifts.square() / size).clamp(min=0).sqrt()
        shift = (shifts.abs() - _STANDARD_ERRORS * scatter) / (piece.step * size + _TINY)
        bias = shifts.sum(1) / (piece.step.sum(1) * size + _TINY)
        own = [products.sum(0), piece.right.square().sum(0), products.square_().sum(0)]
        own.append((steps.sum(0) / size)[:, None].expand_as(own[0]))
        order = torch.arange(self.columns) if piece.order is None else piece.order
        self.by_column.index_add_(1, order, torch.stack(own).flatten(1))
        return torch.stack([pulls.sum(1), dead.sum(1), products.sum((1, 2)), bias, gain.amax(1), shift.amax(1)])

    def finished(self, resolution: float, integers: bool) -> Measures:
        sums = torch.cat(self.by_row, 1).double()
        energy, squares, steps, stored, beyond, pulls, dead, spread, bias, gain, shift = sums
        total, by_row = float(energy.sum()), (squares / (steps + _TINY)).nan_to_num(math.inf, math.inf)
        ratio = float(squares.sum()) / total if total else float(squares.sum()) and math.inf
        left = (squares - pulls.square() / (energy + _TINY)).clamp(min=0)
        column_pulls, column_energy, column_spread, column_steps = self.by_column[:, :-1].double()
        large = column_energy > column_steps
        calm = by_row.argsort()[: max(1, len(by_row) - 2 - len(by_row) // 100)]
        calm_energy = float(energy[calm].sum()) + _TINY
        return Measures(
            count=len(energy) * self.columns,
            integers=integers,
            error=math.sqrt(ratio) if ratio >= 0 else math.inf,
            noise=math.sqrt(by_row[calm].mean()),
            worst_row=_worst(by_row.sqrt()),
            unrelated_row=_worst(by_row.sqrt().where(pulls < (_RELATED - 1) * energy, 0)),
            own_noise=math.sqrt((squares / (stored + _TINY)).median()),
            gain=(float(pulls[calm].sum()) / calm_energy, math.sqrt(spread[calm].sum()) / calm_energy),
            row_gain=_worst(_excess(pulls, energy, left / self.columns * energy, steps)),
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
        )


def _squared(values: Tensor) -> Tensor:
    """Summed over the last axis."""
    norms: Tensor = torch.linalg.vector_norm(values, dim=-1)
    return norms.square()


def _excess(pulls: Tensor, energy: Tensor, variance: Tensor, steps: Tensor) -> Tensor:
    """How far a slope is from 1, less what noise explains. Values far below a step may all be rounded to zero."""
    explained = _STANDARD_ERRORS * variance.clamp(min=0).sqrt() + 0.4 * (steps * energy).sqrt()
    return ((pulls.abs() - explained) / (energy + _TINY)).clamp(min=0).where(energy > 0, 0)


def _scatter(pulls: Tensor, energy: Tensor, spread: Tensor) -> float:
    if len(pulls) < _FEWEST_COLUMNS:
        return 0
    slopes = pulls / energy
    return float((slopes - slopes.median()).abs().median() - 1.5 * (spread.sqrt() / energy).median())


def _worst(values: Tensor) -> tuple[float, int]:
    return float(values.max()), int(values.argmax())


def _where(mask: Tensor) -> SomeRows:
    return SomeRows(int(mask.sum()), mask.nonzero().flatten()[:_MOST_NOTED].tolist())
