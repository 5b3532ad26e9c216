"""Other arrangements of a node's elements."""

from collections.abc import Sequence

from weightsmith.checkpoint.tensors import Shape
from weightsmith.plan.nodes import Concat, Node, Stack, Unstacked, join
from weightsmith.plan.ops import cast
from weightsmith.plan.rearrange import Pattern, Rearranged


def arranged(node: Node, text: str, **sizes: int) -> Node:
    pattern = Pattern.parse(text)
    return Rearranged(node, pattern, pattern.solve(node.shape, sizes))


def swapped(node: Node, one: int = 0, other: int = 1) -> Node:
    axes = _axes(node.shape)
    after = list(axes)
    after[one], after[other] = axes[other], axes[one]
    return arranged(node, f"{' '.join(axes)} -> {' '.join(after)}")


def as_matrix(node: Node) -> Node:
    """A convolution's kernel, with one row for each output."""
    first, *rest = _axes(node.shape)
    return node if len(rest) == 1 else arranged(node, f"{first} {' '.join(rest)} -> {first} ({' '.join(rest)})")


def from_matrix(node: Node, shape: Shape) -> Node:
    first, *rest = axes = _axes(shape)
    text = f"{first} ({' '.join(rest)}) -> {first} {' '.join(rest)}"
    return node if len(rest) == 1 else arranged(node, text, **dict(zip(axes, shape, strict=True)))


def entry(node: Node, index: int) -> Node:
    """One expert, taken from where it was stacked if it was, so that its origin names no other."""
    if isinstance(node, Stack):
        return node.entries[index]
    if isinstance(node, Concat) and node.axis:
        return Concat([entry(part, index) for part in node.parts], node.axis - 1)
    return Unstacked(node, index)


def joined(parts: Sequence[Node], axis: int) -> Node:
    return join(alike(parts), axis)


def alike(nodes: Sequence[Node]) -> Sequence[Node]:
    return nodes if len({node.dtype for node in nodes}) == 1 else [cast(node, "F32") for node in nodes]


def _axes(shape: Shape) -> list[str]:
    return [chr(ord("a") + axis) for axis in range(len(shape))]
