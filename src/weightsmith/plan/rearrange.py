"""einops patterns on lazy tensors. einops itself needs the whole array, while a plan reads one box at a time."""

import itertools
import math
import re
from collections.abc import Iterator, Mapping
from typing import Any

from msgspec import Struct

from weightsmith.checkpoint.tensors import Array, Shape
from weightsmith.plan.nodes import WINDOW_BYTES, Derived, Node, along
from weightsmith.recipe.limits import MAX_AXES
from weightsmith.support.boxes import boxes
from weightsmith.support.deferred import np

Groups = tuple[tuple[str, ...], ...]
"""For each axis of a tensor, the named axes that it is the product of."""
Spans = dict[str, tuple[int, int]]
"""A box over named axes: (first index, length)."""

_CACHE_LINE, _CACHED_BYTES, _CLASHING_BYTES = 64, 32 << 10, 512
_FEW_COLUMNS = 8
_SIDE = re.compile(r"(\s*(\([\w\s]*\)|\w+\b))*\s*")


class Pattern(Struct, frozen=True):
    left: Groups
    right: Groups

    @classmethod
    def parse(cls, text: str) -> "Pattern":
        sides = text.split("->")
        if len(sides) != 2 or len(text) > 500 or not all(_SIDE.fullmatch(side) for side in sides):
            raise ValueError("expected a pattern such as `(heads two p) h -> (two heads p) h`")
        left, right = (
            tuple(
                tuple(name for name in re.findall(r"\w+", group) if name != "1")
                for group in re.findall(r"\([^)]*\)|\w+", side)
            )
            for side in sides
        )
        for side in (left, right):
            names = flat(side)
            if len(set(names)) != len(names) or not all(name.isidentifier() for name in names):
                raise ValueError("each axis needs a name of its own; give a number a name in `sizes`")
            if max(len(names), len(side)) > MAX_AXES:
                raise ValueError(f"more than the limit of {MAX_AXES} axes")
        return cls(left, right)

    def __str__(self) -> str:
        return " -> ".join(
            " ".join(group[0] if len(group) == 1 else f"({' '.join(group)})" for group in side)
            for side in (self.left, self.right)
        )

    def solve(self, shape: Shape, given: Mapping[str, int]) -> dict[str, int]:
        """Every named axis's size, from the input's shape and the sizes given."""
        if len(shape) != len(self.left):
            raise ValueError(f"it takes {len(self.left)} axes, but the tensor is {list(shape)}")
        sizes = dict(given)
        for group, size in zip(self.left, shape, strict=True):
            unknown = [name for name in group if name not in sizes]
            known = math.prod(sizes.get(name, 1) for name in group)
            if len(unknown) == 1 and size % known == 0:
                sizes[unknown[0]] = size // known
            elif len(unknown) < 2 and known != size:
                raise ValueError(f"({' '.join(group)}) does not make {size} in {list(shape)}, given {dict(given)}")
        if unsized := [name for name in flat(self.left + self.right) if name not in sizes]:
            raise ValueError(f"give the size of {', '.join(dict.fromkeys(unsized))} in `sizes`")
        return sizes


def flat(groups: Groups) -> list[str]:
    return [name for group in groups for name in group]


class Rearranged(Derived):
    """An axis only on the right repeats the child; of one only on the left, index 0 is taken."""

    __slots__ = ("pattern", "sizes")

    def __init__(self, child: Node, pattern: Pattern, sizes: Mapping[str, int]) -> None:
        self.child, self.pattern, self.sizes, self.dtype = child, pattern, sizes, child.dtype
        self.shape = tuple(math.prod(sizes[name] for name in group) for group in pattern.right)
        self.label = f"rearrange {pattern}"

    @property
    def transposes(self) -> bool:
        return self._turns or self.child.transposes

    @property
    def _turns(self) -> bool:
        left, right = flat(self.pattern.left), flat(self.pattern.right)
        return [name for name in right if name in left][-1:] != left[-1:]

    def read(self, start: Shape, out: Array) -> None:
        right = self.pattern.right
        cuts = [list(self._cut(group, low, size)) for group, low, size in zip(right, start, out.shape, strict=True)]
        for pieces in itertools.product(*cuts):
            view, spans = out, dict.fromkeys(flat(self.pattern.left), (0, 1))
            for axis, (low, size, box) in enumerate(pieces):
                view = along(view, axis, low - start[axis], low - start[axis] + size)
                spans.update(box)
            # Only splits axes, so it stays a view of `out`.
            self._fill(spans, view.reshape([spans[name][1] for name in flat(right)]))

    def _cut(self, group: tuple[str, ...], low: int, size: int) -> Iterator[tuple[int, int, Spans]]:
        """A range on a grouped axis as the few exact boxes over its named axes that tile it."""
        for start, extent in boxes([self.sizes[name] for name in group], low, size):
            yield low, math.prod(extent), dict(zip(group, zip(start, extent, strict=True), strict=True))
            low += math.prod(extent)

    def _fill(self, spans: Spans, out: Array) -> None:
        """`out` has one axis for each named axis on the right."""
        left, right = flat(self.pattern.left), flat(self.pattern.right)
        # The smallest box of the child that holds the spans: whole inner axes behind the first that varies.
        cover: Spans = {}
        start, extent, wasteful = [], [], None
        for group in self.pattern.left:
            low, size, varying = 0, 1, None
            for name in group:
                cover[name] = (0, self.sizes[name]) if varying else spans[name]
                if cover[name] != spans[name]:
                    wasteful = varying
                if not varying and spans[name][1] > 1:
                    varying = name
                low, size = low * self.sizes[name] + cover[name][0], size * cover[name][1]
            start.append(low)
            extent.append(size)
        if wasteful and math.prod(extent) * out.itemsize > WINDOW_BYTES:
            first, count = spans[wasteful]
            for low, high in ((0, count // 2), (count // 2, count)):
                half = along(out, right.index(wasteful), low, high)
                self._fill({**spans, wasteful: (first + low, high - low)}, half)
            return
        block = _room_to_turn(extent, out.dtype) if self._turns else np.empty(extent, out.dtype)
        self.child.read(tuple(start), block)
        block = block.reshape([cover[name][1] for name in left])
        for axis, name in enumerate(left):
            low = spans[name][0] - cover[name][0]
            block = along(block, axis, low, low + spans[name][1])
        order = [left.index(name) for name in dict.fromkeys(right + left) if name in left]
        lengths = [spans[name][1] if name in left else 1 for name in right]
        _copy(np.transpose(block, order).reshape(lengths), out)


def _room_to_turn(extent: list[int], dtype: Any) -> Array:
    """Rows that lie a multiple of a power of two apart compete for a few places in the cache, so those get a gap."""
    if len(extent) < 2 or extent[-1] * dtype.itemsize % _CLASHING_BYTES:
        return np.empty(extent, dtype)
    return np.empty([*extent[:-1], extent[-1] + _CACHE_LINE // dtype.itemsize], dtype)[..., : extent[-1]]


def _copy(values: Array, out: Array) -> None:
    """numpy walks the rows of `out`. Where that jumps about in `values`, a few columns at a time stay in cache."""
    if out.nbytes <= _CACHED_BYTES or values.shape != out.shape or values.strides[-1] == values.itemsize:
        out[...] = values
        return
    columns = out.shape[-1]
    # Each row costs numpy as much as several elements, so very short ones go column by column.
    step = 1 if columns <= _FEW_COLUMNS else max(_CACHED_BYTES // _CACHE_LINE, _CACHED_BYTES * columns // out.nbytes)
    for low in range(0, columns, step):
        out[..., low : low + step] = values[..., low : low + step]
