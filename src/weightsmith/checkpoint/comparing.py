"""The one test of whether stored values are equal. Memory does not depend on a tensor's size."""

import math
from collections.abc import Iterator
from typing import Any

from weightsmith.checkpoint.tensors import Array, StoredTensor
from weightsmith.support.deferred import np

PIECE_ELEMENTS = 1 << 18


def flat_pieces(tensor: StoredTensor) -> Iterator[Array]:
    """Cut by elements, so that tensors of one shape are cut alike whatever their dtypes."""
    size = math.prod(tensor.shape)
    for first in range(0, size, PIECE_ELEMENTS):
        yield tensor.read(first, min(PIECE_ELEMENTS, size - first))


def widened(values: Array) -> Array:
    wide: Any = np.complex128 if values.dtype.kind == "c" else np.float64
    return values.astype(wide)


def unequal(left: Array, right: Array) -> Array:
    """Where two arrays of one shape differ in value, whatever their dtypes. NaN equals NaN alone."""
    if left.dtype == right.dtype and np.array_equal(left.view(f"u{left.itemsize}"), right.view(f"u{right.itemsize}")):
        return np.zeros(left.shape, bool)
    if left.dtype.kind in "iu" and right.dtype.kind in "iu":  # float64 cannot tell large integers apart.
        return np.asarray(left != right)
    with np.errstate(all="ignore"):
        left, right = widened(left), widened(right)
    return np.asarray((left != right) & ~(np.isnan(left) & np.isnan(right)))


def same_values(one: StoredTensor, other: StoredTensor) -> bool:
    pairs = zip(flat_pieces(one), flat_pieces(other), strict=True)
    return one.shape == other.shape and not any(unequal(*pair).any() for pair in pairs)
