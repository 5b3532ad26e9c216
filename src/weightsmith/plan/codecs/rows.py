"""Operations that move whole rows of a weight or transpose it, restated for a grid with one element for each block."""

from collections.abc import Sequence

from msgspec import Struct

from weightsmith.checkpoint.tensors import Shape
from weightsmith.plan.codecs.following import WAY_OUT
from weightsmith.plan.nodes import Counting, Node, join, take
from weightsmith.plan.ops import Op, Rearrange, Reorder
from weightsmith.plan.rearrange import Pattern, Rearranged
from weightsmith.support.deferred import np


def moves_rows(op: Op) -> bool:
    """Whether it only reorders or repeats the rows of a matrix."""
    if isinstance(op, Rearrange):
        left, right = op.pattern.left, op.pattern.right
        return len(left) == len(right) == 2 and left[1] == right[1] and len(left[1]) == 1
    return isinstance(op, Reorder) and op.axis == 0


def transposes(op: Op) -> bool:
    """Whether it only swaps the last two axes."""
    if type(op) is not Rearrange:
        return False
    left, right = op.pattern.left, op.pattern.right
    return all(len(group) == 1 for group in left) and len(left) > 1 and right == (*left[:-2], left[-1], left[-2])


def on_blocks(ops: Sequence[Op], rows: int, height: int) -> tuple[Op, ...]:
    """`ops` for a weight of `rows` in blocks of `height`. Raises ValueError where a block would need two scales."""
    if any(map(transposes, ops)):
        return tuple(Rearrange(op.pattern, {}) for op in ops if isinstance(op, Rearrange))
    ops = tuple(map(_for_any_width, ops))
    if height == 1 or not ops:
        return ops
    numbers: Node = Rearranged(Counting(0, 1, (rows,), "I64"), Pattern.parse("rows -> rows 1"), {"rows": rows})
    for op in ops:
        numbers = op.apply(numbers)
    origins = numbers.values((0, 0), numbers.shape)[:, 0]
    blocks = origins[::height] // height
    if (origins // height != blocks.repeat(height)[: len(origins)]).any():
        run = 1 + int(np.argmax(np.diff(origins) != 1))
        raise ValueError(f"its rows move in runs of {run}, which are not whole blocks of {height}. {WAY_OUT}")
    return (_PickRows(tuple(blocks.tolist())),)


def _for_any_width(op: Op) -> Op:
    if not isinstance(op, Rearrange):
        return op
    return type(op)(op.pattern, {name: size for name, size in op.sizes.items() if name not in op.pattern.left[1]})


class _PickRows(Op, Struct, frozen=True):
    """Row k of the result is row `origins[k]`. Every row is picked at least once."""

    origins: tuple[int, ...]
    promise = "its repeated copies must agree"

    def apply(self, node: Node) -> Node:
        return join([take(node, 0, origin, 1) for origin in self.origins], 0)

    def invert(self, node: Node, shape: Shape) -> Node:
        return _PickRows(tuple(map(self.origins.index, range(shape[0])))).apply(node)
