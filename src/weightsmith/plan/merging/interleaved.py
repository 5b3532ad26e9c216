"""One expert's part of a `lora_B` in which the experts' columns alternate."""

import threading
from functools import lru_cache

from weightsmith.checkpoint.tensors import Array, Shape
from weightsmith.plan.nodes import WINDOW_BYTES, Derived, Node, bits
from weightsmith.support.deferred import np

_GROUP_BYTES = 4 << 20
_GROUPS_KEPT = 4  # A layer's parameters are read in turn, expert by expert.
_own = threading.local()


class ExpertColumns(Derived):
    """`child[:, expert::experts]`. That takes a pass over the whole child, so one pass serves a group of experts."""

    __slots__ = ("expert", "experts")

    def __init__(self, child: Node, expert: int, experts: int) -> None:
        self.child, self.expert, self.experts = child, expert, experts
        self.shape, self.dtype = (child.shape[0], child.shape[1] // experts), child.dtype
        self.label = f"take [:, {expert}::{experts}]"

    def read(self, start: Shape, out: Array) -> None:
        if not hasattr(_own, "gather"):
            _own.gather = lru_cache(_GROUPS_KEPT)(_gather)
        size = max(_GROUP_BYTES // self.nbytes, 1)
        within = self.expert % size
        group = _own.gather(self.child, self.experts, self.expert - within, size)
        out[...] = group[within, start[0] : start[0] + out.shape[0], start[1] : start[1] + out.shape[1]]


def _gather(node: Node, experts: int, first: int, most: int) -> Array:
    """[experts of the group, rows, rank]."""
    rows, columns = node.shape
    group = np.empty((min(most, experts - first), rows, columns // experts), bits(node.dtype))
    step = max(WINDOW_BYTES // (columns * group.itemsize), 1)
    for row in range(0, rows, step):
        block = node.raw((row, 0), (min(step, rows - row), columns)).reshape(-1, columns // experts, experts)
        group[:, row : row + step] = block[:, :, first : first + most].transpose(2, 0, 1)
    return group
