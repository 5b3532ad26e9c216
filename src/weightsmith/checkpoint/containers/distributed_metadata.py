"""Reads the pickled `.metadata` of a distributed checkpoint, and finds each chunk in the `*.distcp` files."""

import io
import itertools
import math
import operator
import pickle
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import IO, Any, cast

import numpy as np

from weightsmith.checkpoint.containers.container import Opened, not_tensors
from weightsmith.checkpoint.dtypes import ITEMSIZE, SHORT_NAME
from weightsmith.checkpoint.files import inside_folder, read_limited, refuse_placeholder
from weightsmith.checkpoint.limits import MAX_DIMENSIONS, MAX_METADATA_BYTES, MAX_TENSORS, check_limit
from weightsmith.checkpoint.ranks import ONLY_RANK
from weightsmith.checkpoint.strided import StridedStore, View
from weightsmith.checkpoint.tensors import Shape, StoredTensor
from weightsmith.support.errors import InputError


class _Record:
    """Stands in for each of torch's metadata classes, so that unpickling runs none of their code."""

    def __init__(self, *arguments: Any) -> None:
        self.state: Any = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state


_METADATA_CLASSES = (
    "Metadata",
    "MetadataIndex",
    "StorageMeta",
    "TensorStorageMetadata",
    "BytesStorageMetadata",
    "ChunkStorageMetadata",
    "TensorProperties",
    "_MEM_FORMAT_ENCODING",
)
_ALLOWED: dict[str, Any] = {
    **{f"torch.distributed.checkpoint.metadata.{name}": _Record for name in _METADATA_CLASSES},
    "torch.distributed.checkpoint.filesystem._StorageInfo": _Record,
    "torch.serialization._get_layout": _Record,
    **{f"{module}.{kind}Path": _Record for module in ("pathlib", "pathlib._local") for kind in ("Posix", "Windows")},
    **{f"torch.{long}": short for long, short in SHORT_NAME.items()},
    "torch.Size": tuple,
    "collections.OrderedDict": dict,
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if f"{module}.{name}" not in _ALLOWED:
            raise pickle.UnpicklingError(f"it needs {module}.{name}, which is not on the allow-list")
        return _ALLOWED[f"{module}.{name}"]


@dataclass(frozen=True, slots=True)
class _SavedChunk:
    """One `torch.save` archive inside a data file. It is opened when first read."""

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


def read_distributed(metadata: Path) -> Opened:
    data = read_limited(metadata, MAX_METADATA_BYTES)
    try:
        return _describe(_Unpickler(io.BytesIO(data)).load().state, metadata)
    except (InputError, OSError):
        raise
    except Exception as error:  # a damaged pickle can raise almost anything
        raise InputError(
            f"{metadata}: not usable as torch.distributed.checkpoint metadata: {error!r:.200}. "
            "Save it again with the default file system writer."
        ) from None


def _describe(state: dict[str, Any], metadata: Path) -> Opened:
    items = state["state_dict_metadata"]
    check_limit(metadata, "tensors", len(items), MAX_TENSORS)
    places = {(key.state["fqn"], key.state.get("offset")): at.state for key, at in state["storage_data"].items()}
    files = _data_files(list(places.values()), metadata)
    tensors, others = {}, []
    for name, item in items.items():
        if not isinstance(name, str):
            raise TypeError(f"an item is named {name!r}")
        if "chunks" not in getattr(item, "state", ()):
            others.append(name)
            continue
        properties = item.state["properties"].state
        dtype = properties["dtype"] if isinstance(properties, dict) else properties[0]
        shape = _shape(item.state["size"])
        check_limit(metadata, f"dimensions in {name}", len(shape), MAX_DIMENSIONS)
        boxes = dict.fromkeys((_shape(c.state["offsets"]), _shape(c.state["sizes"])) for c in item.state["chunks"])
        chunks = []
        for corner, sizes in boxes:
            if math.prod(sizes):
                at = places[name, corner]
                path, modified = files[at["relative_path"]]
                chunks.append(_SavedChunk(corner, sizes, name, dtype, path, modified, at["offset"], at["length"]))
        if not _tiled(shape, chunks):
            raise InputError(
                f"{metadata}: the chunks of {name} do not cover its shape {list(shape)} exactly once. "
                "The save may have lost a rank."
            )
        store = StridedStore(str(metadata), ITEMSIZE[dtype], shape, tuple(chunks))
        tensors[name] = StoredTensor(name, dtype, shape, store, 0)
    paths = state.get("planner_data")  # For each name, the keys that were joined to make it.
    nests = {"".join(f"{key}." for key in path[:-1]) for path in paths.values()} if isinstance(paths, dict) else set()
    return Opened({ONLY_RANK: tensors}, [metadata.name, *files], not_tensors(metadata.name, others), frozenset(nests))


def _shape(values: Any) -> Shape:
    shape = tuple(map(operator.index, values))
    if min(shape, default=0) < 0:
        raise ValueError(f"negative size in {shape}")
    return shape


def _data_files(places: list[dict[str, Any]], metadata: Path) -> dict[str, tuple[str, int]]:
    """Each data file's path and modification time, once it is known to be there and whole."""
    needed: dict[str, int] = {}
    for at in places:
        if at.get("transform_descriptors"):
            raise InputError(
                f"{metadata}: saved through {at['transform_descriptors']}, which is not supported. "
                "Save it again without extensions."
            )
        end = sum(_shape((at["offset"], at["length"])))
        needed[at["relative_path"]] = max(needed.get(at["relative_path"], 0), end)
    paths = {name: metadata.parent / inside_folder(metadata, name) for name in needed}
    if missing := sorted(name for name, path in paths.items() if not path.is_file()):
        raise InputError(f"{metadata}: missing data files: {', '.join(missing)}. Copy every rank's files here.")
    files = {}
    for name, path in paths.items():
        status = path.stat()
        if status.st_size < needed[name]:
            with path.open("rb") as stream:
                refuse_placeholder(path, stream.read(64))
            raise InputError(
                f"{path}: truncated: expected {needed[name]} bytes, found {status.st_size}. Copy it again."
            )
        files[name] = str(path), status.st_mtime_ns
    return files


def _tiled(shape: Shape, chunks: list[_SavedChunk]) -> bool:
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
    if math.prod(len(axis) - 1 for axis in cuts) > 1 << 26:
        raise ValueError("too irregular a division into chunks")
    taken = np.zeros([len(axis) - 1 for axis in cuts], bool)
    for span in spans:
        cells = taken[tuple(slice(at[low], at[high]) for at, (low, high) in zip(cell, span, strict=True))]
        if cells.any():
            return False
        cells[...] = True
    return True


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


@lru_cache(maxsize=4096)
def _open_chunk(chunk: _SavedChunk) -> View:
    import torch

    from weightsmith.checkpoint.containers import pickled

    where = f"{chunk.path}: {chunk.name}"
    with open(chunk.path, "rb") as stream:
        window = cast(IO[bytes], _ByteRange(stream, chunk.offset, chunk.length))
        records = pickled.stored_records(window, where)
        tensor = pickled.load(window, where, "meta")
    if (
        isinstance(tensor, torch.Tensor)
        and (pickled.stored_dtype(tensor.dtype, where), tuple(tensor.shape)) == (chunk.dtype, chunk.shape)
        and (view := pickled.locate(tensor, records, chunk.path, chunk.offset))
    ):
        return view
    raise InputError(
        f"{where}: the data is not the {chunk.dtype} {list(chunk.shape)} chunk that .metadata describes. "
        "The files may come from different saves."
    )
