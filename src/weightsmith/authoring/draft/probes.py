"""Random access to a few values of each tensor. No large tensor is ever held whole."""

import math
from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from weightsmith.checkpoint.comparing import flat_pieces
from weightsmith.checkpoint.dtypes import FLOATS, ITEMSIZE, numpy_dtype
from weightsmith.checkpoint.tensors import StoredTensor

Values = NDArray[np.float64]
Indices = NDArray[np.int64]

HEAD = 16
"""How many values from a corner, along one axis, serve to recognise a tensor."""
HEAD_STEPS = (1, 2)  # A RoPE permutation turns neighbours into every other value, or the reverse.
ROUNDINGS = ("BF16", "F16", "F32")
SMALL = 1 << 17
"""Up to this many elements, a tensor is read whole."""
_SPREAD = np.random.default_rng(0).random(16)
_BLOCK = 64
_SEEK_BYTES = 64 << 10  # One more read costs about as much as copying this many bytes.
_MOST_CACHED_BYTES = 8 << 20


def _widened(values: NDArray[Any]) -> Values:
    return np.asarray(values.real, np.float64)


def rounded(values: Values, dtype: str) -> Values:
    return values.astype(numpy_dtype(dtype)).astype(np.float64) if dtype in FLOATS else values


def equal(a: Values, b: Values) -> NDArray[np.bool_]:
    return np.asarray((a == b) | (np.isnan(a) & np.isnan(b)))


def precision_of(values: Values) -> str:
    """The narrowest dtype that holds them. A tensor's own may be wider than what it was rounded to."""
    return next((dtype for dtype in ROUNDINGS if equal(rounded(values, dtype), values).all()), "F64")


class Probe:
    def __init__(self, tensor: StoredTensor, load: Callable[[StoredTensor], NDArray[Any]]) -> None:
        self.tensor, self._load = tensor, load
        self.name, self.shape, self.dtype = tensor.name, tensor.shape, tensor.dtype
        self.size = math.prod(self.shape)
        self.strides = tuple(math.prod(self.shape[axis + 1 :]) for axis in range(len(self.shape)))
        spread = (_SPREAD * self.size).astype(np.int64)
        sample = self.at(np.concatenate([np.arange(min(self.size, 256)), spread, [self.size - 1]]))
        self.first = float(sample[0])
        self.constant = bool(equal(sample, sample[:1]).all()) and self._all_equal()
        self.signature = hash((self.shape, sample.tobytes()))
        """Equal for duplicates."""
        self.heads = self.heads_at((0,) * len(self.shape))

    def _all_equal(self) -> bool:
        first = np.array([self.first])
        return all(equal(_widened(piece), first).all() for piece in flat_pieces(self.tensor))

    def at(self, indices: Indices) -> Values:
        """The values at flat indices of any shape."""
        if self.size <= SMALL:
            return _widened(self._load(self.tensor)[indices])
        blocks, places = np.unique(indices // _BLOCK, return_inverse=True)
        if self.tensor.nbytes <= min(len(blocks) * _SEEK_BYTES, _MOST_CACHED_BYTES):
            return _widened(self._load(self.tensor)[indices])
        itemsize = ITEMSIZE[self.dtype]
        length, total = _BLOCK * itemsize, self.tensor.nbytes
        data = np.empty((len(blocks), length), np.uint8)
        for row, start in zip(data, (blocks * length).tolist(), strict=True):
            self.tensor.read_into(start, row.data[: total - start])
        return _widened(data.view(numpy_dtype(self.dtype))[places.reshape(indices.shape), indices % _BLOCK])

    def offset(self, corner: Iterable[int]) -> int:
        return sum(index * stride for index, stride in zip(corner, self.strides, strict=True))

    def line(self, corner: tuple[int, ...], axis: int, step: int = 1, most: int | None = None) -> Values:
        """The values from `corner` on, along one axis."""
        distances = np.array(range(0, self.shape[axis] - corner[axis], step)[:most], np.int64)
        return self.at(self.offset(corner) + distances * self.strides[axis])

    def heads_at(self, corner: tuple[int, ...]) -> list[Values]:
        return [self.line(corner, axis, step, HEAD) for axis in range(len(self.shape)) for step in HEAD_STEPS]


def probe_all(tensors: Iterable[StoredTensor]) -> list[Probe]:
    """Probes that share one bounded cache. Empty tensors have nothing to probe."""

    @lru_cache(maxsize=12)
    def load(tensor: StoredTensor) -> NDArray[Any]:
        return tensor.read().ravel()

    return [Probe(tensor, load) for tensor in tensors if tensor.nbytes]


class Likeness:
    """Ranks many tensors at once by how well their heads correlate with given ones."""

    def __init__(self, probes: list[Probe]) -> None:
        self.count = len(probes)
        self.owners = np.array([n for n, probe in enumerate(probes) for _ in probe.heads], np.int64)
        self.heads, self.known = _padded([head for probe in probes for head in probe.heads])

    def scores(self, heads: list[Values], among: NDArray[np.bool_]) -> Values:
        """The evidence for each tensor, as a log-likelihood; 0 for those not `among` the candidates."""
        rows = among[self.owners]
        x, has_x, (y, has_y) = self.heads[rows], self.known[rows], _padded(heads)
        count, sum_x, sum_y = has_x @ has_y.T, x @ has_y.T, has_x @ y.T
        variances = ((x * x) @ has_y.T - sum_x**2 / count) * (has_x @ (y * y).T - sum_y**2 / count)
        explained = np.nan_to_num((x @ y.T - sum_x * sum_y / count) ** 2 / variances, posinf=0, neginf=0)
        evidence = np.maximum(count - 2, 0) * -np.log(1.0001 - np.clip(explained, 0, 1))
        scores = np.zeros(self.count)
        np.maximum.at(scores, self.owners[rows], evidence.max(axis=1, initial=0))
        return scores.round(2)


def _padded(heads: list[Values]) -> tuple[Values, Values]:
    """Heads as rows, each less its first value so that sums do not cancel, and where they have values."""
    values = np.full((len(heads), HEAD), np.nan)
    for row, head in zip(values, heads, strict=True):
        row[: len(head)] = head - head[0]
    known = np.isfinite(values)
    return np.where(known, values, 0), known.astype(np.float64)
