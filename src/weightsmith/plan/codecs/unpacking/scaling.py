"""Applies scales, zero points and biases to decoded values, lazily and in float32."""

import math

from weightsmith.checkpoint.packing.scheme import Scheme
from weightsmith.checkpoint.tensors import Array, Shape
from weightsmith.plan.codecs.unpacking.codes import reshaped
from weightsmith.plan.nodes import Derived, Node
from weightsmith.plan.ops import BadValueError
from weightsmith.support.deferred import np

_VERBS = {"multiply": "multiply by", "divide": "divide by", "subtract": "subtract", "add": "add"}


class Blockwise(Derived):
    """`operation` between each `block` of the child and its element of `grid`.

    `groups`, if given, says which column of the grid each column of the child takes.
    """

    __slots__ = ("block", "grid", "groups", "operation")

    def __init__(self, child: Node, operation: str, grid: Node, block: Shape, groups: Node | None = None) -> None:
        self.child, self.operation, self.grid, self.block, self.groups = child, operation, grid, block, groups
        self.shape, self.dtype = child.shape, "F32"
        self.label = f"{_VERBS[operation]} {grid.origin()[0].partition(', ')[0]}"

    def read(self, start: Shape, out: Array) -> None:
        runs = [_runs(*axis) for axis in zip(start, out.shape, self.block, strict=True)]
        corner = tuple(low // step for low, step in zip(start, self.block, strict=True))
        extent = tuple(map(len, runs))
        if self.groups:
            grid = self.grid.values((*corner[:-1], 0), (*extent[:-1], self.grid.shape[-1])).astype(np.float32)
            grid = grid.take(self._stated_groups(self.groups, start[-1], out.shape[-1]), -1)
        else:
            grid = self.grid.values(corner, extent).astype(np.float32)
        for axis in reversed(range(grid.ndim)):
            if grid.shape[axis] not in (1, out.shape[axis]):
                grid = grid.repeat(runs[axis], axis)
        with np.errstate(all="ignore"):
            getattr(np, self.operation)(self.child.values(start, out.shape), grid, out=out.view(np.float32))

    def _stated_groups(self, groups: Node, first: int, count: int) -> Array:
        stated, known = groups.values((first,), (count,)), self.grid.shape[-1]
        if len(wrong := stated[(stated < 0) | (stated >= known)]):
            raise BadValueError(
                f"{groups.origin()[0]} names group {wrong[0]}, expected 0 to {known - 1}. It is damaged: "
                "download or quantise the model again."
            )
        return stated


def _runs(low: int, size: int, step: int) -> Array:
    """How many elements of a range lie in each block that it touches."""
    return np.diff(np.arange(low - low % step, low + size + step, step).clip(low, low + size))


def by_scheme(values: Node, operation: str, grid: Node, scheme: Scheme, groups: Node | None = None) -> Node:
    """`grid` has an element for each of the scheme's blocks, but may lack axes of size 1."""
    *experts, rows, columns = values.shape
    if not scheme.height:
        return by_module(values, operation, grid)
    block = (*(1 for _ in experts), scheme.height, scheme.group or columns)
    shape = (*experts, -(rows // -block[-2]), -(columns // -block[-1]))
    return Blockwise(values, operation, reshaped(grid, shape), block, groups)


def by_module(values: Node, operation: str, numbers: Node) -> Node:
    """One number for the module, or one for each packed expert."""
    count = math.prod(numbers.shape)
    grid = reshaped(numbers, (count, *(1 for _ in values.shape[1:])))
    return Blockwise(values, operation, grid, (values.shape[0] // count, *values.shape[1:]))
