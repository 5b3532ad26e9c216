"""Lays tensors out in safetensors files, so that workers can write each straight to its offset."""

import json
import math
import re
from collections.abc import Mapping, Sequence

from msgspec import Struct

from weightsmith.checkpoint.dtypes import ITEMSIZE
from weightsmith.checkpoint.tensors import Shape
from weightsmith.support.errors import InputError

INDEX_NAME = "model.safetensors.index.json"
Entry = tuple[str, str, Shape]
"""Name, dtype and shape."""

_UNITS = {"": 1, "K": 10**3, "M": 10**6, "G": 10**9, "T": 10**12}
_UNITS |= {"KI": 1 << 10, "MI": 1 << 20, "GI": 1 << 30, "TI": 1 << 40}
_EMPTY_HEADER_BYTES = 48  # The length, the metadata and the alignment.
_MAX_HEADER_BYTES = 90_000_000  # The safetensors library refuses 100 MB.


class FileLayout(Struct, frozen=True):
    name: str
    header: bytes
    offsets: Mapping[str, int]
    """Each tensor's first byte in the file."""
    size: int


def parse_size(size: int | str) -> int:
    """Bytes from `5GB`, `500 MiB` or a plain number."""
    found = re.fullmatch(r"(\d{1,20}(?:\.\d+)?)\s*((?:[KMGT]I?)?)B?", str(size).strip().upper())
    if not found or (count := int(float(found[1]) * _UNITS[found[2]])) < 1:
        raise InputError(f"--max-shard-size: expected a size such as 5GB or 500MiB, found {size!r}")
    return count


def lay_out(entries: Sequence[Entry], max_bytes: int, rank: int | None) -> list[FileLayout]:
    """Files of at most `max_bytes`, header included; a tensor larger than that gets a file to itself."""
    parts: list[list[Entry]] = [[]]
    data = header = 0
    for entry in entries:
        name, dtype, shape = entry
        nbytes = math.prod(shape) * ITEMSIZE[dtype]
        described = len(json.dumps(name)) + len(str(shape)) + 48 + 2 * len(str(max_bytes))
        total = _EMPTY_HEADER_BYTES + header + described + data + nbytes
        if parts[-1] and (total > max_bytes or header + described > _MAX_HEADER_BYTES):
            parts.append([])
            data = header = 0
        parts[-1].append(entry)
        data, header = data + nbytes, header + described
    return [_file(_file_name(rank, part, len(parts)), members) for part, members in enumerate(parts)]


def index_file(files: Sequence[FileLayout]) -> bytes:
    total = sum(file.size - len(file.header) for file in files)
    weight_map = {name: file.name for file in files for name in file.offsets}
    index = {"metadata": {"total_size": total}, "weight_map": weight_map}
    return json.dumps(index, indent=2, sort_keys=True).encode() + b"\n"


def _file_name(rank: int | None, part: int, parts: int) -> str:
    if rank is not None:
        return f"model-rank-{rank}-part-{part}.safetensors"
    return "model.safetensors" if parts == 1 else f"model-{part + 1:05}-of-{parts:05}.safetensors"


def _file(name: str, entries: Sequence[Entry]) -> FileLayout:
    described: dict[str, object] = {"__metadata__": {"format": "pt"}}
    starts, end = {}, 0
    # Widest elements first keeps every tensor aligned for readers that map the file.
    for tensor, dtype, shape in sorted(entries, key=lambda entry: -ITEMSIZE[entry[1]]):
        starts[tensor] = end
        end += math.prod(shape) * ITEMSIZE[dtype]
        described[tensor] = {"dtype": dtype, "shape": shape, "data_offsets": (starts[tensor], end)}
    text = json.dumps(described, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    header = len(text).to_bytes(8, "little") + text
    offsets = {tensor: len(header) + start for tensor, start in starts.items()}
    return FileLayout(name, header, offsets, len(header) + end)
