"""Tells whether a weight differs from its fingerprint by no more than a rounding."""

from collections.abc import Sequence

import torch
from torch import Tensor

from weightsmith.reference.storage import torch_dtype
from weightsmith.reference.subject import Subject
from weightsmith.reference.weight import Weight
from weightsmith.verification.baseline import Baseline
from weightsmith.verification.evidence.fingerprints import block_rows, mismatch


def first_wrong_rows(subject: Subject, weight: Weight, expert: int, wrong: Tensor) -> tuple[int, Tensor]:
    """The first of the `wrong` blocks of a matrix, or a whole vector, as stored: (first row, rows)."""
    vector = len(weight.shape) == 1
    start = 0 if vector else int(wrong.int().argmax()) * block_rows(weight)
    stop = weight.rows if vector else min(start + block_rows(weight), weight.rows)
    return start, subject.reader.stored[weight.name].encode(subject.reader.rows(weight, expert, start, stop)).cpu()


def rounded_to(
    subject: Subject, baseline: Baseline, weight: Weight, expert: int, observed: Tensor, dtypes: Sequence[str]
) -> str | None:
    """The first of `dtypes` that could explain the fingerprint `observed`. Only the right values can prove it."""
    expected = baseline.fingerprints[weight.name][expert]
    errors = mismatch(expected, observed)
    start, values = first_wrong_rows(subject, weight, expert, errors > baseline.tolerances.weights)
    original = baseline.facts.weights[weight.name][1] if baseline.facts else "F32"
    # A golden that was itself rounded does not say how fine the values were before.
    before = torch_dtype(original if baseline.facts and not baseline.facts.cast else "F32")
    excess = float(errors[start // block_rows(weight)]) - baseline.tolerances.weights
    right = subject.reader.stored[weight.name].encode(expected)
    for name in dtypes:
        dtype = torch_dtype(name)
        if len(weight.shape) > 1:
            near = float(errors.max()) <= 2 * torch.finfo(dtype).eps and excess <= _most_lost(values, before, dtype)
            if name != original and near and _fits(values, dtype):
                return name
        # A gain may have been rounded as 1 + w and then stored as w.
        elif any(_vector_rounded(values + shift, right + shift, dtype) for shift in (0, 1)):
            return name
    return None


def half_steps(values: Tensor, dtype: torch.dtype) -> Tensor:
    """The most by which rounding to `dtype` can have moved each value."""
    info = torch.finfo(dtype)
    exponents = values.double().abs().clamp(min=info.smallest_normal).frexp().exponent
    return exponents.double().exp2() * (info.eps / 4)


def _most_lost(values: Tensor, before: torch.dtype, dtype: torch.dtype) -> float:
    """How far rounding can move a block's fingerprint. Float16 takes nothing from bfloat16 but in tiny values."""
    steps = half_steps(values, dtype)
    if before.is_floating_point:
        steps = steps * (steps > half_steps(values, before))
    return float(8 * steps.norm() / values.double().norm().clamp(min=1e-30))


def _vector_rounded(values: Tensor, right: Tensor, dtype: torch.dtype) -> bool:
    room = 2 * torch.finfo(dtype).eps * (right.abs() + right.std().nan_to_num())
    return bool(((values - right).abs() <= room).all()) and _fits(values, dtype) and not _fits(right, dtype)


def _fits(values: Tensor, dtype: torch.dtype) -> bool:
    return torch.allclose(values.to(dtype).float(), values, rtol=3e-7, atol=1e-7 * float(values.abs().max()))
