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
    """The first of `dtypes` that explains the fingerprint `observed`."""
    expected = baseline.fingerprints[weight.name][expert]
    errors = mismatch(expected, observed)
    values = first_wrong_rows(subject, weight, expert, errors > baseline.tolerances.weights)[1]
    original = baseline.facts.weights[weight.name][1] if baseline.facts else "F32"
    right = subject.reader.stored[weight.name].encode(expected)
    for name in dtypes:
        dtype = torch_dtype(name)
        if len(weight.shape) > 1:
            if name != original and float(errors.max()) <= 2 * torch.finfo(dtype).eps and _fits(values, dtype):
                return name
        # A gain may have been rounded as 1 + w and then stored as w.
        elif any(_vector_rounded(values + shift, right + shift, dtype) for shift in (0, 1)):
            return name
    return None


def _vector_rounded(values: Tensor, right: Tensor, dtype: torch.dtype) -> bool:
    room = 2 * torch.finfo(dtype).eps * (right.abs() + right.std().nan_to_num())
    return bool(((values - right).abs() <= room).all()) and _fits(values, dtype) and not _fits(right, dtype)


def _fits(values: Tensor, dtype: torch.dtype) -> bool:
    return torch.allclose(values.to(dtype).float(), values, rtol=3e-7, atol=1e-7 * float(values.abs().max()))
