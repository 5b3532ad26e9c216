"""Reads the pickled `.metadata` of a distributed checkpoint, and finds each chunk in the `*.distcp` files."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from msgspec import Struct

from weightsmith.checkpoint.containers.container import Opened, not_tensors, require_download
from weightsmith.checkpoint.containers.distributed_chunks import SavedChunk, from_chunks
from weightsmith.checkpoint.containers.file_evidence import copies_among, written_far_apart
from weightsmith.checkpoint.containers.inert import Record, as_shape, brief, expecting, load_pickle, load_saved
from weightsmith.checkpoint.dtypes import ITEMSIZE, SHORT_NAME
from weightsmith.checkpoint.files import inside_folder, refuse_placeholder
from weightsmith.checkpoint.folders import Folder
from weightsmith.checkpoint.limits import MAX_DEPTH, MAX_NAME_LENGTH, MAX_TENSORS, check_limit
from weightsmith.checkpoint.ranks import ONLY_RANK
from weightsmith.checkpoint.tensors import Shape
from weightsmith.support.boxes import Box
from weightsmith.support.errors import InputError

_WHAT = "torch.distributed.checkpoint metadata"


class _Item(Struct):
    """One tensor, as far as the metadata read so far tell."""

    dtype: str
    shape: Shape
    chunks: dict[Box, SavedChunk] = {}
    """Ranks that save on their own each store what they share; one copy serves."""


class Described:
    """There is one metadata file, or one for each rank. Items that are not `wanted` are neither checked nor listed."""

    def __init__(self, folder: Folder, names: Sequence[str], wanted: Callable[[str], bool] = lambda name: True) -> None:
        require_download(folder)
        folder.fetch([name for name in folder.names if name.endswith(".distcp") and "/" not in name])
        metadata_files = folder.fetch(names)
        self._folder, self._first, self._wanted = folder, metadata_files[0], wanted
        self._items: dict[str, _Item] = {}
        self._objects: dict[str, tuple[str, int, int]] = {}
        self._files: list[str] = []
        self._nests: set[str] = set()
        self.names: list[str] = []  # Of all items, wanted or not.
        self.saved_as = ""  # The folder's name at the time, if the metadata have it.
        for metadata in metadata_files:
            with expecting(metadata, _WHAT):
                self._describe(load_pickle(metadata).value, metadata)

    def opened(self) -> Opened:
        tensors = {
            name: from_chunks(str(self._first), name, item.dtype, item.shape, list(item.chunks.values()))
            for name, item in self._items.items()
        }
        notes = not_tensors(self._first.name, list(filter(self._wanted, self._objects)))
        holders = {chunk.path for item in self._items.values() for chunk in item.chunks.values()}
        warnings = written_far_apart(self._folder, self._files) + copies_among(map(Path, sorted(holders)))
        return Opened({ONLY_RANK: tensors}, self._files, notes, frozenset(self._nests), warnings=warnings)

    def object(self, name: str) -> Any:
        """The inert value of an item that is no tensor, wanted or not; None if there is none."""
        if name not in self._objects:
            return None
        path, offset, length = self._objects[name]
        return load_saved(path, offset, length, f"{path}: {name}").value

    def _describe(self, root: Any, metadata: Path) -> None:
        if type(root) is not Record or root.name != "Metadata":
            raise ValueError(f"it holds {brief(root)}")
        self.saved_as = _folder_name(root.fields.get("storage_meta"))
        entries = root.fields["state_dict_metadata"]
        check_limit(metadata, "tensors", len(entries.keys() | self._items.keys()), MAX_TENSORS)
        places = {_index(key.fields): at.fields for key, at in root.fields["storage_data"].items()}
        files = _data_files(places.values(), metadata)
        self._files += [metadata.name, *files]

        def place(name: str, corner: Shape | None) -> tuple[str, int, int, int]:
            at = places[name, corner]
            return *files[at["relative_path"]], at["offset"], at["length"]

        chunks_left = metadata.stat().st_size  # Items could share one long list.
        for name, entry in entries.items():
            self.names.append(_text(name))
            if "chunks" not in entry.fields:
                path, _, offset, length = place(name, None)
                self._objects[name] = path, offset, length
            elif self._wanted(name):
                item = self._item(name, entry.fields, metadata)
                if (chunks_left := chunks_left - len(entry.fields["chunks"])) < 0:
                    raise ValueError("it lists more chunks than it holds")
                for chunk in entry.fields["chunks"]:
                    corner, sizes = as_shape(chunk.fields["offsets"]), as_shape(chunk.fields["sizes"])
                    if not len(corner) == len(sizes) == len(item.shape):
                        raise ValueError(f"a chunk of {name} has other axes than the whole")
                    if math.prod(sizes) and (corner, sizes) not in item.chunks:
                        item.chunks[corner, sizes] = SavedChunk(corner, sizes, name, item.dtype, *place(name, corner))
        paths = root.fields.get("planner_data")  # For each name, the keys that were joined to make it.
        if type(paths) is dict:
            self._nests |= {_nest(path) for path in paths.values()}

    def _item(self, name: str, fields: Mapping[str, Any], metadata: Path) -> _Item:
        properties = fields["properties"]
        long_name = (properties.fields.get("dtype") or properties.state[0]).name
        dtype, shape = SHORT_NAME.get(long_name, ""), as_shape(fields["size"])
        if dtype not in ITEMSIZE:
            raise InputError(f"{metadata}: {name} has dtype torch.{long_name}, which safetensors cannot hold.")
        item = self._items.setdefault(name, _Item(dtype, shape))
        if (item.dtype, item.shape) != (dtype, shape):
            raise InputError(
                f"{metadata}: has {name} as {dtype} {list(shape)}, and an earlier rank as {item.dtype} "
                f"{list(item.shape)}. The files may come from different saves."
            )
        return item


def _folder_name(storage: Any) -> str:
    path = storage.fields.get("checkpoint_id") if type(storage) is Record else None
    last = path.args[-1] if type(path) is Record and path.args else path  # A Path is pickled whole, or in parts.
    return last.rstrip("/").rpartition("/")[2] if type(last) is str else ""


def _text(value: Any) -> str:
    if type(value) is not str or len(value) > MAX_NAME_LENGTH:
        raise TypeError(f"expected a name, found {brief(value)}")
    return value


def _index(fields: Mapping[str, Any]) -> tuple[str, Shape | None]:
    corner = fields.get("offset")
    return _text(fields["fqn"]), None if corner is None else as_shape(corner)


def _nest(path: Any) -> str:
    return _text("".join(f"{key if type(key) is int else _text(key)}." for key in path[:MAX_DEPTH][:-1]))


def _data_files(places: Iterable[Mapping[str, Any]], metadata: Path) -> dict[str, tuple[str, int]]:
    """Each data file's path and modification time, once it is known to be there and whole."""
    needed: dict[str, int] = {}
    for at in places:
        if at.get("transform_descriptors"):
            raise InputError(
                f"{metadata}: saved through {brief(at['transform_descriptors'])}, which is not supported. "
                "Save it again without extensions."
            )
        end = sum(as_shape((at["offset"], at["length"])))
        name = _text(at["relative_path"])
        needed[name] = max(needed.get(name, 0), end)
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
