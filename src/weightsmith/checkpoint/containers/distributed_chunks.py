"""The chunks of a distributed checkpoint: where the data of each lies, and whether they make up their tensor."""

import itertools
import math
import os
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Annotated

import msgspec

from weightsmith.checkpoint.containers.headers import parse_header, read_header
from weightsmith.checkpoint.containers.inert import SavedTensor, load_saved
from weightsmith.checkpoint.dtypes import ITEMSIZE
from weightsmith.checkpoint.limits import MAX_TENSORS, check_limit
from weightsmith.checkpoint.strided import StridedStore, View, row_major
from weightsmith.checkpoint.tensors import FileStore, Shape, StoredTensor, Table, read_bytes
from weightsmith.support.boxes import Box
from weightsmith.support.errors import InputError, cause

_MOST_CUT_AXES = 6


class SavedChunk(msgspec.Struct, frozen=True):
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
    """Whether every element is in exactly one chunk: the chunks' corners, with signs, then cancel the whole's."""
    if not math.prod(shape) or not chunks:
        return sum(math.prod(chunk.shape) for chunk in chunks) == math.prod(shape)
    cut = [axis for axis, size in enumerate(shape) if any(c.corner[axis] or c.shape[axis] != size for c in chunks)]
    check_limit(chunks[0].path, f"axes along which {chunks[0].name} is cut", len(cut), _MOST_CUT_AXES)
    signs = [math.prod(each) for each in itertools.product((1, -1), repeat=len(cut))]
    balance: Counter[Shape] = Counter()
    for weight, corner, sizes in [(-1, (0,) * len(shape), shape), *((1, c.corner, c.shape) for c in chunks)]:
        points = itertools.product(*((corner[axis], corner[axis] + sizes[axis]) for axis in cut))
        for point, sign in zip(points, signs, strict=True):
            balance[point] += weight * sign
    return not any(balance.values())


@lru_cache(maxsize=4096)
def _open_chunk(chunk: SavedChunk) -> View:
    start = read_bytes(FileStore(chunk.path), chunk.offset, 4)
    if view := _in_archive(chunk) if start == b"PK\x03\x04" else _in_safetensors(chunk):
        return view
    raise InputError(
        f"{chunk.path}: {chunk.name}: the data is not the {chunk.dtype} {list(chunk.shape)} chunk that the metadata "
        "describes. The files may come from different saves."
    )


def _in_archive(chunk: SavedChunk) -> View | None:
    saved = load_saved(chunk.path, chunk.offset, chunk.length, f"{chunk.path}: {chunk.name}").value
    if type(saved) is not SavedTensor or saved.shape != chunk.shape:
        return None
    tensor = saved.stored(chunk.name)
    return View(tensor.store, tensor.start, row_major(chunk.shape)) if tensor.dtype == chunk.dtype else None


def _in_safetensors(chunk: SavedChunk) -> View | None:
    tensors, corners = read_chunk_header(chunk.path, chunk.modified, chunk.offset)
    tensor = tensors.get(chunk.name)
    if not tensor or (tensor.dtype, tensor.shape, corners[chunk.name]) != (chunk.dtype, chunk.shape, chunk.corner):
        return None
    return View(FileStore(chunk.path), chunk.offset + tensor.start, row_major(chunk.shape))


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
        raise InputError(f"{path}: does not say where its chunks belong ({cause(error)}). Save it again.") from None
    return tensors, corners


class _Tail(msgspec.Struct, frozen=True):
    """The end of a file, as a store."""

    path: str
    start: int

    def read_into(self, offset: int, buffer: memoryview) -> None:
        FileStore(self.path).read_into(self.start + offset, buffer)
