"""Recognises faults that destroy information, which no rearrangement can undo."""

from collections.abc import Callable

from torch import Tensor

from weightsmith.checkpoint.dtypes import FLOATS, LONG_NAME
from weightsmith.reference.mistakes import Mistake
from weightsmith.reference.reader import ROW_BLOCK
from weightsmith.reference.storage import torch_dtype
from weightsmith.reference.subject import Subject
from weightsmith.reference.weight import Weight
from weightsmith.support.folding import spans
from weightsmith.verification.baseline import Baseline
from weightsmith.verification.checks.weights import NOT_FINITE
from weightsmith.verification.diagnosis.reenactment import Reenactment
from weightsmith.verification.diagnosis.repair import Repair
from weightsmith.verification.evidence.fingerprints import block_rows, mismatch, summarise
from weightsmith.verification.evidence.narrowing import first_wrong_rows

_MOST_SOLVED = 16
_IS_LOST: dict[Mistake, Callable[[Tensor], Tensor]] = {
    Mistake.NAN: lambda values: ~values.isfinite(),
    Mistake.ZEROS: lambda values: values == 0,
    Mistake.SCALE_LOST: lambda values: values == 1,
}


def describe_loss(subject: Subject, baseline: Baseline, weight: Weight, expert: int, observed: Tensor) -> Repair | None:
    """What can be seen to have befallen a weight whose fingerprint `observed` is wrong. The result has no rows."""
    if not observed.isfinite().all():
        return Repair(Mistake.NAN, None, NOT_FINITE)
    wrong = mismatch(baseline.fingerprints[weight.name][expert], observed) > baseline.tolerances.weights
    start, values = first_wrong_rows(subject, weight, expert, wrong)
    if not observed.any() or (len(weight.shape) == 1 and not values.any()):
        return Repair(Mistake.ZEROS, "all", "is all zeros, as if it was never written")
    if zeros := _zeros(weight, start, values, wrong):
        return zeros
    if weight.component and (values == 1).all():
        return Repair(Mistake.SCALE_LOST, None, "is all ones, as if the scales were never written")
    if _ranks_repeat(subject, weight, expert, start):
        return Repair(Mistake.TP_SPLIT, "repeated", "has the same slice on two ranks, so another slice is lost")
    return None


def is_all(loss: Repair, again: Reenactment) -> bool:
    """Whether a loss accounts for every value that is wrong."""
    if loss.mistake in _IS_LOST:
        return again.only_loses(_IS_LOST[loss.mistake])
    return _only_repeats(again)


def is_in_source(loss: Repair, again: Reenactment) -> bool:
    """A padding token's row of zeros is no loss."""
    return loss.mistake in (Mistake.ZEROS, Mistake.SCALE_LOST) and again.keeps(_IS_LOST[loss.mistake])


def narrowed(dtype: str) -> Repair:
    explanation = f"was rounded to {LONG_NAME[dtype]}"
    explanation += "; if that cast was meant, say so with --dtype" if dtype in FLOATS else ""
    return Repair(Mistake.NARROWED, dtype, explanation)


def _zeros(weight: Weight, start: int, values: Tensor, wrong: Tensor) -> Repair | None:
    """`values` are the rows from `start`: the first wrong block of a matrix, or a whole vector."""
    blank, vector = ~values.any(1), len(weight.shape) == 1
    if not (blank[wrong].all() if vector else blank.any()):
        columns = not vector and (~values.any(0)).any()
        return Repair(Mistake.ZEROS, "columns", "has columns of zeros") if columns else None
    rows = ((blank & wrong if vector else blank).nonzero().flatten() + start)[:256].tolist()
    if not vector and wrong[start // block_rows(weight) + 1 :].any():
        return Repair(Mistake.ZEROS, rows[0], f"has rows of zeros, starting at row {rows[0]}")
    return Repair(Mistake.ZEROS, tuple(rows), f"is zero in row {spans(rows)}")


def solve_lone_nan(subject: Subject, weight: Weight, expert: int, expected: Tensor, observed: Tensor) -> Repair | None:
    """One unknown in a block follows from one projection, which leaves the other and the norm to check it."""
    blocks = (~observed.isfinite().all(-1)).nonzero().flatten().tolist()
    if len(weight.shape) == 1 or not 0 < len(blocks) <= _MOST_SOLVED:
        return None
    dtype, solved = torch_dtype(subject.dtype(weight, expert)), {}
    for block in blocks:
        start = block * ROW_BLOCK
        rows = subject.reader.rows(weight, expert, start, min(start + ROW_BLOCK, weight.rows)).cpu()
        hole = ~rows.isfinite()
        if hole.sum() != 1:
            return None
        known, unit = (summarise(weight, start, x)[0, 0] for x in (rows.masked_fill(hole, 0), hole.float()))
        row, column = hole.nonzero()[0].tolist()
        solved[start + row] = column, float(((expected[block, 0] - known) / unit).to(dtype))

    def filled(expert: int, start: int, stop: int) -> Tensor:
        rows = subject.reader.rows(weight, expert, start, stop).clone()
        for row, (column, value) in solved.items():
            if start <= row < stop:
                rows[row - start, column] = value
        return rows

    return Repair(
        Mistake.NAN, None, NOT_FINITE, "with the value that the golden implies in its place", {weight: filled}
    )


def _only_repeats(again: Reenactment) -> bool:
    """Whether each rank holds a slice of the right values, though maybe another rank's."""
    subject, weight, expert = again.subject, again.weight, again.expert
    stored = subject.reader.stored[weight.name]
    cut = stored.as_cut(weight)
    pieces = cut.pieces(subject.cuts(stored))
    if cut.split == "columns":
        return all(
            any(map(piece.equal, again.right(expert, start, start + len(rows)).chunk(pieces, 1)))
            for start, rows in subject.reader.slices(weight, expert)
            for piece in rows.chunk(pieces, 1)
        )
    height = (stored.rows or weight.rows) // pieces
    for start in range(0, height, 8 * ROW_BLOCK):
        firsts = range(start, weight.rows, height)
        bands = [(expert, first, min(first + min(8 * ROW_BLOCK, height - start), weight.rows)) for first in firsts]
        right = [again.right(*band) for band in bands]
        for found in (subject.reader.rows(weight, *band) for band in bands):
            if not any(found.equal(each[: len(found)]) for each in right):
                return False
    return True


def _ranks_repeat(subject: Subject, weight: Weight, expert: int, start: int) -> bool:
    stored = subject.reader.stored[weight.name]
    cut = stored.as_cut(weight)
    pieces = cut.pieces(subject.cuts(stored))
    if pieces == 1:
        return False
    if cut.split == "columns":
        slices = list(subject.reader.rows(weight, expert, start, min(start + 8, weight.rows)).chunk(pieces, 1))
    else:
        height = (stored.rows or weight.rows) // pieces
        count = min(8, height)
        firsts = [first for first in range(0, weight.rows, height) if first + count <= weight.rows]
        slices = [subject.reader.rows(weight, expert, first, first + count) for first in firsts]
    return any(one.equal(other) for i, one in enumerate(slices) for other in slices[:i])
