"""Cuts a run of a row-major array's elements into boxes."""

import math
from collections.abc import Iterator, Sequence

Box = tuple[tuple[int, ...], tuple[int, ...]]
"""The first index and the length, on each axis."""


def boxes(shape: Sequence[int], first: int, count: int) -> Iterator[Box]:
    """The few boxes that tile `count` elements from the flat index `first`, in order."""
    if not shape:
        yield (), ()
        return
    inner = tuple(shape[1:])
    row = math.prod(inner)
    while count:
        index, within = divmod(first, row)
        if not within and count >= row:
            length = count // row * row
            yield (index, *(0,) * len(inner)), (count // row, *inner)
        else:
            length = min(count, row - within)
            yield from (((index, *start), (1, *extent)) for start, extent in boxes(inner, within, length))
        first, count = first + length, count - length
