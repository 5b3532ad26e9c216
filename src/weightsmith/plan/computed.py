"""A lazy tensor that stands in a checkpoint's table, so that all which reads headers sees it as a stored one."""

import math

from msgspec import Struct

from weightsmith.checkpoint.dtypes import FLOATS, ITEMSIZE
from weightsmith.checkpoint.tensors import StoredTensor
from weightsmith.plan.nodes import Node, Source
from weightsmith.plan.ops import cast
from weightsmith.support.boxes import boxes


class PendingStore(Struct, frozen=True, eq=False):
    path: str
    node: Node
    """Not rounded yet."""
    dtype: str

    def read_into(self, offset: int, buffer: memoryview) -> None:
        node, size = cast(self.node, self.dtype), ITEMSIZE[self.dtype]
        first, skipped = divmod(offset, size)
        count = math.ceil((skipped + len(buffer)) / size)
        data = b"".join(node.raw(*box).tobytes() for box in boxes(node.shape, first, count))
        buffer[:] = data[skipped : skipped + len(buffer)]


def node_of(tensor: StoredTensor, dtype: str | None) -> Node:
    """`dtype` is the output's, if one was asked for. A pending tensor goes straight to it, to be rounded only once."""
    store = tensor.store
    if not isinstance(store, PendingStore) or tensor.shape != store.node.shape:
        return Source(tensor)
    is_narrow = tensor.dtype in FLOATS and ITEMSIZE[tensor.dtype] < 4  # A wide one may escape the cast.
    return cast(store.node, dtype if dtype and is_narrow else tensor.dtype)
