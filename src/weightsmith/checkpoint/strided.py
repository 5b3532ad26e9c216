"""Row-major bytes of a tensor that is stored as strided views, or in several chunks."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from weightsmith.checkpoint.tensors import Shape
from weightsmith.errors import InputError

_Box = tuple[tuple[int, int], ...]


@dataclass(frozen=True, slots=True)
class View:
    """Where a tensor's elements lie in a file. `start` is in bytes, `strides` in elements."""

    path: str
    start: int
    strides: Shape


class Chunk(Protocol):
    @property
    def corner(self) -> Shape: ...

    @property
    def shape(self) -> Shape: ...

    def view(self) -> View: ...


@dataclass(frozen=True, slots=True)
class StridedStore:
    """One tensor, tiled by `chunks`. Files are mapped only during a read, so memory stays bounded."""

    path: str
    itemsize: int
    shape: Shape
    chunks: tuple[Chunk, ...]

    def read_into(self, offset: int, buffer: memoryview) -> None:
        if not len(buffer):
            return
        first, skipped = divmod(offset, self.itemsize)
        stop = -(-(offset + len(buffer)) // self.itemsize)
        if (stop - first) * self.itemsize != len(buffer):  # the range cuts through an element
            whole = memoryview(bytearray((stop - first) * self.itemsize))
            self.read_into(first * self.itemsize, whole)
            buffer[:] = whole[skipped : skipped + len(buffer)]
            return
        rest = np.frombuffer(buffer, f"u{self.itemsize}")
        for box in _boxes(self.shape, first, stop):
            sizes = [high - low for low, high in box]
            out, rest = rest[: math.prod(sizes)].reshape(sizes), rest[math.prod(sizes) :]
            for chunk in self.chunks:
                self._copy(chunk, box, out)

    def _copy(self, chunk: Chunk, box: _Box, out: np.ndarray) -> None:
        shared = [
            (max(low, corner), min(high, corner + size))
            for (low, high), corner, size in zip(box, chunk.corner, chunk.shape, strict=True)
        ]
        if any(low >= high for low, high in shared):
            return
        view = chunk.view()
        strides = [stride * self.itemsize for stride in view.strides]
        try:
            stored = np.ndarray(chunk.shape, out.dtype, np.memmap(view.path, mode="r"), view.start, strides)
        except (ValueError, TypeError):
            raise InputError(f"{view.path}: it was cut while being read.") from None
        out[_slices(shared, [low for low, _ in box])] = stored[_slices(shared, list(chunk.corner))]


def _slices(box: list[tuple[int, int]], origin: list[int]) -> tuple[slice, ...]:
    return tuple(slice(low - zero, high - zero) for (low, high), zero in zip(box, origin, strict=True))


def _boxes(shape: Shape, first: int, stop: int) -> Iterator[_Box]:
    """The flat range of elements as a few boxes, in order."""
    if not shape:
        yield ()
        return
    row = math.prod(shape[1:])
    while first < stop:
        index, within = divmod(first, row)
        rows = 0 if within else (stop - first) // row
        if rows:
            yield ((index, index + rows), *((0, size) for size in shape[1:]))
            first += rows * row
        else:
            end = min(row, within + stop - first)
            yield from (((index, index + 1), *box) for box in _boxes(shape[1:], within, end))
            first += end - within
