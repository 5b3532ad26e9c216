"""The chunks of a distributed checkpoint: where the data of each lies, and whether they make up their tensor."""

import io
import itertools
import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import IO, Annotated, Any, cast

import msgspec
import numpy as np

from weightsmith.checkpoint.containers.headers import parse_header, read_header
from weightsmith.checkpoint.dtypes import ITEMSIZE
from weightsmith.checkpoint.limits import MAX_TENSORS, check_limit
from weightsmith.checkpoint.strided import StridedStore, View
from weightsmith.checkpoint.tensors import FileStore, Shape, StoredTensor, Table
from weightsmith.support.boxes import Box
from weightsmith.support.errors import InputError

_MOST_CELLS = 1 << 26


@dataclass(frozen=True, slots=True)
class SavedChunk:
    """A `torch.save` archive at `offset`, or an entry of the safetensors that start there. Opened when first read."""

    corner: Shape
    shape: Shape
    name: str
    dtype: str
    path: str
    modified: int
    offset: int
    length: int

    def view(self) -> View:
        return _open_chunk(self)


def from_chunks(where: str, name: str, dtype: str, shape: Shape, chunks: Sequence[SavedChunk]) -> StoredTensor:
    if not _tiled(shape, chunks):
        raise InputError(
            f"{where}: the chunks of {name} do not cover its shape {list(shape)} exactly once. "
            "The save may have lost a rank."
        )
    return StoredTensor(name, dtype, shape, StridedStore(where, ITEMSIZE[dtype], shape, tuple(chunks)), 0)


def join_chunk_files(where: str, paths: Sequence[Path]) -> Table:
    """Safetensors files of chunks. They do not give a tensor's shape, so it ends where its chunks do."""
    found: dict[str, dict[Box, SavedChunk]] = {}
    for path in paths:
        modified = path.stat().st_mtime_ns
        tensors, corners = read_chunk_header(str(path), modified, 0)
        for name, tensor in tensors.items():
            chunk = SavedChunk(corners[name], tensor.shape, name, tensor.dtype, str(path), modified, 0, tensor.nbytes)
            found.setdefault(name, {}).setdefault((chunk.corner, chunk.shape), chunk)
        check_limit(where, "tensors", len(found), MAX_TENSORS)
    table = {}
    for name, by_box in found.items():
        first, *_ = chunks = list(by_box.values())
        if any((chunk.dtype, len(chunk.shape)) != (first.dtype, len(first.shape)) for chunk in chunks):
            raise InputError(f"{where}: the chunks of {name} differ in dtype or axes. They may be of different saves.")
        shape = tuple(max(c.corner[axis] + c.shape[axis] for c in chunks) for axis in range(len(first.shape)))
        table[name] = from_chunks(where, name, first.dtype, shape, [chunk for chunk in chunks if chunk.length])
    return table


def _tiled(shape: Shape, chunks: Sequence[SavedChunk]) -> bool:
    """Whether every element is in exactly one chunk, judged on the grid that the chunks' faces make."""
    if sum(math.prod(chunk.shape) for chunk in chunks) != math.prod(shape):
        return False
    spans = [[(low, low + size) for low, size in zip(c.corner, c.shape, strict=True)] for c in chunks]
    if any(high > size for span in spans for (_, high), size in zip(span, shape, strict=True)):
        return False
    if len(chunks) <= 1:
        return True
    cuts = [sorted(set(itertools.chain(*axis))) for axis in zip(*spans, strict=True)]
    cell = [{cut: index for index, cut in enumerate(axis)} for axis in cuts]
    grid = [len(axis) - 1 for axis in cuts]
    check_limit(chunks[0].path, f"cells between the chunks of {chunks[0].name}", math.prod(grid), _MOST_CELLS)
    taken = np.zeros(grid, bool)
    for span in spans:
        cells = taken[tuple(slice(at[low], at[high]) for at, (low, high) in zip(cell, span, strict=True))]
        if cells.any():
            return False
        cells[...] = True
    return True


@lru_cache(maxsize=4096)
def _open_chunk(chunk: SavedChunk) -> View:
    start = bytearray(4)
    FileStore(chunk.path).read_into(chunk.offset, memoryview(start))
    if view := _in_archive(chunk) if start == b"PK\x03\x04" else _in_safetensors(chunk):
        return view
    raise InputError(
        f"{chunk.path}: {chunk.name}: the data is not the {chunk.dtype} {list(chunk.shape)} chunk that the metadata "
        "describes. The files may come from different saves."
    )


def _in_archive(chunk: SavedChunk) -> View | None:
    import torch

    from weightsmith.checkpoint.containers import pickled

    where = f"{chunk.path}: {chunk.name}"
    with open(chunk.path, "rb") as stream:
        window = cast(IO[bytes], _ByteRange(stream, chunk.offset, chunk.length))
        records = pickled.stored_records(window, where)
        tensor = pickled.load(window, where, "meta")
    if not isinstance(tensor, torch.Tensor):
        return None
    fits = (pickled.stored_dtype(tensor.dtype, where), tuple(tensor.shape)) == (chunk.dtype, chunk.shape)
    return pickled.locate(tensor, records, chunk.path, chunk.offset) if fits else None


def _in_safetensors(chunk: SavedChunk) -> View | None:
    tensors, corners = read_chunk_header(chunk.path, chunk.modified, chunk.offset)
    tensor = tensors.get(chunk.name)
    if not tensor or (tensor.dtype, tensor.shape, corners[chunk.name]) != (chunk.dtype, chunk.shape, chunk.corner):
        return None
    strides = tuple(math.prod(chunk.shape[axis + 1 :]) for axis in range(len(chunk.shape)))
    return View(chunk.path, chunk.offset + tensor.start, strides)


class _Notes(msgspec.Struct):
    notes: dict[str, str] = msgspec.field(name="__metadata__")


class _Corner(msgspec.Struct):
    saved_offsets: tuple[Annotated[int, msgspec.Meta(ge=0)], ...]


@lru_cache(maxsize=1024)
def read_chunk_header(path: str, modified: int, offset: int) -> tuple[Table, dict[str, Shape]]:
    """The safetensors that fill a file from `offset`, and the corner of each in its whole tensor."""
    store, size = _Tail(path, offset), os.path.getsize(path) - offset
    header = read_header(store, size)
    tensors = parse_header(header, store, size)
    try:
        sharding = msgspec.json.decode(header, type=_Notes).notes["DCP_SHARDING_INFO"]
        stated = msgspec.json.decode(sharding, type=dict[str, _Corner])
        corners = {name: stated[name].saved_offsets for name in tensors}
        if any(len(corners[name]) != len(tensor.shape) for name, tensor in tensors.items()):
            raise ValueError("a corner has other axes than its chunk")
    except (msgspec.DecodeError, KeyError, ValueError) as error:
        raise InputError(f"{path}: does not say where its chunks belong ({error}). Save it again.") from None
    return tensors, corners


@dataclass(frozen=True, slots=True)
class _Tail:
    """The end of a file, as a store."""

    path: str
    start: int

    def read_into(self, offset: int, buffer: memoryview) -> None:
        FileStore(self.path).read_into(self.start + offset, buffer)


class _ByteRange(io.RawIOBase):
    """A byte range of a file, as a file."""

    def __init__(self, stream: io.BufferedReader, start: int, length: int) -> None:
        self.stream, self.start, self.length, self.position = stream, start, length, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self.position = max(0, (0, self.position, self.length)[whence] + offset)
        return self.position

    def readinto(self, buffer: Any) -> int:
        self.stream.seek(self.start + self.position)
        count = self.stream.readinto(memoryview(buffer)[: max(0, self.length - self.position)])
        self.position += count
        return count
