"""A GGUF file, or the parts of a split one."""

from collections.abc import Sequence

from weightsmith.checkpoint import gguf_format as gguf
from weightsmith.checkpoint.containers.container import Opened
from weightsmith.checkpoint.containers.gguf_header import GgufHeader, read_header
from weightsmith.checkpoint.containers.shards import join_tables
from weightsmith.checkpoint.folders import Folder
from weightsmith.checkpoint.layout_names import GGUF
from weightsmith.checkpoint.limits import MAX_TENSORS, check_limit
from weightsmith.checkpoint.metadata import Entry
from weightsmith.checkpoint.ranks import ONLY_RANK
from weightsmith.support.errors import InputError
from weightsmith.support.text import listing

_SAME_MODEL = "The parts must come from one model and keep their numbers. Download or copy them again."


class Gguf:
    def claims(self, names: Sequence[str], location: str) -> list[str]:
        models = {gguf.whole_name(name): name for name in reversed(names) if gguf.is_gguf(name)}
        if len(models) > 1:
            raise InputError(f"{location}: has several GGUF files: {listing(sorted(models.values()), 20)}. Give one.")
        return list(models.values())

    def takes(self, name: str) -> bool:
        return gguf.is_gguf(name)

    def open(self, folder: Folder, files: Sequence[str]) -> Opened:
        parts = gguf.parts_with(files[0])
        if len(parts) > 1 and (missing := [name for name in parts if not folder.has(name)]):
            raise InputError(
                f"{folder.location}/{files[0]}: is one of {len(parts)} parts. Missing: {listing(missing)}. "
                "Download the rest into the same folder."
            )
        headers, notes, count = [], [], 0
        for number, (store, size) in enumerate(folder.stores(parts)):
            header = read_header(store, size)
            _check_numbering(store.path, header, number, len(parts))
            check_limit(store.path, "tensors so far", count := count + len(header.tensors), MAX_TENSORS)
            if header.spare_bytes:
                notes.append(f"Ignored in {parts[number]}: {header.spare_bytes:,} bytes after the last tensor.")
            headers.append(header)
        metadata = headers[0].metadata
        stated = metadata.get(gguf.TENSOR_COUNT_KEY, Entry("i32", count)).value
        if len(parts) > 1 and stated != count:
            raise InputError(
                f"{folder.location}/{parts[0]}: {gguf.TENSOR_COUNT_KEY} is {stated!a:.40}, "
                f"but the parts hold {count} tensors. {_SAME_MODEL}"
            )
        return Opened(
            {ONLY_RANK: join_tables((header.tensors for header in headers), _SAME_MODEL)},
            parts,
            notes,
            metadata=metadata,
            own_layout=GGUF,
            own_name=gguf.whole_name(files[0]),
            header_digests=[header.digest for header in headers],
        )


def _check_numbering(where: str, header: GgufHeader, number: int, count: int) -> None:
    stated_number = header.metadata.get(gguf.PART_NUMBER_KEY, Entry("u16", 0)).value
    stated_count = header.metadata.get(gguf.PART_COUNT_KEY, Entry("u16", 1)).value or 1  # A merged file says 0.
    if (stated_number, stated_count) != (number, count):
        raise InputError(
            f"{where}: by its name, expected {gguf.PART_NUMBER_KEY} {number} and {gguf.PART_COUNT_KEY} {count}; found "
            f"{stated_number!a:.40} and {stated_count!a:.40}. Parts are named like NAME-00001-of-00003.gguf. "
            f"{_SAME_MODEL}"
        )
