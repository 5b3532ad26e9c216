"""A node that only moves long runs of elements, as those runs. Copying them needs no arrays."""

import math
from bisect import bisect_right
from collections.abc import Iterator

from weightsmith.checkpoint.dtypes import ENCODINGS
from weightsmith.plan.nodes import Concat, Constant, Node, Slice, Source, Stack, Unstacked
from weightsmith.support.boxes import boxes

SHORTEST_BYTES = 64 << 10
"""Shorter runs are quicker to read together and gather in memory."""

Range = tuple[Source | Constant, int, int]
"""Where elements come from, the flat index of the first, and how many."""


def is_ranges(node: Node) -> bool:
    if isinstance(node, Source | Constant):
        return True
    if isinstance(node, Slice | Concat):
        run_bytes = ENCODINGS[node.dtype].size_of(node.shape[node.axis :]) // len(node.children)
        if run_bytes < SHORTEST_BYTES and math.prod(node.shape[: node.axis]) > 1:
            return False
    return isinstance(node, Slice | Concat | Unstacked | Stack) and all(map(is_ranges, node.children))


def ranges(node: Node, first: int, count: int) -> Iterator[Range]:
    """`count` elements from the flat index `first`, in order, of a node for which `is_ranges` holds."""
    match node:
        case Source() | Constant():
            yield node, first, count
        case Unstacked():
            yield from ranges(node.child, node.index * math.prod(node.shape) + first, count)
        case Stack():
            for index, low, length in _by_row(math.prod(node.shape[1:]), first, count):
                yield from ranges(node.entries[index], low, length)
        case Slice():
            inner = math.prod(node.shape[node.axis + 1 :])
            for row, low, length in _by_row(node.shape[node.axis] * inner, first, count):
                yield from ranges(node.child, (row * node.child.shape[node.axis] + node.low) * inner + low, length)
        case Concat():
            yield from _joined(node, first, count)
        case _:
            raise TypeError(f"{type(node).__name__} does more than move elements")


def _joined(node: Concat, first: int, count: int) -> Iterator[Range]:
    inner = math.prod(node.shape[node.axis + 1 :])
    for row, low, length in _by_row(node.shape[node.axis] * inner, first, count):
        end = low + length
        while low < end:
            index = bisect_right(node.edges, low // inner) - 1
            left, right = node.edges[index] * inner, node.edges[index + 1] * inner
            yield from ranges(node.parts[index], row * (right - left) + low - left, min(end, right) - low)
            low = right


def _by_row(width: int, first: int, count: int) -> Iterator[tuple[int, int, int]]:
    """A flat range over rows of `width`, as (row, first column, columns)."""
    for (top, low), (rows, length) in boxes((-(-(first + count) // width), width), first, count):
        yield from ((row, low, length) for row in range(top, top + rows))
