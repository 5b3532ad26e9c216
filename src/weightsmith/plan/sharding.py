"""Tensor parallelism: cutting a tensor over ranks, part by part, and joining the ranks again."""

from collections.abc import Sequence

from msgspec import Struct

from weightsmith.plan.nodes import Node, join, take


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

    def cut(self, node: Node, rank: int, ranks: int) -> Node:
        slices, low = [], 0
        for part in self.parts:
            pieces = part.pieces(ranks)
            size = part.size // pieces
            slices.append(take(node, self.axis, low + rank * pieces // ranks * size, size))
            low += part.size
        return join(slices, self.axis)

    def merge(self, nodes: Sequence[Node]) -> tuple[Node, list[tuple[int, Node, Node]]]:
        """The whole tensor, and the (rank, replica, original) pairs that must be equal."""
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
                    replicas.append((rank, piece, slices[-1]))
            low += size
        return join(slices, self.axis), replicas
