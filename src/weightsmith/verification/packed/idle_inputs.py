"""GPTQ zeroes each column whose input stayed at zero throughout calibration, as many do after a ReLU."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from weightsmith.checkpoint.packing.forms import Member
from weightsmith.support.folding import summary
from weightsmith.verification.packed.matrices import Matrix
from weightsmith.verification.packed.measures import measure
from weightsmith.verification.packed.rescaling import Rescaling
from weightsmith.verification.packed.rule import Ruling
from weightsmith.verification.verdict import Aspect, Outcome, Result

_LONGEST_RUN = 16
"""Idle inputs are scattered, and damage is not."""


def allowing_idle_inputs(rulings: Sequence[Ruling], rescaling: Rescaling) -> tuple[list[Ruling], list[Result]]:
    """Those that pass once such columns are left out take the place of their first rulings, with a warning."""
    again = {ruling: other for ruling in rulings if (other := _without_idle_inputs(ruling, rescaling))}
    names = summary(dict.fromkeys(ruling.matrix.name_of(Member.CODES) for ruling in again))
    remark = f"whole columns of {names} are zeros, as GPTQ leaves those whose input its calibration never reached."
    remarks = [Result(Aspect.WEIGHTS, Outcome.WARNING, reason=remark)] if again else []
    return [again.get(ruling, ruling) for ruling in rulings], remarks


def _without_idle_inputs(ruling: Ruling, rescaling: Rescaling) -> Ruling | None:
    matrix = ruling.matrix
    if ruling.sharp or not matrix.module or not ruling.objection:
        return None
    used = torch.stack([matrix.found(*span).any(0) for span in matrix.spans()]).any(0)
    if used.all() or not used.unfold(0, min(_LONGEST_RUN, matrix.columns), 1).any(1).all():
        return None
    measures = measure(matrix, partial(_only, used, rescaling, matrix), rescaling.doubt(matrix))
    other = replace(ruling, measures=replace(measures, error=ruling.measures.error))
    return None if other.objection or other.is_rounded else other  # Plain rounding has no cause to zero any.


def _only(used: Tensor, rescaling: Rescaling, matrix: Matrix, start: int, stop: int) -> Tensor:
    return rescaling.right(matrix, start, stop) * used
