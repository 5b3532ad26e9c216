"""Repairs of a quantised matrix's codes, scales and zero points."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor

from weightsmith.checkpoint.packing.forms import Member
from weightsmith.checkpoint.packing.scheme import Form
from weightsmith.reference.codecs.packed.terms import Terms
from weightsmith.reference.mistakes import Mistake
from weightsmith.verification.packed.group_index import group_costs, is_misgrouped
from weightsmith.verification.packed.matrices import Matrix
from weightsmith.verification.packed.measures import Found, Right
from weightsmith.verification.packed.slopes import Slopes

_AWQ = (0, 2, 4, 6, 1, 3, 5, 7)
_ORDERS = {
    "each byte's two halves are swapped": (1, 0),
    "those of each word are in reverse order": (7, 6, 5, 4, 3, 2, 1, 0),
    "they are in AWQ's order, where this format has them in a row": tuple(map(_AWQ.index, range(8))),
    "they are in a row, where this format has AWQ's order": _AWQ,
    "the bytes of each word are in reverse order": (6, 7, 4, 5, 2, 3, 0, 1),
}
_ROWS_FOR_AN_INDEX = 1024
_Edit = Callable[[Terms], Terms]


@dataclass(frozen=True)
class Undoing:
    mistake: Mistake
    part: Member
    explanation: str
    undo: str
    found: Found
    """The matrix, with the mistake undone."""
    fitted: bool = False
    """Whether it has numbers that were fitted to the source, so that codes need not be the nearest again."""


def of_packing(matrix: Matrix, right: Right, probe: tuple[int, int]) -> Iterator[Undoing]:
    """Those with one number to fit, or none."""
    if not (matrix.module and (terms := matrix.terms(*probe))):
        return

    def undoing(mistake: Mistake, part: Member, explanation: str, undo: str, edit: _Edit, fit: bool = False) -> Undoing:
        return Undoing(mistake, part, explanation, undo, partial(_edited, matrix, edit), fit)

    for shift in (1, -1) if not terms.levels.share and terms.biases is None else ():
        part = Member.ZEROS if Member.ZEROS in matrix.module.parts else Member.CODES
        high = (shift > 0) == (part is Member.ZEROS)
        explanation = (
            f"its {'zero points' if part is Member.ZEROS else 'codes'} are too {'high' if high else 'low'} by one"
        )
        yield undoing(Mistake.ZERO_POINTS, part, explanation, "with that undone", partial(_shifted, shift))
    for part, how, edit in _reorderings(matrix, terms):
        explanation = f"its {'codes' if part is Member.CODES else 'zero points'} are packed in the wrong order: {how}"
        yield undoing(Mistake.PACKING_ORDER, part, explanation, "with them put in order", edit)
    if not terms.levels.share:
        explanation = "its codes have their top bit flipped, as between signed and unsigned"
        yield undoing(Mistake.ZERO_POINTS, Member.CODES, explanation, "with it flipped back", _with_top_bit_flipped)
    yield undoing(Mistake.INVERTED, Member.SCALES, "its scales are inverted", "with them inverted again", _inverted)
    wanted = right(*probe)
    if factor := _common_factor(terms, wanted):
        whole = _is_one_global_scale_off(matrix, factor)
        explanation = f"its scales are {factor:.3g} times what they should be"
        edit = partial(_rescaled, 1 / factor)
        part = Member.GLOBAL_SCALE if whole else Member.SCALES
        yield undoing(Mistake.SCALE, part, explanation, "with the factor undone", edit, True)


def regrouped(matrix: Matrix, right: Right) -> Iterator[Undoing]:
    span = 0, min(matrix.rows, _ROWS_FOR_AN_INDEX)
    if is_misgrouped(matrix, right) and (terms := matrix.terms(*span)):
        how = "was ignored: its columns were grouped in a shuffled order" if terms.groups is None else "is not its own"
        found = partial(_edited, matrix, partial(_indexed, group_costs(terms, right(*span)).argmin(1)))
        explanation = f"g_idx {how}, so columns get the scales of other groups"
        yield Undoing(Mistake.GROUP_INDEX, Member.GROUPS, explanation, "with the index recovered", found, True)


def refitted(matrix: Matrix, right: Right) -> Iterator[Undoing]:
    """Where the codes follow the source, and what is kept for each group does not."""
    if not (matrix.module and (first := matrix.terms(0, 1))):
        return
    offsets = Member.BIASES if first.biases is not None else Member.ZEROS
    for part, fit in ((Member.SCALES, _fit_scales), *([(offsets, _fit_offsets)] * (offsets in matrix.module.parts))):
        count, example = 0, ""
        for start, stop in matrix.spans():
            terms = matrix.terms(start, stop)
            assert terms
            off = fit(terms, right(start, stop))[1].nonzero()
            count += len(off)
            example = example or next((f"row {start + row}, group {group}" for row, group in off[:1].tolist()), "")
        what = {Member.SCALES: "scale", Member.ZEROS: "zero point", Member.BIASES: "bias"}[part]
        which = f"the {what} of {example}" if count == 1 else f"the {what} of {count} groups, the first in {example},"
        mistake, found = (
            Mistake.SCALE if part is Member.SCALES else Mistake.ZERO_POINTS,
            partial(_refit, matrix, right, fit),
        )
        if count:
            yield Undoing(
                mistake, part, f"its codes follow the source, and {which} is wrong", "with it fitted", found, True
            )


def goes_by_groups(matrix: Matrix, columns: Slopes) -> bool:
    """Whether the columns' slopes differ no more within each group than their noise explains."""
    terms = matrix.terms(0, 1)
    groups, logs, weights = (
        terms.group_of_each_column if terms else torch.zeros(matrix.columns).long(),
        columns.values.log(),
        columns.errors**-2,
    )
    means = groups.bincount(logs * weights) / groups.bincount(weights)
    return bool(((logs - means[groups]).square() * weights).mean() < 3)


def _edited(matrix: Matrix, edit: _Edit, start: int, stop: int) -> Terms:
    terms = matrix.terms(start, stop)
    assert terms
    return edit(terms)


def _shifted(shift: int, terms: Terms) -> Terms:
    return replace(terms, zeros=(torch.zeros_like(terms.scales) if terms.zeros is None else terms.zeros) - shift)


def _with_top_bit_flipped(terms: Terms) -> Terms:
    low, count = terms.levels.low, terms.levels.high - terms.levels.low + 1
    return replace(terms, codes=(terms.codes - low + count / 2) % count + low)


def _inverted(terms: Terms) -> Terms:
    return replace(terms, scales=1 / terms.scales)


def _rescaled(factor: float, terms: Terms) -> Terms:
    return replace(terms, scales=terms.scales * factor)


def _indexed(groups: Tensor, terms: Terms) -> Terms:
    return terms.indexed(groups)


def _reorderings(matrix: Matrix, terms: Terms) -> Iterator[tuple[Member, str, _Edit]]:
    """Codes may be packed along rows or columns, and zero points along rows."""
    assert matrix.module
    bits, has_zeros = matrix.module.scheme.bits, Member.ZEROS in matrix.module.parts
    reversal = {"those of each word are in reverse order": tuple(range(32 // bits))[::-1]}
    orders = _ORDERS if bits == 4 else reversal if bits in (2, 8) else {}
    listed = list(orders.items())
    if matrix.module.scheme.form is Form.AWQ:  # Its own order has been undone on reading.
        listed = [(how, order if "AWQ" in how else _as_awq_reads(order)) for how, order in listed]
    for how, order in listed:
        if matrix.columns % len(order) == 0:
            yield Member.CODES, how, partial(_reordered, order, 1, ("codes",))
        for names in (("codes",), ("codes", "zeros"), ("zeros",))[: 3 if has_zeros else 0]:
            if matrix.rows % len(order) == 0:
                yield Member(names[0]), how, partial(_reordered, order, 0, names)


def _as_awq_reads(order: tuple[int, ...]) -> tuple[int, ...]:
    nibbles = [first + own for first in range(0, 8, len(order)) for own in order]
    return tuple(_AWQ[nibbles[_AWQ.index(output)]] for output in range(8))


def _reordered(order: tuple[int, ...], axis: int, names: tuple[str, ...], terms: Terms) -> Terms:
    index = torch.arange(terms.codes.shape[axis]).view(-1, len(order))[:, order].flatten()
    return replace(terms, **{name: getattr(terms, name).index_select(axis, index) for name in names})


def _common_factor(terms: Terms, right: Tensor) -> float | None:
    """By which all scales are too large. Noise in the codes is no part of it, as the source has none."""
    scaled = replace(terms, biases=None).values().double()
    wanted = right.double() - (terms.values().double() - scaled)
    factor = float((scaled * wanted).sum() / wanted.square().sum())
    whole = 2.0 ** round(torch.tensor(abs(factor) or 1.0).double().log2().nan_to_num(0, 0, 0).item())
    factor = whole if whole != 1 and abs(factor / whole - 1) < 0.03 else factor
    return factor if abs(factor) > 1e-30 and abs(factor - 1) > 2e-3 else None


def _is_one_global_scale_off(matrix: Matrix, factor: float) -> bool:
    """The largest of the scales below it is 448, unless they are what changed."""
    assert matrix.module
    if Member.GLOBAL_SCALE not in matrix.module.parts:
        return False
    largest = float(abs(matrix.module.parts[Member.SCALES].read().astype("float32")).max())
    return abs(largest / 448 / factor - 1) > abs(largest / 448 - 1)


_Fit = Callable[[Terms, Tensor], tuple[Terms, Tensor]]
"""Gives the terms with the numbers that are clearly off fitted to the source, and a mask of those."""


def _refit(matrix: Matrix, right: Right, fit: _Fit, start: int, stop: int) -> Terms:
    return _edited(matrix, lambda terms: fit(terms, right(start, stop))[0], start, stop)


def _by_group(terms: Terms, values: Tensor) -> Tensor:
    return torch.zeros(terms.scales.shape).index_add_(1, terms.group_of_each_column, values)


def _fit_scales(terms: Terms, right: Tensor) -> tuple[Terms, Tensor]:
    """By the source's energy, and not the codes', which holds their noise."""
    units = replace(terms, scales=torch.ones_like(terms.scales), biases=None).values()
    wanted = right if terms.biases is None else right - terms.biases[:, terms.group_of_each_column]
    scales = (_by_group(terms, wanted.square()) / _by_group(terms, units * wanted)).nan_to_num(0, 0, 0)
    return _where_it_helps(terms, replace(terms, scales=scales), "scales", right)


def _fit_offsets(terms: Terms, right: Tensor) -> tuple[Terms, Tensor]:
    excess = _by_group(terms, terms.values() - right) / _by_group(terms, torch.ones_like(right))
    if terms.biases is not None:
        return _where_it_helps(terms, replace(terms, biases=terms.biases - excess), "biases", right)
    assert terms.zeros is not None
    zeros = terms.zeros + (excess / terms.scales).nan_to_num(0, 0, 0).round()
    return _where_it_helps(terms, replace(terms, zeros=zeros), "zeros", right)


def _where_it_helps(terms: Terms, fitted: Terms, name: str, right: Tensor) -> tuple[Terms, Tensor]:
    before, after = (_by_group(terms, (each.values() - right).square()) for each in (terms, fitted))
    off = ~(before <= 2 * after)
    return replace(terms, **{name: getattr(fitted, name).where(off, getattr(terms, name))}), off
