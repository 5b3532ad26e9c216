"""Reads the pickled `.metadata` of a distributed checkpoint, and finds each chunk in the `*.distcp` files."""

import io
import math
import operator
import pickle
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from weightsmith.checkpoint.containers.container import Opened, not_tensors
from weightsmith.checkpoint.containers.distributed_chunks import SavedChunk, from_chunks
from weightsmith.checkpoint.dtypes import ENCODINGS, SHORT_NAME
from weightsmith.checkpoint.files import inside_folder, read_limited, refuse_placeholder
from weightsmith.checkpoint.limits import MAX_DIMENSIONS, MAX_METADATA_BYTES, MAX_TENSORS, check_limit
from weightsmith.checkpoint.ranks import ONLY_RANK
from weightsmith.checkpoint.tensors import Shape
from weightsmith.support.boxes import Box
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


@dataclass
class _Item:
    """One tensor, as far as the metadata read so far tell."""

    dtype: str
    shape: Shape
    chunks: dict[Box, SavedChunk] = field(default_factory=dict)
    """Ranks that save on their own each store what they share; one copy serves."""


@dataclass
class _Description:
    items: dict[str, _Item] = field(default_factory=dict)
    files: list[str] = field(default_factory=list)
    others: list[str] = field(default_factory=list)
    nests: set[str] = field(default_factory=set)


def read_distributed(metadata_files: Sequence[Path]) -> Opened:
    """There is one metadata file, or one for each rank."""
    found = _Description()
    for metadata in metadata_files:
        data = read_limited(metadata, MAX_METADATA_BYTES)
        try:
            _describe(_Unpickler(io.BytesIO(data)).load().state, metadata, found)
        except (InputError, OSError):
            raise
        except Exception as error:  # a damaged pickle can raise almost anything
            raise InputError(
                f"{metadata}: not usable as torch.distributed.checkpoint metadata: {error!r:.200}. "
                "Save it again with the default file system writer."
            ) from None
    first = metadata_files[0]
    tensors = {
        name: from_chunks(str(first), name, item.dtype, item.shape, list(item.chunks.values()))
        for name, item in found.items.items()
    }
    return Opened({ONLY_RANK: tensors}, found.files, not_tensors(first.name, found.others), frozenset(found.nests))


def _describe(state: dict[str, Any], metadata: Path, found: _Description) -> None:
    entries = state["state_dict_metadata"]
    check_limit(metadata, "tensors", len(entries.keys() | found.items.keys()), MAX_TENSORS)
    places = {(key.state["fqn"], key.state.get("offset")): at.state for key, at in state["storage_data"].items()}
    files = _data_files(list(places.values()), metadata)
    found.files += [metadata.name, *files]
    for name, entry in entries.items():
        if not isinstance(name, str):
            raise TypeError(f"an item is named {name!r}")
        if "chunks" not in getattr(entry, "state", ()):
            found.others.append(name)
            continue
        item = _item(name, entry.state, metadata, found)
        for chunk in entry.state["chunks"]:
            corner, sizes = _shape(chunk.state["offsets"]), _shape(chunk.state["sizes"])
            if not len(corner) == len(sizes) == len(item.shape):
                raise ValueError(f"a chunk of {name} has other axes than the whole")
            if math.prod(sizes) and (corner, sizes) not in item.chunks:
                at = places[name, corner]
                place = (*files[at["relative_path"]], at["offset"], at["length"])
                item.chunks[corner, sizes] = SavedChunk(corner, sizes, name, item.dtype, *place)
    paths = state.get("planner_data")  # For each name, the keys that were joined to make it.
    if isinstance(paths, dict):
        found.nests |= {"".join(f"{key}." for key in path[:-1]) for path in paths.values()}


def _item(name: str, state: dict[str, Any], metadata: Path, found: _Description) -> _Item:
    properties = state["properties"].state
    dtype = ENCODINGS[properties["dtype"] if isinstance(properties, dict) else properties[0]].name
    shape = _shape(state["size"])
    check_limit(metadata, f"dimensions in {name}", len(shape), MAX_DIMENSIONS)
    item = found.items.setdefault(name, _Item(dtype, shape))
    if (item.dtype, item.shape) != (dtype, shape):
        raise InputError(
            f"{metadata}: has {name} as {dtype} {list(shape)}, and an earlier rank as {item.dtype} "
            f"{list(item.shape)}. The files may come from different saves."
        )
    return item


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
