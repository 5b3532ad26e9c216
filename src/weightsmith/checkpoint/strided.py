"""Row-major bytes of a tensor that is stored as strided views, or in several chunks."""

import math
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from weightsmith.checkpoint.tensors import Shape
from weightsmith.support.boxes import Box, boxes
from weightsmith.support.errors import InputError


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
        for box in boxes(self.shape, first, stop - first):
            sizes = box[1]
            out, rest = rest[: math.prod(sizes)].reshape(sizes), rest[math.prod(sizes) :]
            for chunk in self.chunks:
                self._copy(chunk, box, out)

    def _copy(self, chunk: Chunk, box: Box, out: np.ndarray) -> None:
        shared = [
            (max(low, corner), min(low + length, corner + size))
            for low, length, corner, size in zip(*box, chunk.corner, chunk.shape, strict=True)
        ]
        if any(low >= high for low, high in shared):
            return
        view = chunk.view()
        strides = [stride * self.itemsize for stride in view.strides]
        try:
            stored = np.ndarray(chunk.shape, out.dtype, np.memmap(view.path, mode="r"), view.start, strides)
        except (ValueError, TypeError):
            raise InputError(f"{view.path}: it was cut while being read.") from None
        out[_slices(shared, box[0])] = stored[_slices(shared, chunk.corner)]


def _slices(box: list[tuple[int, int]], origin: Shape) -> tuple[slice, ...]:
    return tuple(slice(low - zero, high - zero) for (low, high), zero in zip(box, origin, strict=True))
