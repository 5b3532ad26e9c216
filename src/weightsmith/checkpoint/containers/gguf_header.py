"""One GGUF file's header, validated once so that everything after may trust keys, shapes and offsets."""

import math
import struct

import xxhash
from msgspec import Struct

from weightsmith.checkpoint import gguf_format as gguf
from weightsmith.checkpoint.dtypes import ENCODINGS
from weightsmith.checkpoint.files import refuse_placeholder
from weightsmith.checkpoint.limits import (
    MAX_HEADER_BYTES,
    MAX_ITEMS,
    MAX_KEYS,
    MAX_NAME_LENGTH,
    MAX_TENSORS,
    check_limit,
)
from weightsmith.checkpoint.metadata import ARRAY, NUMBER_CODES, STRING, Entry
from weightsmith.checkpoint.tensors import Store, StoredTensor, read_bytes
from weightsmith.support.errors import InputError

_FIRST_READ = 1 << 20
_LENGTH = struct.Struct("<Q")
_MOST_ELEMENTS = 2**63 - 1


class GgufHeader(Struct, frozen=True):
    metadata: dict[str, Entry]
    tensors: dict[str, StoredTensor]
    digest: str
    """XXH3-128 of all that comes before the first tensor."""
    spare_bytes: int
    """After the last tensor and its padding."""


def read_header(store: Store, size: int) -> GgufHeader:
    cursor = _Cursor(store, size)
    _check_start(cursor)
    tensor_count, key_count = cursor.number("u64"), cursor.number("u64")
    check_limit(store.path, "tensors", tensor_count, MAX_TENSORS)
    check_limit(store.path, "metadata keys", key_count, MAX_KEYS)
    metadata: dict[str, Entry] = {}
    for _ in range(key_count):
        key = cursor.name("key")
        if key in metadata:
            raise cursor.damaged(f"the key {key} appears twice")
        metadata[key] = _entry(cursor, key)
    listed = [_listed_tensor(cursor) for _ in range(tensor_count)]
    alignment = _alignment(cursor, metadata)
    tensors, end = _placed(cursor, listed, alignment)
    head = min(gguf.padded(cursor.at, alignment), size) if tensors else cursor.at
    cursor.reach(head)
    digest = xxhash.xxh3_128_hexdigest(memoryview(cursor.data)[:head])
    return GgufHeader(metadata, tensors, digest, max(size - gguf.padded(end, alignment), 0))


class _Cursor:
    """A header does not state its length, so more of the file is fetched as it is needed."""

    def __init__(self, store: Store, size: int) -> None:
        self.store, self.size = store, size
        self.data, self.at, self.items = b"", 0, 0

    def reach(self, end: int) -> None:
        if end <= len(self.data):
            return
        if end > self.size:
            raise InputError(
                f"{self.store.path}: truncated or damaged: expected at least {end} bytes of GGUF header, "
                f"found a file of {self.size}. Download or copy it again."
            )
        check_limit(self.store.path, "bytes of GGUF header", end, MAX_HEADER_BYTES)
        ahead = min(max(_FIRST_READ, 2 * len(self.data)), self.size, MAX_HEADER_BYTES)
        more = read_bytes(self.store, len(self.data), max(end, ahead) - len(self.data))
        self.data += more

    def take(self, count: int) -> bytes:
        self.reach(self.at + count)
        self.at += count
        return self.data[self.at - count : self.at]

    def numbers(self, kind: str, count: int) -> list[int]:
        code = NUMBER_CODES[kind]
        return list(struct.unpack(f"<{count}{code}", self.take(count * struct.calcsize(f"<{code}"))))

    def number(self, kind: str) -> int:
        return self.numbers(kind, 1)[0]

    def strings(self, count: int) -> list[str]:
        """One tight loop, as a vocabulary and its merges come to most of a million."""
        self.reach(self.at + 8 * count)
        found, at, data, length_at = [], self.at, self.data, _LENGTH.unpack_from
        held = len(data)
        for _ in range(count):
            start = at + 8
            if start > held or (at := start + length_at(data, start - 8)[0]) > held:
                self.reach(start)
                at = start + length_at(self.data, start - 8)[0]
                self.reach(at)
                data, held = self.data, len(self.data)
            found.append(data[start:at].decode("utf-8", "surrogateescape"))
        self.at = at
        return found

    def name(self, of: str) -> str:
        start, length = self.at, self.number("u64")
        if not 0 < length <= MAX_NAME_LENGTH:
            raise self.damaged(f"the {of} at byte {start} has a name of {length} bytes, not 1 to {MAX_NAME_LENGTH}")
        name = self.take(length).decode("utf-8", "surrogateescape")
        if not name.isprintable():
            raise self.damaged(f"the {of} at byte {start} has the name {name!a:.80}, which is not text")
        return name

    def damaged(self, cause: str) -> InputError:
        return InputError(f"{self.store.path}: damaged GGUF header: {cause}. Download or convert it again.")


def _check_start(cursor: _Cursor) -> None:
    where = cursor.store.path
    cursor.reach(min(cursor.size, 64))
    refuse_placeholder(where, cursor.data[:64])
    magic = cursor.take(4)
    if magic in (b"lmgg", b"fmgg", b"tjgg"):
        raise InputError(f"{where}: is in the GGML format that came before GGUF. Convert the model again.")
    if magic != gguf.MAGIC:
        raise InputError(f"{where}: is not a GGUF file: expected it to begin with GGUF, found {magic!r}.")
    version = cursor.number("u32")
    if version and not version & 0xFFFF:
        raise InputError(f"{where}: is a big-endian GGUF file. Swap it with the gguf package's gguf-convert-endian.")
    if version not in (2, gguf.VERSION):
        advice = "Convert the model again." if version < 2 else "It is damaged, or needs a newer weightsmith."
        raise InputError(f"{where}: expected GGUF version 2 or 3, found {version}. {advice}")


def _value_type(cursor: _Cursor, key: str) -> str:
    number = cursor.number("u32")
    if number >= len(gguf.VALUE_TYPES):
        raise cursor.damaged(f"{key} has the unknown value type {number}")
    return gguf.VALUE_TYPES[number]


def _entry(cursor: _Cursor, key: str) -> Entry:
    kind = _value_type(cursor, key)
    if kind != "array":
        return Entry(kind, cursor.strings(1)[0] if kind == STRING else cursor.number(kind))
    kind, count = _value_type(cursor, key), cursor.number("u64")
    if kind == "array":
        raise cursor.damaged(f"{key} is an array of arrays, which no engine reads")
    cursor.items += count
    check_limit(cursor.store.path, f"items of metadata, with {key}", cursor.items, MAX_ITEMS)
    return Entry(kind + ARRAY, cursor.strings(count) if kind == STRING else cursor.numbers(kind, count))


def _listed_tensor(cursor: _Cursor) -> StoredTensor:
    """Its start is counted from the data's, which is not known yet."""
    name, axes = cursor.name("tensor"), cursor.number("u32")
    if axes > gguf.MOST_AXES:
        raise cursor.damaged(f"{name} has {axes} axes, and the format allows {gguf.MOST_AXES}")
    shape = tuple(reversed(cursor.numbers("u64", axes)))
    number, start = cursor.number("u32"), cursor.number("u64")
    if number not in gguf.TENSOR_TYPES:
        raise InputError(
            f"{cursor.store.path}: {name} has the unknown ggml type {number}. "
            "The file is damaged, or was made by a fork or another version of ggml."
        )
    encoding = ENCODINGS[gguf.TENSOR_TYPES[number]]
    if math.prod(filter(None, shape)) > _MOST_ELEMENTS:
        raise cursor.damaged(f"{name} has the impossible shape {list(shape)}")
    if (shape[-1] if shape else 1) % encoding.elements:
        raise cursor.damaged(f"{name} is {list(shape)}, but rows of {encoding.name} come in {encoding.elements}s")
    return StoredTensor(name, encoding.name, shape, cursor.store, start)


def _alignment(cursor: _Cursor, metadata: dict[str, Entry]) -> int:
    entry = metadata.get(gguf.ALIGNMENT_KEY, Entry("u32", gguf.ALIGNMENT))
    if entry.type != "u32" or entry.value.bit_count() != 1:
        raise cursor.damaged(f"{gguf.ALIGNMENT_KEY} must be a u32 power of two, found {entry.type} {entry.value!a:.40}")
    return int(entry.value)


def _placed(cursor: _Cursor, listed: list[StoredTensor], alignment: int) -> tuple[dict[str, StoredTensor], int]:
    """The tensors, and where the last ends. Like llama.cpp, it wants them in the order listed, with no gaps."""
    base = gguf.padded(cursor.at, alignment)
    tensors: dict[str, StoredTensor] = {}
    end, previous = 0, "the header"
    for tensor in listed:
        name, expected = tensor.name, gguf.padded(end, alignment)
        if name in tensors:
            raise cursor.damaged(f"the tensor {name} appears twice")
        if tensor.start != expected:
            fault = "overlaps" if tensor.start < end else "does not follow"
            raise cursor.damaged(f"{name} {fault} {previous}: expected offset {expected}, found {tensor.start}")
        tensors[name] = StoredTensor(name, tensor.dtype, tensor.shape, tensor.store, base + tensor.start)
        end, previous = tensor.start + tensor.nbytes, name
    if tensors and base + end > cursor.size:
        raise InputError(
            f"{cursor.store.path}: truncated: expected {base + end} bytes, found {cursor.size}. "
            "Download or copy it again."
        )
    return tensors, base + end
