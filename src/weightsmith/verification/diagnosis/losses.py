"""Recognises faults that destroy information, which no rearrangement can undo."""

import torch
from torch import Tensor

from weightsmith.checkpoint.dtypes import LONG_NAME
from weightsmith.reference.loading import Loaded
from weightsmith.reference.model import Weight
from weightsmith.reference.reader import ROW_BLOCK, Rows
from weightsmith.reference.storage import torch_dtype
from weightsmith.support.folding import spans
from weightsmith.verification.evidence.fingerprints import TOLERANCE, block_rows, mismatch, summarise
from weightsmith.verification.golden import Golden

NOT_FINITE = ("nan", "holds NaN or infinity")
_MOST_SOLVED = 16
_NARROW = ("F8_E4M3", "BF16", "F16")


def describe_loss(
    loaded: Loaded, golden: Golden, weight: Weight, expert: int, observed: Tensor
) -> tuple[str, str] | None:
    """(fault, explanation) for a weight whose fingerprint `observed` is wrong."""
    if not observed.isfinite().all():
        return NOT_FINITE
    expected, stored = golden.fingerprints[weight.name][expert], loaded.reader.stored[weight.name]
    errors = mismatch(expected, observed)
    wrong, vector = errors > TOLERANCE, len(weight.shape) == 1
    start = 0 if vector else int(wrong.int().argmax()) * block_rows(weight)
    stop = weight.rows if vector else min(start + block_rows(weight), weight.rows)
    values = stored.encode(loaded.reader.rows(weight, expert, start, stop)).cpu()
    blank = ~values.any(1)
    if not observed.any() or (vector and blank.all()):
        return "zeros", "is all zeros, as if it was never written"
    if blank[wrong].all() if vector else blank.any():
        rows = (blank & wrong if vector else blank).nonzero().flatten() + start
        if wrong[start // block_rows(weight) + 1 :].any() and not vector:
            return "zeros", f"has rows of zeros, starting at row {int(rows[0])}"
        return "zeros", f"is zero in row {spans(rows[:256].tolist())}"
    if not vector and (~values.any(0)).any():
        return "zeros", "has columns of zeros"
    if ":" in weight.name and (values == 1).all():
        return "scale_lost", "is all ones, as if the scales were never written"
    if _ranks_repeat(loaded, weight, expert, start):
        return "tp_split", "has the same slice on two ranks, so another slice is lost"
    original = golden.facts.weights[weight.name][1] if golden.facts else "F32"
    for name in _NARROW:
        dtype = torch_dtype(name)
        # A gain may have been rounded as 1 + w and then stored as w.
        for shift in (0, 1) if vector else (0,):
            if vector:
                right = stored.encode(expected) + shift
                small = (
                    (values + shift - right).abs()
                    <= 2 * torch.finfo(dtype).eps * (right.abs() + right.std().nan_to_num())
                ).all()
                lossy = bool(small) and not _fits(right, dtype)
            else:
                lossy = name != original and float(errors.max()) <= 2 * torch.finfo(dtype).eps
            if lossy and _fits(values + shift, dtype):
                return (
                    "narrowed",
                    f"was rounded to {LONG_NAME[name]}; if that cast was meant, say so with --dtype",
                )
    return None


def solve_lone_nan(loaded: Loaded, weight: Weight, expert: int, expected: Tensor, observed: Tensor) -> Rows | None:
    """One unknown in a block follows from one projection, which leaves the other and the norm to check it."""
    blocks = (~observed.isfinite().all(-1)).nonzero().flatten().tolist()
    if len(weight.shape) == 1 or not 0 < len(blocks) <= _MOST_SOLVED:
        return None
    dtype, solved = torch_dtype(loaded.dtype(weight, expert)), {}
    for block in blocks:
        start = block * ROW_BLOCK
        rows = loaded.reader.rows(weight, expert, start, min(start + ROW_BLOCK, weight.rows)).cpu()
        hole = ~rows.isfinite()
        if hole.sum() != 1:
            return None
        known, unit = (summarise(weight, start, x)[0, 0] for x in (rows.masked_fill(hole, 0), hole.float()))
        row, column = hole.nonzero()[0].tolist()
        solved[start + row] = column, float(((expected[block, 0] - known) / unit).to(dtype))

    def filled(expert: int, start: int, stop: int) -> Tensor:
        rows = loaded.reader.rows(weight, expert, start, stop).clone()
        for row, (column, value) in solved.items():
            if start <= row < stop:
                rows[row - start, column] = value
        return rows

    return filled


def _fits(values: Tensor, dtype: torch.dtype) -> bool:
    return torch.allclose(values.to(dtype).float(), values, rtol=3e-7, atol=1e-7 * float(values.abs().max()))


def _ranks_repeat(loaded: Loaded, weight: Weight, expert: int, start: int) -> bool:
    pieces = weight.pieces(len(loaded.checkpoint.ranks))
    if pieces == 1:
        return False
    if weight.split == "columns":
        slices = list(loaded.reader.rows(weight, expert, start, min(start + 8, weight.rows)).chunk(pieces, 1))
    else:
        height = (loaded.reader.stored[weight.name].rows or weight.rows) // pieces
        count = min(8, height)
        firsts = [first for first in range(0, weight.rows, height) if first + count <= weight.rows]
        slices = [loaded.reader.rows(weight, expert, first, first + count) for first in firsts]
    return any(one.equal(other) for i, one in enumerate(slices) for other in slices[:i])
