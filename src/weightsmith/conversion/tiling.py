"""Cuts a tensor into boxes, and writes a transposed one in tiles: rows in order would take quadratic time."""

import itertools
import math
import threading
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import xxhash

from weightsmith.checkpoint.descriptors import keeping_files_open
from weightsmith.checkpoint.dtypes import ITEMSIZE
from weightsmith.checkpoint.tensors import Array, FileStore, Shape
from weightsmith.plan.nodes import Node, bits
from weightsmith.support.boxes import Box
from weightsmith.support.deferred import np
from weightsmith.support.portable import write_at

if TYPE_CHECKING:
    from concurrent.futures import Future

TILES_IN_MEMORY = threading.Semaphore(2)
_STRIPS_IN_A_TILE = 8
_STRIP_WIDTH = 512
"""Rows of the source that are turned at once: a cache line of each fits in the processor's first cache."""
_DIGESTED_AT_ONCE = 768 << 10


def pieces(shape: Shape, elements: int) -> Iterator[Box]:
    """Boxes of at most `elements`, each contiguous, in row-major order."""
    if math.prod(shape) <= elements:
        yield (0,) * len(shape), shape
        return
    axis = next(axis for axis in range(len(shape)) if math.prod(shape[axis + 1 :]) <= elements)
    inner = shape[axis + 1 :]
    step = elements // math.prod(inner)
    for outer in itertools.product(*map(range, shape[:axis])):
        for low in range(0, shape[axis], step):
            yield (*outer, low, *(0,) * len(inner)), (*(1,) * axis, min(step, shape[axis] - low), *inner)


def tiles(shape: Shape, elements: int, width: int = 0) -> Iterator[Box]:
    """Boxes of at most `elements`, near square in the last two axes unless a `width` is preferred."""
    if len(shape) < 2 or shape[-2] * shape[-1] <= elements:
        yield from pieces(shape, elements)
        return
    rows, columns = shape[-2:]
    width = min(columns, max(min(width, elements) or math.isqrt(elements), elements // rows))
    height = elements // width
    for *outer, row, column in itertools.product(
        *map(range, shape[:-2]), range(0, rows, height), range(0, columns, width)
    ):
        yield (
            (*outer, row, column),
            (*(1,) * len(outer), min(height, rows - row), min(width, columns - column)),
        )


def write_tiles(
    node: Node, tile_bytes: int, file: FileStore, descriptor: int, offset: int, advance: Callable[[int], None]
) -> str:
    """Returns the digest. One tile is filled while another thread writes the one before."""
    from concurrent.futures import ThreadPoolExecutor  # Most runs never need it, and it imports `logging`.

    writer, elements = _TileWriter(node.shape, file, descriptor, offset), tile_bytes // ITEMSIZE[node.dtype]
    writing: Future[int] | None = None
    with ThreadPoolExecutor(1, "tiles") as pool:
        for start, extent in tiles(node.shape, elements):
            TILES_IN_MEMORY.acquire()
            try:
                handed = [_filled(node, start, extent, max(elements // _STRIPS_IN_A_TILE, 1))]
                before, writing = writing, pool.submit(writer.write, start, handed)
            except BaseException:
                TILES_IN_MEMORY.release()
                raise
            if before:
                advance(before.result())
        if writing:
            advance(writing.result())
    return writer.digest.hexdigest()


def _filled(node: Node, start: Shape, extent: Shape, strip_elements: int) -> Array:
    """In strips, since every step on the way from the source holds a copy of what it is asked for."""
    tile = np.empty(extent, bits(node.dtype))
    for corner, sizes in tiles(extent, strip_elements, _STRIP_WIDTH):
        place = tuple(slice(low, low + size) for low, size in zip(corner, sizes, strict=True))
        node.read(tuple(first + low for first, low in zip(start, corner, strict=True)), tile[place])
    return tile


class _TileWriter:
    """Takes tiles in the order of `tiles`. A digest needs bytes in order, so a band of several is read back."""

    def __init__(self, shape: Shape, file: FileStore, descriptor: int, offset: int) -> None:
        self.shape, self.file, self.descriptor, self.offset = shape, file, descriptor, offset
        self.digest = xxhash.xxh3_128()

    def write(self, start: Shape, handed: list[Array]) -> int:
        """Returns the tile's size. It is taken out of `handed`, so that its memory is free when its place is."""
        try:
            tile = handed.pop()
            size, run, row = tile.nbytes, tile.shape[-1] * tile.itemsize, self.shape[-1] * tile.itemsize
            first = self.offset + int(np.ravel_multi_index(start, self.shape)) * tile.itemsize
            is_last_of_band = start[-1] + tile.shape[-1] == self.shape[-1]
            self._write(tile.reshape(-1).view(np.uint8).data, first, run, row)
            del tile
        finally:
            TILES_IN_MEMORY.release()
        if run < row and is_last_of_band:
            self._read_back(first + run - row, size // run * row)
        return size

    def _write(self, data: memoryview, first: int, run: int, row: int) -> None:
        if run == row:
            for low in range(0, len(data), _DIGESTED_AT_ONCE):
                self.digest.update(piece := data[low : low + _DIGESTED_AT_ONCE])
                write_at(self.descriptor, piece, first + low)
        else:
            for index in range(len(data) // run):
                write_at(self.descriptor, data[index * run : (index + 1) * run], first + index * row)

    def _read_back(self, first: int, size: int) -> None:
        buffer = memoryview(bytearray(_DIGESTED_AT_ONCE))
        with keeping_files_open():
            for low in range(0, size, len(buffer)):
                self.file.read_into(first + low, piece := buffer[: size - low])
                self.digest.update(piece)
