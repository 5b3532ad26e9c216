"""Row-major bytes of a tensor that is stored as strided views, or in several chunks."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Protocol

from msgspec import Struct

from weightsmith.checkpoint.dtypes import ITEMSIZE
from weightsmith.checkpoint.tensors import Array, FileStore, Shape, Store, StoredTensor
from weightsmith.support.boxes import Box, boxes
from weightsmith.support.deferred import np
from weightsmith.support.errors import InputError

_FEW_CHUNKS = 4
_MOST_WASTE = 4  # Elements that lie further apart than this, on average, are picked from a mapping of the file.


class View(Struct, frozen=True):
    """Where a tensor's elements lie in a store. `start` is in bytes, `strides` in elements."""

    store: Store
    start: int
    strides: Shape


class Chunk(Protocol):
    @property
    def corner(self) -> Shape: ...

    @property
    def shape(self) -> Shape: ...

    def view(self) -> View: ...


class PlacedChunk(Struct, frozen=True):
    corner: Shape
    shape: Shape
    place: View

    def view(self) -> View:
        return self.place


_Tree = Sequence[Chunk] | dict[tuple[int, int], "_Tree"]
"""Chunks by their first index and length on one axis, then on the next. A stack of experts may have 25,000."""


def _grouped(chunks: Sequence[Chunk], axis: int) -> _Tree:
    if len(chunks) <= _FEW_CHUNKS or axis == len(chunks[0].shape):
        return chunks
    groups: dict[tuple[int, int], list[Chunk]] = {}
    for chunk in chunks:
        groups.setdefault((chunk.corner[axis], chunk.shape[axis]), []).append(chunk)
    return {span: _grouped(group, axis + 1) for span, group in groups.items()}


def _near(tree: _Tree, box: Box, axis: int) -> Iterator[Chunk]:
    if not isinstance(tree, dict):
        yield from tree
        return
    low, high = box[0][axis], box[0][axis] + box[1][axis]
    for (first, length), inner in tree.items():
        if first < high and low < first + length:
            yield from _near(inner, box, axis + 1)


def row_major(shape: Shape) -> Shape:
    """The strides of a contiguous tensor."""
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def is_one_run(shape: Shape, strides: Shape) -> bool:
    expected = 1
    for length, step in zip(reversed(shape), reversed(strides), strict=True):
        if length > 1 and step != expected:
            return 0 in shape
        expected *= length
    return True


def in_place(name: str, dtype: str, shape: Shape, view: View) -> StoredTensor:
    if is_one_run(shape, view.strides):
        return StoredTensor(name, dtype, shape, view.store, view.start)
    chunk = PlacedChunk((0,) * len(shape), shape, view)
    return StoredTensor(name, dtype, shape, StridedStore(view.store.path, ITEMSIZE[dtype], shape, (chunk,)), 0)


def read_whole_elements(
    read: Callable[[int, memoryview], None], itemsize: int, offset: int, buffer: memoryview
) -> None:
    """Lets `read` serve a range that cuts through an element."""
    skipped, beyond = offset % itemsize, -(offset + len(buffer)) % itemsize
    if not skipped and not beyond:
        read(offset, buffer)
        return
    whole = memoryview(bytearray(skipped + len(buffer) + beyond))
    read(offset - skipped, whole)
    buffer[:] = whole[skipped : skipped + len(buffer)]


class StridedStore(Struct, frozen=True, dict=True):
    """One tensor, tiled by `chunks`. What is one run of bytes both here and in its chunk is read without numpy."""

    path: str
    itemsize: int
    shape: Shape
    chunks: tuple[Chunk, ...]

    def read_into(self, offset: int, buffer: memoryview) -> None:
        if len(buffer):
            read_whole_elements(self._read, self.itemsize, offset, buffer)

    @cached_property
    def _tree(self) -> _Tree:
        return _grouped(self.chunks, 0)

    def _read(self, offset: int, buffer: memoryview) -> None:
        for box in boxes(self.shape, offset // self.itemsize, len(buffer) // self.itemsize):
            size = math.prod(box[1]) * self.itemsize
            out, buffer = buffer[:size], buffer[size:]
            for chunk in _near(self._tree, box, 0):
                if shared := _overlap(box, chunk):
                    self._copy(chunk, shared, box, out)

    def _copy(self, chunk: Chunk, shared: Box, box: Box, out: memoryview) -> None:
        (corner, sizes), view, steps = shared, chunk.view(), row_major(box[1])
        start = view.start + _distance(chunk.corner, corner, view.strides) * self.itemsize
        into = _distance(box[0], corner, steps) * self.itemsize
        if is_one_run(sizes, view.strides) and is_one_run(sizes, steps):
            view.store.read_into(start, out[into : into + math.prod(sizes) * self.itemsize])
        else:
            self._array(out, into, sizes, steps)[...] = self._gathered(view, start, sizes)

    def _gathered(self, view: View, start: int, sizes: Shape) -> Array:
        span = 1 + sum((length - 1) * step for length, step in zip(sizes, view.strides, strict=True))
        if span <= _MOST_WASTE * math.prod(sizes) or not isinstance(view.store, FileStore):
            data = np.empty(span * self.itemsize, np.uint8).data
            view.store.read_into(start, data)
            return self._array(data, 0, sizes, view.strides)
        try:  # The file is mapped only during a read, so memory stays bounded.
            return self._array(np.memmap(view.store.path, mode="r").data, start, sizes, view.strides)
        except (ValueError, TypeError):
            raise InputError(f"{view.store.path}: it was cut while being read.") from None

    def _array(self, data: memoryview, start: int, sizes: Shape, strides: Shape) -> Array:
        return np.ndarray(sizes, f"u{self.itemsize}", data, start, [step * self.itemsize for step in strides])


def _overlap(box: Box, chunk: Chunk) -> Box | None:
    corner, sizes = [], []
    for low, length, start, size in zip(*box, chunk.corner, chunk.shape, strict=True):
        first, stop = max(low, start), min(low + length, start + size)
        if first >= stop:
            return None
        corner.append(first)
        sizes.append(stop - first)
    return tuple(corner), tuple(sizes)


def _distance(origin: Shape, point: Shape, strides: Shape) -> int:
    return sum((to - start) * step for start, to, step in zip(origin, point, strides, strict=True))
