"""Tensor parallelism: cutting a tensor over ranks, part by part, and joining the ranks again."""

from collections.abc import Sequence

from msgspec import Struct

from weightsmith.checkpoint.tensors import Shape
from weightsmith.plan.nodes import Constant, Node, join, moved, take

Promise = tuple[str, Node, Node]
"""What must hold, in words; a node; and what it must equal."""


def replica(place: str, copy: Node, original: Node) -> Promise:
    return f"its replica{place} must equal the others", copy, original


class ShardPart(Struct, frozen=True):
    size: int
    units: int
    """The part is cut only between this many equal pieces, such as heads."""
    replicate: bool = False
    """With more ranks than units, neighbouring ranks hold the same unit."""

    def accepts(self, ranks: int) -> bool:
        return self.units % ranks == 0 or (self.replicate and ranks % self.units == 0)

    def pieces(self, ranks: int) -> int:
        return min(ranks, self.units)


class Shard(Struct, frozen=True):
    axis: int
    parts: tuple[ShardPart, ...]

    def local_shape(self, shape: Shape, ranks: int) -> Shape:
        return moved(shape, self.axis, sum(part.size // part.pieces(ranks) for part in self.parts))

    def cut(self, node: Node, rank: int, ranks: int) -> Node:
        slices, low = [], 0
        for part in self.parts:
            pieces = part.pieces(ranks)
            size = part.size // pieces
            slices.append(take(node, self.axis, low + rank * pieces // ranks * size, size))
            low += part.size
        return join(slices, self.axis)

    def merge(self, nodes: Sequence[Node]) -> tuple[Node, list[Promise]]:
        """The whole tensor, and what must hold for nothing to be lost."""
        ranks = len(nodes)
        slices, replicas, low = [], [], 0
        for part in self.parts:
            pieces = part.pieces(ranks)
            size = part.size // pieces
            for rank, node in enumerate(nodes):
                piece = take(node, self.axis, low, size)
                if rank % (ranks // pieces) == 0:
                    slices.append(piece)
                else:
                    replicas.append(replica(f" on rank {rank}", piece, slices[-1]))
            low += size
        return join(slices, self.axis), replicas


class FirstRank(Shard, frozen=True):
    """Whole on rank 0 and zero on the others: a bias that each rank adds before their results are summed."""

    axis: int = 0
    parts: tuple[ShardPart, ...] = ()

    def local_shape(self, shape: Shape, ranks: int) -> Shape:
        return shape

    def cut(self, node: Node, rank: int, ranks: int) -> Node:
        return Constant(0, node.shape, node.dtype) if rank else node

    def merge(self, nodes: Sequence[Node]) -> tuple[Node, list[Promise]]:
        zeros = Constant(0, nodes[0].shape, nodes[0].dtype)
        return nodes[0], [(f"it must be zero on rank {rank}", nodes[rank], zeros) for rank in range(1, len(nodes))]
