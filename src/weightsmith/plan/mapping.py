"""A rule with every name and size filled in, and how it runs in each direction."""

from collections.abc import Callable, Sequence

from msgspec import Struct

from weightsmith.checkpoint.tensors import Shape
from weightsmith.plan.nodes import Constant, Counting, Listed, Node, Stack, Unstacked, cut, join, moved
from weightsmith.plan.ops import Op
from weightsmith.plan.placement import Placement
from weightsmith.plan.sharding import Shard

Promised = Callable[[Node, Node, str], None]
"""Told of two nodes that must be equal, and what that means."""


class Part(Struct, frozen=True):
    """One source or target of a mapping: one tensor, or one for each index of a stack."""

    names: tuple[str, ...]
    shape: Shape
    ops: tuple[Op, ...] = ()
    size: int = 0
    """A target's size on the split axis."""
    stage: int | None = None
    """The one pipeline stage that holds a target; None for all."""


class Mapping(Struct, frozen=True):
    """Source ops, stack, concat, ops, split, target ops, unstack, shard. With no split, targets are copies."""

    where: str
    sources: tuple[Part, ...]
    targets: tuple[Part, ...]
    stacked: bool = False
    concat: int = 0
    ops: tuple[Op, ...] = ()
    split: int | None = None
    unstacked: bool = False
    shard: Shard | None = None
    experts: int | None = None
    """The targets' axis that counts experts."""
    optional: bool = False
    stored: str | None = None
    """The source's dtype, where it is not the model's."""
    init: tuple[float, float] | None = None
    """Mean and deviation for `synth`."""
    quantized: tuple[str, ...] = ()
    """For codes and scales, the dtypes that they may have. `--dtype` leaves them alone."""
    agree: str = ""
    """If set, the sources must be equal, for this reason."""
    affine: bool | int = False
    """Whether `--quantize` encodes the targets in the affine form; a number fixes their bits."""

    def placement(self, target: Part) -> Placement:
        return Placement(self.shard, target.stage, self.experts)

    def all_ops(self) -> list[Op]:
        return [*self.ops, *(op for part in (*self.sources, *self.targets) for op in part.ops)]

    def pins(self, target: Part) -> bool:
        """Whether the recipe fixes this target's dtype."""
        ops = [op for part in self.sources for op in part.ops] + [*self.ops, *target.ops]
        pins = [op.pins for op in ops if op.pins is not None]
        return bool(pins) and pins[-1]

    def prepare(self, sources: Sequence[Sequence[Node]]) -> list[Node]:
        """The parts that get joined."""
        parts = []
        for part, nodes in zip(self.sources, sources, strict=True):
            entries = [_apply(part.ops, node) for node in nodes] if part.ops else nodes
            parts.append(Stack(entries) if self.stacked else entries[0])
        return parts

    def forward(self, parts: Sequence[Node]) -> list[list[Node]]:
        """Each target's tensors, before sharding."""
        whole = _apply(self.ops, self._join(parts))
        targets: list[list[Node]] = []
        for part, piece in zip(self.targets, self._cut(whole), strict=True):
            node = _apply(part.ops, piece)
            if self.unstacked and node.shape[:1] != (len(part.names),):
                raise ValueError(f"cannot unstack {list(node.shape)} into {len(part.names)} tensors")
            targets.append([Unstacked(node, i) for i in range(len(part.names))] if self.unstacked else [node])
        return targets

    def outline(self) -> list[Node]:
        """Stand-ins for `prepare`'s result, to work out shapes with."""
        shapes = [(part, _apply(part.ops, _blank(part.shape)).shape) for part in self.sources]
        return [_blank((len(part.names), *shape) if self.stacked else shape) for part, shape in shapes]

    def backward(self, targets: Sequence[Sequence[Node]], promised: Promised) -> list[list[Node]]:
        """Each source's tensors, from the targets with their ranks merged."""
        parts = self.outline()
        joined = self._join(parts)
        pieces = [
            _undo(part.ops, Stack(nodes) if self.unstacked else nodes[0], piece.shape, promised)
            for part, nodes, piece in zip(self.targets, targets, self._cut(_apply(self.ops, joined)), strict=True)
        ]
        if self.split is None:
            for copy in pieces[1:]:
                promised(copy, pieces[0], "its copies must agree")
        whole = _undo(self.ops, pieces[0] if self.split is None else join(pieces, self.split), joined.shape, promised)
        cuts = [whole] if len(parts) == 1 else cut(whole, self.concat, [p.shape[self.concat] for p in parts])
        return [
            [
                _undo(part.ops, Unstacked(stack, index) if self.stacked else stack, part.shape, promised)
                for index in range(len(part.names))
            ]
            for part, stack in zip(self.sources, cuts, strict=True)
        ]

    def _join(self, parts: Sequence[Node]) -> Node:
        axis = self.concat
        if len(parts) > 1 and (
            any(len(part.shape) <= axis for part in parts) or len({moved(p.shape, axis, 0) for p in parts}) > 1
        ):
            raise ValueError(f"cannot join {', '.join(str(list(part.shape)) for part in parts)} on axis {axis}")
        return join(parts, axis)

    def _cut(self, whole: Node) -> list[Node]:
        if self.split is None:
            return [whole] * len(self.targets)
        return cut(whole, self.split, [part.size for part in self.targets])


class Filled(Struct, frozen=True):
    """A target that holds one constant, counts on from it by `step`, or holds `numbers`."""

    where: str
    name: str
    value: float
    shape: Shape
    dtype: str
    placement: Placement
    step: int = 0
    numbers: tuple[float, ...] = ()

    def node(self, shape: Shape, dtype: str) -> Node:
        if self.numbers:
            return Listed(self.numbers, dtype)
        return Counting(self.value, self.step, shape, dtype) if self.step else Constant(self.value, shape, dtype)


def _blank(shape: Shape) -> Node:
    return Constant(0, shape, "F32")


def _apply(ops: Sequence[Op], node: Node) -> Node:
    for op in ops:
        node = op.apply(node)
    return node


def _undo(ops: Sequence[Op], node: Node, shape: Shape, promised: Promised) -> Node:
    """`shape` is that of the tensor before `ops`."""
    if not ops:
        return node
    shapes = [shape]
    for op in ops[:-1]:
        shapes.append(op.apply(_blank(shapes[-1])).shape)
    for op, before in zip(reversed(ops), reversed(shapes), strict=True):
        result, node = node, op.invert(node, before)
        if op.promise and result.shape != before:
            promised(result, op.apply(node), op.promise)
    return node
