"""Safetensors headers, validated once so that everything after may trust names, shapes and offsets."""

import math
from collections.abc import Sequence
from typing import Annotated

import msgspec

from weightsmith.checkpoint.dtypes import ITEMSIZE
from weightsmith.checkpoint.files import parse_object, refuse_placeholder
from weightsmith.checkpoint.folders import Folder
from weightsmith.checkpoint.limits import MAX_DIMENSIONS, MAX_HEADER_BYTES, MAX_NAME_LENGTH, MAX_TENSORS, check_limit
from weightsmith.checkpoint.tensors import Store, StoredTensor, Table, read_bytes
from weightsmith.support.errors import InputError

MLX_FORMAT = "mlx"
_Size = Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]
_MAX_ENTRY_BYTES = 4096
_KEPT_HEADER_BYTES = 64 << 20


class _Entry(msgspec.Struct, gc=False):
    dtype: str
    shape: Annotated[tuple[_Size, ...], msgspec.Meta(max_length=MAX_DIMENSIONS)]
    data_offsets: tuple[_Size, _Size]


class _Stated(msgspec.Struct):
    format: object = None


class _Preamble(msgspec.Struct):
    stated: _Stated | None = msgspec.field(name="__metadata__", default=None)


_decode_header = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_decode_entry = msgspec.json.Decoder(_Entry).decode


def read_safetensors(folder: Folder, files: Sequence[str]) -> dict[str, Table]:
    """Each file's tensors."""
    stores = folder.stores(files)
    kept, count, size_so_far = {}, 0, 0
    for store, size in stores:  # Count first, so that a refusal is quick and small.
        header = read_header(store, size)
        count, size_so_far = count + count_tensors(header), size_so_far + len(header)
        check_limit(store.path, "tensors so far", count, MAX_TENSORS)
        if size_so_far < _KEPT_HEADER_BYTES:
            kept[store] = header
    return {
        name: parse_header(kept.get(store) or read_header(store, size), store, size)
        for name, (store, size) in zip(files, stores, strict=True)
    }


def stated_format(tensor: StoredTensor) -> object:
    """The `format` in the header of this tensor's file, which has been validated."""
    length = read_bytes(tensor.store, 0, 8)
    header = read_bytes(tensor.store, 8, int.from_bytes(length, "little"))
    try:
        stated = msgspec.json.decode(header, type=_Preamble).stated
    except msgspec.DecodeError:
        return None
    return stated and stated.format


def read_header(store: Store, size: int) -> bytearray:
    """The JSON header of a file of `size` bytes."""
    head = read_bytes(store, 0, min(size, 64))
    refuse_placeholder(store.path, bytes(head))
    if head.startswith((b"PK\x03\x04", b"GGUF")) and head[8:9] != b"{":
        kind = "a GGUF file, whose name must end in .gguf" if head[0:1] == b"G" else "a zip archive (a PyTorch .bin?)"
        raise InputError(f"{store.path}: is not safetensors but {kind}.")
    length = int.from_bytes(head[:8], "little")
    if size < 8:
        raise _truncated(store, "at least 8", size)
    check_limit(store.path, "bytes of safetensors header", length, MAX_HEADER_BYTES)
    if 8 + length > size:
        raise _truncated(store, f"at least {8 + length}", size)
    return read_bytes(store, 8, length)


def count_tensors(header: bytearray) -> int:
    """Without parsing, so that a limit can be checked first."""
    return header.count(b'"data_offsets"')


def parse_header(header: bytearray, store: Store, size: int) -> dict[str, StoredTensor]:
    try:
        entries = _decode_header(header)
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        raise _damaged(store, f"it is not a JSON object ({error})") from None
    entries.pop("__metadata__", None)
    if len(entries) < count_tensors(header):
        parse_object(bytes(header), store.path)  # names the repeated key
    base = 8 + len(header)
    tensors, spans = {}, []
    for name, raw in entries.items():
        if len(raw) > _MAX_ENTRY_BYTES or len(name) > MAX_NAME_LENGTH:
            check_limit(store.path, "characters in a tensor's name", len(name), MAX_NAME_LENGTH)
            check_limit(store.path, f"bytes describing {name}", len(raw), _MAX_ENTRY_BYTES)
        try:
            entry = _decode_entry(raw)
        except (ValueError, msgspec.DecodeError, RecursionError) as error:
            raise _damaged(store, f"{name}: {error}") from None
        if entry.dtype not in ITEMSIZE:
            raise InputError(f"{store.path}: {name} has dtype {entry.dtype!r}; known are {', '.join(ITEMSIZE)}.")
        begin, end = entry.data_offsets
        needed = math.prod(entry.shape) * ITEMSIZE[entry.dtype]
        if end - begin != needed:
            raise _damaged(store, f"{name} is {entry.dtype} {list(entry.shape)}, {needed} bytes, but has {end - begin}")
        tensors[name] = StoredTensor(name, entry.dtype, entry.shape, store, base + begin)
        spans.append((begin, end, name))
    _check_tiling(spans, store, base, size)
    return tensors


def _check_tiling(spans: list[tuple[int, int, str]], store: Store, base: int, size: int) -> None:
    position, previous = 0, "the header"
    for begin, end, name in sorted(spans):
        if begin < position:
            raise _damaged(store, f"{name} overlaps {previous} by {position - begin} bytes")
        if begin > position:
            raise _damaged(store, f"there is a gap of {begin - position} bytes between {previous} and {name}")
        position, previous = end, name
    if base + position > size:
        raise _truncated(store, str(base + position), size)
    if base + position < size:
        raise _damaged(store, f"it accounts for {base + position} bytes, but the file has {size}")


def _truncated(store: Store, expected: str, size: int) -> InputError:
    return InputError(f"{store.path}: truncated: expected {expected} bytes, found {size}. Download or copy it again.")


def _damaged(store: Store, cause: str) -> InputError:
    return InputError(f"{store.path}: damaged safetensors header: {cause}. Download or save it again.")
