"""Which ranks hold a tensor, and what part of it each holds. Cutting and joining are each other's inverse."""

from collections.abc import Sequence

from msgspec import Struct

from weightsmith.checkpoint.ranks import Parallelism, Rank
from weightsmith.checkpoint.tensors import Shape
from weightsmith.plan.nodes import Node, join, moved, take
from weightsmith.plan.sharding import Promise, Shard, replica


class Placement(Struct, frozen=True, gc=False):
    """With no field set, a tensor is whole on every rank."""

    shard: Shard | None = None
    stage: int | None = None
    experts: int | None = None
    """The axis that counts experts. Under expert parallelism it is dealt out, in place of `shard`."""

    def holders(self, split: Parallelism) -> list[Rank]:
        stages = range(split.pp) if self.stage is None else (self.stage,)
        return [Rank(tensor, stage) for stage in stages for tensor in range(split.tp)]

    def cut(self, node: Node, rank: Rank, split: Parallelism) -> Node:
        if split.ep and self.experts is not None:
            count, slots = node.shape[self.experts], _slots(node.shape[self.experts], rank, split)
            # Spare slots start over from the first expert.
            laps = range(slots.start // count * count, slots.stop, count)
            runs = [(max(slots.start, lap) - lap, min(slots.stop, lap + count) - lap) for lap in laps]
            return join([take(node, self.experts, low, high - low) for low, high in runs], self.experts)
        return self.shard.cut(node, rank.tensor, split.tp) if self.shard and split.tp > 1 else node

    def local_shape(self, shape: Shape, rank: Rank, split: Parallelism) -> Shape:
        if split.ep and self.experts is not None:
            return moved(shape, self.experts, len(_slots(shape[self.experts], rank, split)))
        return self.shard.local_shape(shape, split.tp) if self.shard else shape

    def joined(self, nodes: Sequence[Node], split: Parallelism) -> tuple[Node, list[Promise]]:
        """The whole tensor from its holders' pieces, and the copies that must agree."""
        whole, replicas = self._joined_in_stage(nodes[: split.tp], split)
        for place, rank in list(enumerate(self.holders(split)))[split.tp :]:
            replicas.append(replica(split.place(rank), nodes[place], nodes[rank.tensor]))
        return whole, replicas

    def _joined_in_stage(self, nodes: Sequence[Node], split: Parallelism) -> tuple[Node, list[Promise]]:
        if split.ep and (axis := self.experts) is not None:
            slots = join(nodes, axis)
            count = slots.shape[axis] - split.redundant_experts
            laps = [(lap, min(count, slots.shape[axis] - lap)) for lap in range(count, slots.shape[axis], count)]
            equal = "its spare experts must equal the others"
            spares = [(equal, take(slots, axis, lap, n), take(slots, axis, 0, n)) for lap, n in laps]
            return take(slots, axis, 0, count), spares
        if self.shard and len(nodes) > 1:
            return self.shard.merge(nodes)
        return nodes[0], [replica(f" on rank {rank}", nodes[rank], nodes[0]) for rank in range(1, len(nodes))]


WHOLE = Placement()


def _slots(experts: int, rank: Rank, split: Parallelism) -> range:
    """Neighbouring slots share a rank, and the first ranks take one more where they do not divide."""
    each, spare = divmod(experts + split.redundant_experts, split.tp)
    first = rank.tensor * each + min(rank.tensor, spare)
    return range(first, first + each + (rank.tensor < spare))
