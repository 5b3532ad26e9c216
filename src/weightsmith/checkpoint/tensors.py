"""A stored tensor: what a header says of it, and a way to read its bytes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

from msgspec import Struct

from weightsmith.checkpoint.descriptors import descriptor_of
from weightsmith.checkpoint.dtypes import ENCODINGS, ITEMSIZE, numpy_dtype
from weightsmith.support.deferred import np
from weightsmith.support.errors import InputError
from weightsmith.support.portable import read_at

if TYPE_CHECKING:
    from numpy.typing import NDArray

    Array: TypeAlias = NDArray[Any]
else:
    Array = Any  # Annotations must not import numpy.

Shape = tuple[int, ...]


class Store(Protocol):
    """Where tensors' row-major bytes live. Thread-safe, and picklable so that it can go to a Ray worker."""

    @property
    def path(self) -> str:
        """The file to name in messages."""

    def read_into(self, offset: int, buffer: memoryview) -> None:
        """Fill `buffer` (flat bytes) from `offset`."""


class FileStore(Struct, frozen=True):
    """Plain byte ranges of a file. Holds no descriptor, so any number of shards may be in use."""

    path: str

    def read_into(self, offset: int, buffer: memoryview) -> None:
        with descriptor_of(self.path) as descriptor:
            if (count := read_at(descriptor, buffer, offset)) < len(buffer):
                raise self._cut_at(offset + count)

    def read_runs(self, offset: int, stride: int, runs: Array) -> None:
        with descriptor_of(self.path) as descriptor:
            for run in runs:
                if (count := read_at(descriptor, run.data, offset)) < len(run):
                    raise self._cut_at(offset + count)
                offset += stride

    def _cut_at(self, end: int) -> InputError:
        return InputError(f"{self.path}: ends at byte {end}; it was cut while being read")


class MemoryStore(Struct, frozen=True, eq=False):
    path: str
    data: bytes | memoryview

    def read_into(self, offset: int, buffer: memoryview) -> None:
        buffer[:] = memoryview(self.data)[offset : offset + len(buffer)]


class StoredTensor(Struct, frozen=True):
    name: str
    dtype: str
    shape: Shape
    store: Store
    start: int

    @property
    def nbytes(self) -> int:
        return ENCODINGS[self.dtype].size_of(self.shape)

    def read_into(self, offset: int, buffer: memoryview) -> None:
        """Fill `buffer` (flat bytes) from byte `offset` of this tensor."""
        self.store.read_into(self.start + offset, buffer)

    def read_runs(self, offset: int, stride: int, runs: Array) -> None:
        """Fill each row of `runs` (bytes) from its own place; those lie `stride` bytes apart."""
        if isinstance(self.store, FileStore):  # Finding its descriptor for each would take longer than the reads.
            self.store.read_runs(self.start + offset, stride, runs)
        else:
            for index, run in enumerate(runs):
                self.read_into(offset + index * stride, run.data)

    def read(self, first: int = 0, count: int | None = None) -> Array:
        """`count` elements from flat index `first`; with no count, the whole tensor in its shape."""
        size = ITEMSIZE[self.dtype]
        raw = np.empty(self.nbytes if count is None else count * size, np.uint8)
        self.read_into(first * size, raw.data)
        values = raw.view(numpy_dtype(self.dtype))
        return values.reshape(self.shape) if count is None else values


Table = Mapping[str, StoredTensor]
"""One rank's tensors, by name."""


def read_bytes(source: Store | StoredTensor, offset: int, size: int) -> bytearray:
    data = bytearray(size)
    source.read_into(offset, memoryview(data))
    return data
