"""Lazy steps from stored words to codes, and from codes to values."""

import math
from collections.abc import Iterable

from weightsmith.checkpoint.dtypes import ITEMSIZE
from weightsmith.checkpoint.tensors import Array, Shape
from weightsmith.plan.nodes import Derived, Listed, Node
from weightsmith.plan.rearrange import Pattern, Rearranged
from weightsmith.support.deferred import np


class Fields(Derived):
    """Each row of the child is a little-endian stream of `count` codes, which may straddle bytes and words."""

    __slots__ = ("bits", "high_first")

    def __init__(self, child: Node, bits: int, count: int, high_first: bool = False) -> None:
        self.child, self.bits, self.high_first, self.label = child, bits, high_first, "unpack"
        self.shape, self.dtype = (*child.shape[:-1], count), "U8"

    def read(self, start: Shape, out: Array) -> None:
        word_bits, rows, count = 8 * ITEMSIZE[self.child.dtype], out.shape[:-1], out.shape[-1]
        period = math.lcm(self.bits, word_bits)  # After so many bits, a code starts a word again.
        periods_before, skip = divmod(start[-1], period // self.bits)
        first, size = periods_before * period // word_bits, -((skip + count) * self.bits // -period) * period
        words = self.child.raw((*start[:-1], first), (*rows, min(size // word_bits, self.child.shape[-1] - first)))
        stream = words.view(np.uint8)
        if lacking := size // 8 - stream.shape[-1]:
            stream = np.concatenate([stream, np.zeros((*rows, lacking), np.uint8)], -1)
        out[...] = self._split(stream).reshape(*rows, -1)[..., skip : skip + count]

    def _split(self, stream: Array) -> Array:
        period = math.lcm(self.bits, 8)
        runs = stream.reshape(-1, period // 8)
        codes = np.empty((len(runs), period // self.bits), np.uint8)
        for index, column in enumerate(codes.T[::-1] if self.high_first else codes.T):
            byte, shift = divmod(index * self.bits, 8)
            field = runs[:, byte] >> shift
            if shift + self.bits > 8:
                field |= runs[:, byte + 1] << (8 - shift)
            np.bitwise_and(field, (1 << self.bits) - 1, out=column)
        return codes


class Lookup(Derived):
    """The element of `levels` that each byte of the child selects."""

    __slots__ = ("levels",)

    def __init__(self, child: Node, levels: Node) -> None:
        self.child, self.levels, self.label = child, levels, "decode"
        self.shape, self.dtype = child.shape, "F32"

    def read(self, start: Shape, out: Array) -> None:
        levels = self.levels.values((0,), self.levels.shape).astype(np.float32)
        out[...] = levels.view(np.uint32).take(self.child.raw(start, out.shape))


def table(levels: Iterable[float]) -> Node:
    return Listed(tuple(levels), "F32")


def transposed(node: Node) -> Node:
    """The last two axes swapped."""
    axes = "eab"[-len(node.shape) :]
    pattern = Pattern.parse("e a b -> e b a" if len(axes) == 3 else "a b -> b a")
    return Rearranged(node, pattern, dict(zip(axes, node.shape, strict=True)))


def reshaped(node: Node, shape: Shape) -> Node:
    if node.shape == shape:
        return node
    if len(node.shape) != 1:
        old = {f"a{axis}": size for axis, size in enumerate(node.shape)}
        node = Rearranged(node, Pattern(tuple((name,) for name in old), (tuple(old),)), old)
    new = {f"a{axis}": size for axis, size in enumerate(shape)}
    return Rearranged(node, Pattern((tuple(new),), tuple((name,) for name in new)), new)
