"""Safetensors files: numbered shards with an index, or a set of parts for each rank."""

import json
from collections.abc import Mapping, Sequence

from weightsmith.checkpoint.config import Config
from weightsmith.checkpoint.containers.rank_files import rank_file_name
from weightsmith.checkpoint.dtypes import ENCODINGS, IN_SAFETENSORS
from weightsmith.checkpoint.ranks import ONLY_RANK, Rank
from weightsmith.checkpoint.writers.writer import FileLayout, Header
from weightsmith.support.errors import InputError

INDEX_NAME = "model.safetensors.index.json"
_USUAL_FORMAT = "pt"
_EMPTY_HEADER_BYTES = 48  # The length, the metadata and the alignment.
_MAX_HEADER_BYTES = 90_000_000  # The safetensors library refuses 100 MB.


class IndexedWriter:
    ranked = False

    def __init__(self, stated_format: str = _USUAL_FORMAT, always_indexed: bool = False) -> None:
        self.stated_format, self.always_indexed = stated_format, always_indexed

    def lay_out(self, ranks: Mapping[Rank, Sequence[Header]], config: Config | None, most: int) -> list[FileLayout]:
        parts = _parts(ranks[ONLY_RANK], most)
        stems = [f"model-{n + 1:05}-of-{len(parts):05}" for n in range(len(parts))] if len(parts) > 1 else ["model"]
        files = [
            _file(f"{stem}.safetensors", part, ONLY_RANK, self.stated_format)
            for stem, part in zip(stems, parts, strict=True)
        ]
        if len(files) == 1 and not self.always_indexed:
            return files
        total = sum(file.size - len(file.head) for file in files)
        weight_map = {name: file.name for file in files for name in file.offsets}
        index = json.dumps({"metadata": {"total_size": total}, "weight_map": weight_map}, indent=2, sort_keys=True)
        return [*files, FileLayout(INDEX_NAME, index.encode() + b"\n", len(index) + 1)]


class RankWriter:
    ranked = True

    def lay_out(self, ranks: Mapping[Rank, Sequence[Header]], config: Config | None, most: int) -> list[FileLayout]:
        pipelined = any(rank.stage for rank in ranks)
        return [
            _file(rank_file_name(rank, pipelined, number), part, rank)
            for rank, headers in ranks.items()
            for number, part in enumerate(_parts(headers, most))
        ]


def _parts(headers: Sequence[Header], most: int) -> list[list[Header]]:
    """Each part's size counts its own header too."""
    parts: list[list[Header]] = [[]]
    data = text = 0
    for header in headers:
        nbytes = header.nbytes
        described = len(json.dumps(header.name)) + len(str(header.shape)) + 48 + 2 * len(str(most))
        total = _EMPTY_HEADER_BYTES + text + described + data + nbytes
        if parts[-1] and (total > most or text + described > _MAX_HEADER_BYTES):
            parts.append([])
            data = text = 0
        parts[-1].append(header)
        data, text = data + nbytes, text + described
    return parts


def _file(name: str, headers: Sequence[Header], rank: Rank, stated_format: str = _USUAL_FORMAT) -> FileLayout:
    described: dict[str, object] = {"__metadata__": {"format": stated_format}}
    starts, end = {}, 0
    # Widest elements first keeps every tensor aligned for readers that map the file.
    for header in sorted(headers, key=lambda header: -ENCODINGS[header.dtype].nbytes):
        if header.dtype not in IN_SAFETENSORS:
            raise InputError(f"{header.name}: is in {header.dtype}, which safetensors cannot hold. Use --dequantize.")
        start = starts[header.name] = end
        end += header.nbytes
        described[header.name] = {"dtype": header.dtype, "shape": header.shape, "data_offsets": (start, end)}
    text = json.dumps(described, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    head = len(text).to_bytes(8, "little") + text
    return FileLayout(name, head, len(head) + end, {tensor: len(head) + at for tensor, at in starts.items()}, rank)
