"""PyTorch's `.bin`, `.pt` and `.pth`. torch reads the pickle, weights only; data is read in place."""

import io
import pickle
import re
import struct
import warnings
import zipfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import IO, Any

import torch
from torch import _weights_only_unpickler

from weightsmith.checkpoint.containers.pickle_protocols import in_protocol_2, is_later_protocol
from weightsmith.checkpoint.dtypes import ITEMSIZE, SHORT_NAME
from weightsmith.checkpoint.files import refuse_placeholder
from weightsmith.checkpoint.limits import MAX_DEPTH, MAX_DIMENSIONS, MAX_TENSORS, check_limit
from weightsmith.checkpoint.strided import StridedStore, View
from weightsmith.checkpoint.tensors import FileStore, Shape, Store, StoredTensor
from weightsmith.support.errors import InputError

_PICKLES_BEFORE_DATA = 5  # In the format before zip archives.


@dataclass(frozen=True, slots=True)
class _WholeView:
    corner: Shape
    shape: Shape
    place: View

    def view(self) -> View:
        return self.place


@dataclass(frozen=True, slots=True)
class _LoadedStore:
    """A tensor of a file that cannot be read in place: saved before torch 1.6, or compressed afterwards."""

    path: str
    modified: int
    name: str

    def read_into(self, offset: int, buffer: memoryview) -> None:
        flat = _load_whole(self.path, self.modified)[self.name].view(-1)
        buffer[:] = flat.view(torch.uint8).numpy()[offset : offset + len(buffer)].data


def read_pickled(path: Path) -> tuple[dict[str, StoredTensor], list[str], set[str]]:
    """The file's tensors, nested names joined with dots; its other entries; and the prefixes of nested dicts."""
    with path.open("rb") as stream:
        head = stream.read(64)
        refuse_placeholder(path, head)
        if head[8:10] == b'{"':
            raise InputError(f"{path}: holds safetensors, not a PyTorch pickle. Rename it to *.safetensors.")
        archive = head.startswith(b"PK")
        records = stored_records(stream, str(path)) if archive else {}
        found, others, nests = _flatten(load(stream, str(path), "meta" if archive else "cpu"), str(path))
    tensors = {}
    modified = path.stat().st_mtime_ns
    for name, tensor in found.items():
        dtype, shape = stored_dtype(tensor.dtype, f"{path}: {name}"), tuple(tensor.shape)
        view = locate(tensor, records, str(path))
        store: Store
        if view is None:
            store, start = _LoadedStore(str(path), modified, name), 0
        elif tensor.is_contiguous():
            store, start = FileStore(str(path)), view.start
        else:
            chunk = _WholeView((0,) * len(shape), shape, view)
            store, start = StridedStore(str(path), ITEMSIZE[dtype], shape, (chunk,)), 0
        tensors[name] = StoredTensor(name, dtype, shape, store, start)
    return tensors, others, nests


def load(stream: IO[bytes], where: str, device: str) -> Any:
    stream.seek(0)
    try:
        with warnings.catch_warnings(action="ignore"):
            return _load_weights(stream, device)
    except Exception as error:  # a damaged pickle can raise almost anything
        needed = re.search(r"GLOBAL (\S+)", str(error)) if isinstance(error, pickle.UnpicklingError) else None
        if needed:
            raise InputError(
                f"{where}: this pickle needs {needed[1]}, and only weights are loaded, never code. "
                "If you trust it, load it yourself and save its state dict alone."
            ) from None
        cause = " ".join((str(error).partition("WeightsUnpickler error:")[2] or str(error)).split())
        raise InputError(
            f"{where}: damaged or truncated, or not a weights-only PyTorch file "
            f"({type(error).__name__}: {cause:.100}). Download or save it again."
        ) from None


class _RespeltArchive(torch._C.PyTorchFileReader):
    def get_record(self, name: str) -> bytes:
        data = super().get_record(name)
        return in_protocol_2(data) if name == "data.pkl" else data


def _load_weights(stream: IO[bytes], device: str) -> Any:
    start = stream.read(2)
    stream.seek(0)
    if is_later_protocol(start):
        stream = io.BytesIO(in_protocol_2(stream.read(), _PICKLES_BEFORE_DATA))
    elif start == b"PK":
        respell = is_later_protocol(torch._C.PyTorchFileReader(stream).get_record("data.pkl"))
        stream.seek(0)
        if respell:  # What `torch.load` does for an archive. It has no way to be given another pickle.
            load_archive: Any = torch.serialization._load
            return load_archive(_RespeltArchive(stream), device, _weights_only_unpickler, encoding="utf-8")
    return torch.load(stream, map_location=device, weights_only=True)


def stored_records(stream: IO[bytes], where: str) -> dict[int, int]:
    """The size of each uncompressed storage in torch's zip archive, by the offset of its data."""
    records = {}
    try:
        with zipfile.ZipFile(stream) as archive:
            for member in archive.infolist():
                # Told by its size, as zipfile reads no member that was saved without a checksum.
                if member.filename.endswith("/byteorder") and member.file_size == len("big"):
                    raise InputError(f"{where}: saved on a big-endian machine, which is not supported.")
                if "/data/" in member.filename and member.compress_type == zipfile.ZIP_STORED:
                    stream.seek(member.header_offset + 26)  # the lengths of the name and the extra field
                    skip = sum(struct.unpack("<HH", stream.read(4)))
                    records[member.header_offset + 30 + skip] = member.file_size
    except (zipfile.BadZipFile, struct.error, ValueError, OSError, RuntimeError, EOFError, OverflowError):
        size = stream.seek(0, io.SEEK_END)
        raise InputError(
            f"{where}: truncated or damaged: its {size} bytes are not a whole archive. Download it again."
        ) from None
    return records


def locate(tensor: torch.Tensor, records: Mapping[int, int], path: str, base: int = 0) -> View | None:
    """Where the data of a tensor loaded on the meta device lies, if the archive's directory agrees."""
    storage = tensor.untyped_storage()
    start = getattr(storage, "_checkpoint_offset", None)
    if start is None or records.get(start) != storage.nbytes() or tensor.is_neg() or tensor.is_conj():
        return None
    return View(path, base + start + int(tensor.storage_offset()) * tensor.element_size(), tensor.stride())


def stored_dtype(dtype: torch.dtype, where: str) -> str:
    short = SHORT_NAME.get(str(dtype).removeprefix("torch."))
    if short is None:
        raise InputError(f"{where} has dtype {dtype}, which safetensors cannot hold.")
    return short


@lru_cache(maxsize=2)
def _load_whole(path: str, modified: int) -> dict[str, torch.Tensor]:
    with open(path, "rb") as stream:
        found = _flatten(load(stream, path, "cpu"), path)[0]
    for name, tensor in found.items():
        if tensor.is_meta:
            raise InputError(f"{path}: {name} was saved from the meta device and has no data.")
    return {name: t.detach().resolve_conj().resolve_neg().contiguous() for name, t in found.items()}


def _flatten(state: Any, where: str) -> tuple[dict[str, torch.Tensor], list[str], set[str]]:
    if not isinstance(state, Mapping):
        raise InputError(f"{where}: expected a dict of named tensors, found a {type(state).__name__}.")
    tensors: dict[str, torch.Tensor] = {}
    others, nests = [], set()
    for count, (prefix, key, value) in enumerate(_leaves(state, "", where, 0), 1):
        name = prefix + key
        check_limit(where, "entries", count, MAX_TENSORS)
        if not isinstance(value, torch.Tensor):
            others.append(name)
            continue
        if name in tensors:
            raise InputError(f"{where}: two entries are both named {name} once nested keys are joined.")
        if value.layout != torch.strided or value.is_nested:
            raise InputError(f"{where}: {name} is not a dense tensor. Save it with to_dense().")
        check_limit(where, f"dimensions in {name}", value.ndim, MAX_DIMENSIONS)
        tensors[name] = value
        nests.add(prefix)
    return tensors, others, nests


def _leaves(state: Any, prefix: str, where: str, depth: int) -> Iterator[tuple[str, str, Any]]:
    check_limit(where, "levels of nesting", depth, MAX_DEPTH)
    for key, value in state.items() if isinstance(state, Mapping) else enumerate(state):
        if isinstance(value, Mapping | list | tuple) and value:
            yield from _leaves(value, f"{prefix}{key}.", where, depth + 1)
        else:
            yield prefix, str(key), value
