"""`diff`: compares two checkpoints tensor by tensor, whatever their files look like."""

import math
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np

from weightsmith.authoring.keys import key_differences
from weightsmith.checkpoint.comparing import flat_pieces, same_values, unequal, widened
from weightsmith.checkpoint.dtypes import ENCODINGS, LONG_NAME
from weightsmith.checkpoint.opening import open_checkpoint
from weightsmith.checkpoint.tensors import Array, StoredTensor
from weightsmith.plan.codecs.ggml import decoded
from weightsmith.support.errors import InputError, reporting_os_errors
from weightsmith.support.folding import fold
from weightsmith.support.text import as_lines

_MOST_LINES = 60


@dataclass(frozen=True)
class Difference:
    tensor: str
    """Or a metadata key."""
    rank: int
    kind: Literal["only_in_a", "only_in_b", "shape", "dtype", "values", "metadata"]
    detail: str
    count: int | None = None
    """How many values are past the tolerance."""
    max_abs: float | None = None
    """The largest difference between two finite values."""


@dataclass(frozen=True)
class Diff:
    a: str
    b: str
    ranks: tuple[int, int]
    compared: int
    """Tensors that both hold, over all ranks."""
    within_tolerance: int
    """Those of them that pass without being equal."""
    differences: tuple[Difference, ...]
    notes: tuple[str, ...]

    @property
    def exit_code(self) -> int:
        return 1 if self.differences or self.ranks[0] != self.ranks[1] else 0

    def to_json(self) -> dict[str, Any]:
        lists = {key: list(value) for key, value in asdict(self).items() if isinstance(value, tuple)}
        return {"equal": not self.exit_code, **vars(self), **lists}

    def render(self) -> str:
        several = max(self.ranks) > 1
        folded = fold(f"{d.tensor}{f' on rank {d.rank}' * several}: {d.detail}" for d in self.differences)
        lines = [text for text, _ in folded[:_MOST_LINES]]
        if len(folded) > _MOST_LINES:
            lines.append(f"and {sum(count for _, count in folded[_MOST_LINES:])} more; --json lists all")
        if self.ranks[0] != self.ranks[1]:
            lines.append(f"A has {self.ranks[0]} ranks and B has {self.ranks[1]}")
        lines += [f"note: {note}" for note in self.notes]
        verdict = f"DIFFERENT  {len(self.differences)} differences" if self.exit_code else "SAME"
        close = f", {self.within_tolerance} of them only within the tolerance" * bool(self.within_tolerance)
        return as_lines([*lines, f"{verdict}  ({self.compared} tensors in common{close})"])


@reporting_os_errors()
def diff(a: str | Path, b: str | Path, *, rtol: float = 0.0, atol: float = 0.0) -> Diff:
    """Values match if |a - b| <= atol + rtol |b|. NaN matches only NaN, and an infinity only itself."""
    if not (0 <= rtol < math.inf and 0 <= atol < math.inf):
        raise InputError(f"--rtol and --atol must be finite and not negative; found {rtol} and {atol}")
    first, second = open_checkpoint(a), open_checkpoint(b)
    notes = [f"{side}: {note}" for side, opened in (("A", first), ("B", second)) for note in opened.notes]
    differences, compared, close = [], 0, 0
    for rank, (left, right) in enumerate(zip(first.ranks.values(), second.ranks.values(), strict=False)):
        for name in dict.fromkeys([*left, *right]):
            x, y = left.get(name), right.get(name)
            if x is None or y is None:
                kind: Literal["only_in_a", "only_in_b"] = "only_in_a" if x else "only_in_b"
                differences.append(Difference(name, rank, kind, f"only in {'A' if x else 'B'}"))
                continue
            compared += 1
            if x.dtype != y.dtype:
                detail = f"{LONG_NAME[x.dtype]} in A, {LONG_NAME[y.dtype]} in B"
                differences.append(Difference(name, rank, "dtype", detail))
            if x.shape != y.shape:
                differences.append(Difference(name, rank, "shape", f"{list(x.shape)} in A, {list(y.shape)} in B"))
                continue
            tally = _Tally() if _same_blocks(x, y) else _compare(decoded(x), decoded(y), rtol, atol)
            if tally.count:
                differences.append(Difference(name, rank, "values", tally.describe(x), tally.count, tally.max_abs))
            elif tally.max_abs:
                close += 1
    if first.metadata and second.metadata:
        keys = key_differences(first.metadata, second.metadata)
        differences[:0] = [Difference(key, 0, "metadata", detail) for key, detail in keys]
    ranks = len(first.ranks), len(second.ranks)
    return Diff(first.location, second.location, ranks, compared, close, tuple(differences), tuple(notes))


@dataclass
class _Tally:
    count: int = 0
    not_finite: int = 0
    max_abs: float = 0.0
    first: int = 0

    def describe(self, tensor: StoredTensor) -> str:
        where = [int(index) for index in np.unravel_index(self.first, tensor.shape or (1,))]
        size = f", by up to {self.max_abs:.3g}" * bool(self.max_abs)
        special = f", {self.not_finite:,} with a NaN or an infinity" * bool(self.not_finite)
        return f"{self.count:,} of {math.prod(tensor.shape):,} values differ{size}{special}; first at {where}"


def _same_blocks(a: StoredTensor, b: StoredTensor) -> bool:
    """Equal bytes need no decoding, which is slow, and for some types not to be had."""
    return a.dtype == b.dtype and ENCODINGS[a.dtype].elements > 1 and same_values(_as_bytes(a), _as_bytes(b))


def _as_bytes(tensor: StoredTensor) -> StoredTensor:
    return StoredTensor(tensor.name, "U8", (tensor.nbytes,), tensor.store, tensor.start)


def _compare(a: StoredTensor, b: StoredTensor, rtol: float, atol: float) -> _Tally:
    tally, position = _Tally(), 0
    for x, y in zip(flat_pieces(a), flat_pieces(b), strict=True):
        if (differs := unequal(x, y)).any():
            with np.errstate(all="ignore"):
                wrong, gaps, finite = _past_tolerance(x, y, differs, rtol, atol)
            if wrong.any() and not tally.count:
                tally.first = position + int(wrong.argmax())
            tally.count += int(wrong.sum())
            tally.not_finite += int((wrong & ~finite).sum())
            tally.max_abs = max(tally.max_abs, float(gaps[np.isfinite(gaps)].max(initial=0)))
        position += len(x)
    return tally


def _past_tolerance(x: Array, y: Array, differs: Array, rtol: float, atol: float) -> tuple[Array, Array, Array]:
    """Which of the values that differ do so by too much, by how much, and where both are finite."""
    a, b = widened(x), widened(y)
    gaps, finite = abs(a - b), np.isfinite(a) & np.isfinite(b)
    gaps = np.where(differs & (gaps == 0), 1, gaps)  # Integers too large for float64 to tell apart.
    return differs & ~(finite & (gaps <= atol + rtol * abs(b))), gaps, finite
