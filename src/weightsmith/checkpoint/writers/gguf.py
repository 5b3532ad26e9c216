"""One GGUF file, or numbered parts of which the first holds the keys."""

import struct
from collections.abc import Mapping, Sequence

from msgspec import Struct

from weightsmith.checkpoint import gguf_format as gguf
from weightsmith.checkpoint.config import Config
from weightsmith.checkpoint.metadata import NUMBER_CODES, STRING, Entry, Metadata
from weightsmith.checkpoint.ranks import ONLY_RANK, Rank
from weightsmith.checkpoint.writers.writer import FileLayout, Header
from weightsmith.support.errors import InputError

_TYPE_NUMBERS = {name: number for number, name in gguf.TENSOR_TYPES.items()}
_PART_OVERHEAD = 192  # The counts, the three keys of a part, and the padding before the data.


class GgufWriter(Struct, frozen=True):
    name: str = "model.gguf"
    metadata: Metadata = {}

    @property
    def ranked(self) -> bool:
        return False

    def lay_out(self, ranks: Mapping[Rank, Sequence[Header]], config: Config | None, most: int) -> list[FileLayout]:
        headers, keys = ranks[ONLY_RANK], _keys(self.metadata)
        parts = _parts(headers, most, sum(map(len, keys)))
        if len(parts) == 1:
            return [_file(self.name, keys, headers)]
        if len(parts) > gguf.MOST_PARTS:
            raise InputError(f"{self.name}: {len(parts)} parts are too many for GGUF. Raise --max-shard-size.")
        files = []
        for number, (name, part) in enumerate(zip(gguf.part_names(self.name, len(parts)), parts, strict=True)):
            numbering = {
                gguf.PART_NUMBER_KEY: Entry("u16", number),
                gguf.PART_COUNT_KEY: Entry("u16", len(parts)),
                gguf.TENSOR_COUNT_KEY: Entry("i32", len(headers)),
            }
            files.append(_file(name, [*([] if number else keys), *_keys(numbering)], part))
        return files


def _parts(headers: Sequence[Header], most: int, key_bytes: int) -> list[list[Header]]:
    parts: list[list[Header]] = [[]]
    size = _PART_OVERHEAD + key_bytes
    for header in headers:
        more = len(_listed(header, 0)) + gguf.padded(header.nbytes)
        if parts[-1] and size + more > most:
            parts.append([])
            size = _PART_OVERHEAD
        parts[-1].append(header)
        size += more
    return parts


def _file(name: str, keys: Sequence[bytes], headers: Sequence[Header]) -> FileLayout:
    starts, end = {}, 0
    for header in headers:
        starts[header.name] = end
        end += gguf.padded(header.nbytes)
    counts = struct.pack("<IQQ", gguf.VERSION, len(headers), len(keys))
    head = b"".join([gguf.MAGIC, counts, *keys, *(_listed(header, starts[header.name]) for header in headers)])
    head = head.ljust(gguf.padded(len(head)), b"\0")
    return FileLayout(name, head, len(head) + end, {tensor: len(head) + at for tensor, at in starts.items()})


def _listed(header: Header, offset: int) -> bytes:
    name, axes = header.name, len(header.shape)
    if header.dtype not in _TYPE_NUMBERS:
        raise InputError(f"{name}: is in {header.dtype}, which GGUF cannot hold.")
    if len(name.encode()) > gguf.LONGEST_TENSOR_NAME or axes > gguf.MOST_AXES:
        raise InputError(
            f"{name} {list(header.shape)}: GGUF takes names of up to {gguf.LONGEST_TENSOR_NAME} bytes, "
            f"and up to {gguf.MOST_AXES} axes. Change the recipe."
        )
    described = struct.pack(f"<I{axes}QIQ", axes, *reversed(header.shape), _TYPE_NUMBERS[header.dtype], offset)
    return _strings([name]) + described


def _keys(metadata: Metadata) -> list[bytes]:
    return [_strings([key]) + _value(key, entry) for key, entry in metadata.items()]


def _value(key: str, entry: Entry) -> bytes:
    kind, items = entry.item_type, entry.value if entry.is_array else [entry.value]
    start = struct.pack("<I", gguf.VALUE_TYPES.index(kind))
    if entry.is_array:
        start = struct.pack("<I", gguf.VALUE_TYPES.index("array")) + start + struct.pack("<Q", len(items))
    try:
        return start + (
            _strings(items) if kind == STRING else struct.pack(f"<{len(items)}{NUMBER_CODES[kind]}", *items)
        )
    except (struct.error, OverflowError, UnicodeEncodeError) as error:
        raise InputError(f"{key}: {entry.value!a:.60} cannot be stored as {entry.type}: {error}.") from None


def _strings(texts: Sequence[str]) -> bytes:
    stored = bytearray()
    for text in texts:
        data = text.encode("utf-8", "surrogateescape")
        stored += len(data).to_bytes(8, "little")
        stored += data
    return bytes(stored)
