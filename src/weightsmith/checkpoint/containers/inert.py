"""Reads what `torch.save` or `pickle` wrote, without torch, and without running any of it.

Dicts, lists, tuples, texts and numbers come back as they are, `torch.Size` as a tuple and a tensor as a `SavedTensor`.
Everything else is a `Record`. Values may be shared or circular: check a type before use, and print with `brief`.
"""

import contextlib
import os
import struct
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from msgspec import Struct

from weightsmith.checkpoint.containers.archives import Archive
from weightsmith.checkpoint.containers.records import Record, brief
from weightsmith.checkpoint.containers.saved_tensors import BUILDERS, SavedStorage, SavedTensor, as_shape
from weightsmith.checkpoint.containers.unpickling import Machine
from weightsmith.checkpoint.files import read_limited, refuse_placeholder
from weightsmith.checkpoint.limits import MAX_METADATA_BYTES
from weightsmith.checkpoint.tensors import FileStore, Store, read_bytes
from weightsmith.support.errors import InputError

__all__ = ["Loaded", "Record", "SavedTensor", "as_shape", "brief", "expecting", "load_pickle", "load_saved"]

_OLD_MARK = 0x1950A86A20F9469CFC6C
_MISSHAPEN = (ValueError, TypeError, LookupError, AttributeError, EOFError, OverflowError, struct.error)


class Loaded(Struct, frozen=True):
    value: Any
    named: Collection[tuple[str, str]]
    """The module and name of every class and function in the pickle."""


@contextlib.contextmanager
def expecting(where: object, what: str) -> Iterator[None]:
    """For code that takes loaded values apart: one of another form than it expects is bad input."""
    try:
        yield
    except InputError:
        raise
    except _MISSHAPEN as error:
        why = f"it lacks {brief(error.args[0])}" if type(error) is KeyError else f"{error!s:.160}"
        raise InputError(f"{where}: damaged or truncated, or not {what} ({why}). Download or save it again.") from None


def load_pickle(path: Path) -> Loaded:
    """A bare pickle."""
    machine = Machine(read_limited(path, MAX_METADATA_BYTES), BUILDERS, lambda identity: Record("", "persistent", ()))
    with expecting(path, "a pickle"):
        return Loaded(machine.load(), machine.named)


def load_saved(path: Path | str, offset: int = 0, length: int | None = None, where: str = "") -> Loaded:
    """What `torch.save` wrote to a file, or to a range of one. No tensor's data is read."""
    file, where = FileStore(str(path)), where or str(path)
    length = os.path.getsize(path) - offset if length is None else length
    head = _read(file, offset, min(length, 64))
    refuse_placeholder(where, head)
    if head[8:10] == b'{"':
        raise InputError(f"{where}: holds safetensors, not a PyTorch pickle. Rename it to *.safetensors.")
    with expecting(where, "a PyTorch file"):
        if not head.startswith(b"PK"):
            return _load_old(file, offset, length, where)
        archive = Archive(file.path, where, offset, length)

        def locate(key: str) -> tuple[Store, int, int, int]:
            return *archive.locate(f"data/{key}"), archive.checksum(f"data/{key}")

        machine = Machine(archive.pickle(), BUILDERS, lambda identity: SavedStorage(where, locate, identity))
        return Loaded(machine.load(), machine.named)


def _load_old(file: FileStore, offset: int, length: int, where: str) -> Loaded:
    """Before torch 1.6. Nothing says where the pickles end, so more is read until they do."""
    size = 1 << 20
    while size < min(length, MAX_METADATA_BYTES):
        with contextlib.suppress(EOFError):
            return _parse_old(_read(file, offset, size), file, offset, length, where)
        size *= 8
    return _parse_old(_read(file, offset, min(length, MAX_METADATA_BYTES)), file, offset, length, where)


def _parse_old(data: bytes, file: FileStore, offset: int, length: int, where: str) -> Loaded:
    """Five pickles, the last of which lists the storages. Each of those then follows its count of elements."""
    sizes: dict[str, int] = {}
    places: dict[str, tuple[Store, int, int, int]] = {}

    def storage(identity: Any) -> Any:
        if identity[0] == "module":  # A class, with its source.
            return identity[1]
        found = SavedStorage(where, places.__getitem__, identity)
        sizes.setdefault(found.key, found.nbytes)
        return found

    machine = Machine(data, BUILDERS, storage)
    if machine.load() != _OLD_MARK:
        raise ValueError("torch.save did not write it")
    _version, system, value, keys = (machine.load() for _ in range(4))
    if not system["little_endian"]:
        raise InputError(f"{where}: saved on a big-endian machine, which is not supported.")
    end = machine.position
    for key in keys:
        if type(key) is not str or sizes[key] < 0:
            raise ValueError(f"a storage is named {brief(key)}")
        places[key] = file, offset + end + 8, sizes[key], 0
        end += 8 + sizes[key]
    if end > length or len(places) < len(sizes):
        raise InputError(f"{where}: truncated or damaged: expected {end} bytes, found {length}. Download it again.")
    return Loaded(value, machine.named)


def _read(file: FileStore, offset: int, size: int) -> bytes:
    return bytes(read_bytes(file, offset, size))
