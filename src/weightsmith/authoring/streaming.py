"""Reads a stored tensor in pieces, so that memory does not depend on its size."""

import math
from collections.abc import Iterator
from typing import Any

from numpy.typing import NDArray

from weightsmith.checkpoint.tensors import StoredTensor

_PIECE_ELEMENTS = 1 << 18


def flat_pieces(tensor: StoredTensor) -> Iterator[NDArray[Any]]:
    """Cut by elements, so that tensors of one shape are cut alike whatever their dtypes."""
    size = math.prod(tensor.shape)
    for first in range(0, size, _PIECE_ELEMENTS):
        yield tensor.read(first, min(_PIECE_ELEMENTS, size - first))
