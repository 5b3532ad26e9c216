"""Joins FSDP's rank files. Each header is let go before the next is read, and only the pieces' places are kept."""

import math
from array import array
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from weightsmith.checkpoint.containers.container import MIXED_SAVES, not_tensors
from weightsmith.checkpoint.containers.dtensors import RankPart, box_at, rank_part
from weightsmith.checkpoint.containers.inert import brief, expecting, load_saved
from weightsmith.checkpoint.containers.replicas import Replica, require_equal
from weightsmith.checkpoint.dtypes import ITEMSIZE
from weightsmith.checkpoint.joined import RunsStore
from weightsmith.checkpoint.limits import MAX_TENSORS, check_limit
from weightsmith.checkpoint.strided import PlacedChunk, StridedStore, View, is_one_run, row_major
from weightsmith.checkpoint.tensors import Shape, Store, StoredTensor, Table
from weightsmith.support.errors import InputError
from weightsmith.support.folding import summary


class _Pieces:
    """Of one tensor. The lists run in step, and hold the first rank that has each piece."""

    def __init__(self, name: str, part: RankPart, dtype: str) -> None:
        self.name, self.dtype, self.shape, self.cuts = name, dtype, part.shape, part.cuts
        self.has_copies = not part.cuts or None in part.cuts
        self.places: list[Shape] = []  # Coordinates, with 0 on the axes that hold copies.
        self.shapes: list[Shape] = []
        self.stores: list[Store] = []
        self.starts = array("q")
        self.originals: dict[Shape, Replica] = {}

    def add(self, part: RankPart, tensor: StoredTensor, path: Path, shared: dict[Shape, Shape]) -> None:
        if (tensor.dtype, part.shape, part.cuts) != (self.dtype, self.shape, self.cuts):
            raise InputError(
                f"{path}: has {self.name} as {_text(tensor.dtype, part.shape, part.cuts)}, and the first rank as "
                f"{_text(self.dtype, self.shape, self.cuts)}. {MIXED_SAVES}"
            )
        if part.coordinate is None:
            return
        place = tuple(0 if axis is None else index for axis, index in zip(self.cuts, part.coordinate, strict=True))
        place = shared.setdefault(place, place)
        if self.has_copies:
            copy = Replica(tensor, part.local.checksum)
            if (original := self.originals.setdefault(place, copy)) is not copy:
                require_equal(original, copy)
                return
        self.places.append(place)
        self.shapes.append(shared.setdefault(tensor.shape, tensor.shape))
        self.stores.append(tensor.store)
        self.starts.append(tensor.start)

    def joined(self, location: str) -> StoredTensor:
        """The mesh is taken from the ranks' own coordinates, as torch keeps changing how it is stored."""
        mesh = [max(axis) + 1 for axis in zip(*self.places, strict=True)]
        self._require_whole_mesh(location, mesh)
        chunks = []
        for place, shape, store, start in zip(self.places, self.shapes, self.stores, self.starts, strict=True):
            corner, sizes = box_at(self.shape, self.cuts, place, mesh)
            if shape != sizes and not (0 in shape and 0 in sizes):
                raise InputError(
                    f"{store.path}: holds {list(shape)} of {self.name} {list(self.shape)}; expected {list(sizes)} with "
                    f"{len(self.places)} pieces. A rank is missing, or the files come from different saves."
                )
            if 0 not in sizes:
                chunks.append(PlacedChunk(corner, sizes, View(store, start, row_major(sizes))))
        chunks.sort(key=lambda chunk: chunk.corner)
        itemsize, strides = ITEMSIZE[self.dtype], row_major(self.shape)
        whole: Store = StridedStore(location, itemsize, self.shape, tuple(chunks))
        if all(is_one_run(chunk.shape, strides) for chunk in chunks):
            runs = ((each.place.store, each.place.start, math.prod(each.shape) * itemsize) for each in chunks)
            whole = RunsStore.of(location, runs)
        return StoredTensor(self.name, self.dtype, self.shape, whole, 0)

    def _require_whole_mesh(self, location: str, mesh: Sequence[int]) -> None:
        first: dict[Shape, str] = {}
        for place, store in zip(self.places, self.stores, strict=True):
            if first.setdefault(place, store.path) != store.path:
                raise InputError(f"{first[place]} and {store.path}: hold the same piece of {self.name}. {MIXED_SAVES}")
        if len(first) != math.prod(mesh):
            raise InputError(
                f"{location}: has {len(first)} of the {math.prod(mesh)} pieces of {self.name}. {MIXED_SAVES}"
            )


def join_ranks(location: str, paths: Sequence[Path]) -> tuple[Table, list[str]]:
    """The whole tensors, and notes."""
    found: dict[str, _Pieces] = {}
    shared: dict[Shape, Shape] = {}  # One tuple serves every tensor that has the same shape or place.
    notes: list[str] = []
    for path in paths:
        with expecting(path, "one rank's state dict"):
            parts, others = _read_rank(load_saved(path).value, path)
        if path is paths[0]:
            notes = not_tensors(path.name, others)
        elif odd := sorted(parts.keys() ^ found.keys()):
            raise InputError(f"{path}: and {paths[0].name} do not both hold {summary(odd)}. {MIXED_SAVES}")
        for name, part in parts.items():
            tensor = part.local.stored(name)
            if name not in found:
                found[name] = _Pieces(name, part, tensor.dtype)
            found[name].add(part, tensor, path, shared)
    return {name: found.pop(name).joined(location) for name in list(found)}, notes


def _read_rank(state: Any, path: Path) -> tuple[dict[str, RankPart], list[str]]:
    if type(state) is not dict:
        raise TypeError(f"it holds {brief(state)}")
    check_limit(path, "entries", len(state), MAX_TENSORS)
    parts, others = {}, []
    for name, value in state.items():
        if type(name) is not str:
            raise TypeError(f"an entry is named {brief(name)}")
        if part := rank_part(value, name, path):
            parts[name] = part
        else:
            others.append(name)
    return parts, others


def _text(dtype: str, shape: Shape, cuts: Sequence[int | None]) -> str:
    placements = ", ".join("Replicate" if axis is None else f"Shard({axis})" for axis in cuts)
    return f"{dtype} {list(shape)} ({placements or 'whole'})"
