"""Multiplies decoded values by their scales, lazily and in float32."""

from collections.abc import Mapping, Sequence

from weightsmith.checkpoint.dtypes import LONG_NAME
from weightsmith.checkpoint.tensors import Array, Shape
from weightsmith.plan.codecs.following import sibling
from weightsmith.plan.nodes import Derived, Node
from weightsmith.plan.rearrange import Pattern, Rearranged
from weightsmith.support.deferred import np


class Scaled(Derived):
    """Each `block` of the child multiplied, or divided, by its element of `scales`."""

    __slots__ = ("block", "function", "scales")

    def __init__(self, child: Node, scales: Node, block: Shape, function: "np.ufunc") -> None:
        self.child, self.scales, self.block, self.function = child, scales, block, function
        self.shape, self.dtype = child.shape, "F32"
        self.label = f"{function.__name__} by {scales.origin()[0]}"

    def read(self, start: Shape, out: Array) -> None:
        places = [
            np.arange(low, low + size) // step for low, size, step in zip(start, out.shape, self.block, strict=True)
        ]
        corner = tuple(int(place[0]) for place in places)
        grid = self.scales.values(corner, tuple(int(place[-1] - place[0]) + 1 for place in places)).astype(np.float32)
        for axis, place in reversed(list(enumerate(places))):
            if grid.shape[axis] not in (1, len(place)):
                grid = grid.take(place - place[0], axis)
        with np.errstate(all="ignore"):
            self.function(self.child.values(start, out.shape), grid, out=out.view(np.float32))


def part_of(name: str, suffix: str, tensors: Mapping[str, Node], dtypes: Sequence[str]) -> Node:
    node = tensors.get(sibling(name, suffix))
    if node is None:
        raise ValueError(f"its {suffix} is missing")
    if node.dtype not in dtypes:
        raise ValueError(f"expected {suffix} in {LONG_NAME[dtypes[0]]}, found {LONG_NAME[node.dtype]}")
    return node


def codes_of(name: str, suffix: str, tensors: Mapping[str, Node], dtype: str) -> Node:
    node = part_of(name, suffix, tensors, (dtype,))
    if len(node.shape) not in (2, 3) or 0 in node.shape:
        raise ValueError(f"expected a matrix or a stack of them, found {list(node.shape)}")
    return node


def by_blocks(values: Node, scales: Node, block: tuple[int, int]) -> Node:
    steps = (1,) * (len(values.shape) - 2) + block
    grid = tuple(-(-size // step) for size, step in zip(values.shape, steps, strict=True))
    if scales.shape != grid:
        raise ValueError(f"expected scales of {list(grid)} for blocks of {list(block)}, found {list(scales.shape)}")
    return Scaled(values, scales, steps, np.multiply)


def by_module(values: Node, scale: Node, function: "np.ufunc") -> Node:
    """One number for the module, or one for each packed expert."""
    experts = values.shape[:-2]
    if scale.shape not in ((), (1,), experts):
        raise ValueError(f"expected one scale{' or one per expert' if experts else ''}, found {list(scale.shape)}")
    each = ("e",) if scale.shape not in ((), (1,)) else ()
    pattern = Pattern((each,) * len(scale.shape), (each,) + ((),) * (len(values.shape) - 1))
    grid = Rearranged(scale, pattern, {"e": values.shape[0]})
    return Scaled(values, grid, (1, *values.shape[1:]) if each else values.shape, function)
