"""Tensors whose bytes lie in the files of many ranks."""

from array import array
from bisect import bisect_right
from collections.abc import Iterable, Sequence

from msgspec import Struct

from weightsmith.checkpoint.dtypes import ITEMSIZE, numpy_dtype
from weightsmith.checkpoint.strided import read_whole_elements
from weightsmith.checkpoint.tensors import Store, StoredTensor
from weightsmith.support.deferred import np

Run = tuple[Store, int, int]
"""A store, and a start and a length in it, in bytes."""
_WIDENED_AT_ONCE = 1 << 20


class RunsStore(Struct, frozen=True, eq=False):
    """Runs of bytes, one after another. A run takes 24 bytes here, so thousands of ranks cost little."""

    path: str
    stores: Sequence[Store]
    starts: Sequence[int]
    edges: Sequence[int]
    """Where each run begins in the whole, and then where the last one ends."""

    @staticmethod
    def of(path: str, runs: Iterable[Run]) -> "RunsStore":
        stores, starts, edges = [], array("q"), array("q", [0])
        for store, start, length in runs:
            if length:
                stores.append(store)
                starts.append(start)
                edges.append(edges[-1] + length)
        return RunsStore(path, stores, starts, edges)

    @property
    def size(self) -> int:
        return self.edges[-1]

    def runs(self, offset: int, length: int) -> Iterable[Run]:
        index = bisect_right(self.edges, offset) - 1
        while length:
            count = min(length, self.edges[index + 1] - offset)
            yield self.stores[index], self.starts[index] + offset - self.edges[index], count
            index, offset, length = index + 1, offset + count, length - count

    def read_into(self, offset: int, buffer: memoryview) -> None:
        for store, start, count in self.runs(offset, len(buffer)):
            store.read_into(start, buffer[:count])
            buffer = buffer[count:]


def in_float32(tensor: StoredTensor) -> StoredTensor:
    """A 16-bit float tensor with the same values, exactly. Any other stays as it is."""
    if tensor.dtype not in ("BF16", "F16"):
        return tensor
    return StoredTensor(tensor.name, "F32", tensor.shape, _WidenedStore(tensor), 0)


class _WidenedStore(Struct, frozen=True):
    tensor: StoredTensor

    @property
    def path(self) -> str:
        return self.tensor.store.path

    def read_into(self, offset: int, buffer: memoryview) -> None:
        read_whole_elements(self._read, ITEMSIZE["F32"], offset, buffer)

    def _read(self, offset: int, buffer: memoryview) -> None:
        out = np.frombuffer(buffer, numpy_dtype("F32"))
        for first in range(0, len(out), _WIDENED_AT_ONCE):
            piece = out[first : first + _WIDENED_AT_ONCE]
            piece[...] = self.tensor.read(offset // out.itemsize + first, len(piece))
