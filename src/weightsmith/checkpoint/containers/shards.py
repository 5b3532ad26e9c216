"""Safetensors or PyTorch files that together hold each name once: one file, numbered shards, or an index."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress

from msgspec import Struct

from weightsmith.checkpoint.containers.container import Opened, not_tensors, require_download
from weightsmith.checkpoint.containers.headers import MLX_FORMAT, read_safetensors, stated_format
from weightsmith.checkpoint.files import inside_folder, parse_object, read_limited
from weightsmith.checkpoint.folders import Folder
from weightsmith.checkpoint.layout_names import MLX
from weightsmith.checkpoint.limits import MAX_INDEX_BYTES, MAX_TENSORS, check_limit
from weightsmith.checkpoint.ranks import ONLY_RANK
from weightsmith.checkpoint.side_files import TRAINER_FILE
from weightsmith.checkpoint.tensors import StoredTensor, Table
from weightsmith.support.errors import InputError
from weightsmith.support.folding import spans, summary
from weightsmith.support.text import listing

SAFETENSORS = ".safetensors"
PICKLES = (".bin", ".pt", ".pth", ".ckpt")
_INDEX = ".index.json"
_NUMBERED = re.compile(r"(.*?)([0-9]{1,9})-of-([0-9]{1,9})(\.[a-z]+)")
_NO_INDEX = "With no index, it is not clear which is meant: remove one, or give a single file."


class Shards(Struct, frozen=True):
    stem: str
    suffixes: tuple[str, ...]
    consolidated: bool = False
    """Whether `consolidated*` counts. It is the same model under other names, so it comes last."""

    def claims(self, names: Sequence[str], location: str) -> list[str]:
        ours = [
            name
            for name in names
            if name.startswith(self.stem)
            and name.removesuffix(_INDEX).endswith(self.suffixes)
            and (self.consolidated or not name.startswith("consolidated"))
        ]
        if indexes := [name for name in ours if name.endswith(_INDEX)]:
            plain = [name for name in indexes if name == f"{self.stem}{self.suffixes[0]}{_INDEX}"] or indexes
            if len(plain) > 1:
                raise InputError(f"{location}: has several indexes: {', '.join(plain)}. Give the one you mean.")
            return plain
        _check_numbering(ours, location)
        return ours

    def takes(self, name: str) -> bool:
        return not self.stem and name.endswith((*self.suffixes, _INDEX))

    def open(self, folder: Folder, files: Sequence[str]) -> Opened:
        if files[0].endswith(_INDEX):
            return _open_indexed(folder, files[0])
        tables, notes, nested_under = _read_files(folder, files)
        table = join_tables(tables.values(), _NO_INDEX)
        for rival in _rivals(folder, files) if self.stem else ():
            other: Table = {}
            with suppress(InputError):  # Its state does not matter, as it is only listed as ignored.
                other = read_safetensors(folder, [rival])[rival]
            join_tables([table, other], _NO_INDEX)
        return Opened({ONLY_RANK: table}, files, notes, nested_under, own_layout=_own_layout(tables))


def join_tables(tables: Iterable[Table], advice: str) -> Table:
    joined: dict[str, StoredTensor] = {}
    for table in tables:
        if twice := sorted(joined.keys() & table.keys()):
            first, second = joined[twice[0]].store.path, table[twice[0]].store.path
            raise InputError(f"{first} and {second}: duplicate tensors: {summary(twice)}. {advice}")
        joined.update(table)
    return joined


def _rivals(folder: Folder, files: Sequence[str]) -> list[str]:
    """Other safetensors beside the chosen ones: harmless unless they hold the same names."""
    others = [name for name in folder.names if name.endswith(SAFETENSORS) and "/" not in name and name not in files]
    return [
        name
        for name in others
        if not name.startswith(("consolidated", "._")) and not TRAINER_FILE.fullmatch(name)
        if (folder.path / name).is_file()
    ]


def _read_files(folder: Folder, files: Sequence[str]) -> tuple[dict[str, Table], list[str], frozenset[str]]:
    """Each file's tensors, notes, and the prefixes that stand for nested dicts."""
    tables = read_safetensors(folder, [name for name in files if not name.endswith(PICKLES)])
    notes: list[str] = []
    nested_under: frozenset[str] = frozenset()
    if pickles := [name for name in files if name.endswith(PICKLES)]:
        require_download(folder)
        from weightsmith.checkpoint.containers.pickled import read_pickled  # Most conversions need no pickles.

        for name, path in zip(pickles, folder.fetch(pickles), strict=True):
            tables[name], others, nests = read_pickled(path)
            notes += not_tensors(name, others)
            nested_under |= nests
        check_limit(folder.location, "tensors", sum(map(len, tables.values())), MAX_TENSORS)
    return tables, notes, nested_under


def _open_indexed(folder: Folder, index: str) -> Opened:
    where = f"{folder.location}/{index}"
    shard_of = _weight_map(folder, index, where)
    files = sorted(set(shard_of.values()))
    if missing := [name for name in files if not folder.has(name)]:
        others = [name for name in folder.names if name.endswith((SAFETENSORS, *PICKLES)) and name not in files]
        stale = f" The index may be stale, as the folder has {listing(others)}." if others else ""
        raise InputError(f"{where}: names files that are missing: {', '.join(missing)}. Download or copy them.{stale}")
    tables, notes, nested_under = _read_files(folder, files)
    lacking: dict[str, list[str]] = {}
    for name, file in shard_of.items():
        if name not in tables[file]:
            lacking.setdefault(file, []).append(name)
    if lacking:
        found = [f"{file} lacks {summary(names)}" for file, names in lacking.items()]
        raise InputError(f"{where}: does not match its shards: {listing(found)}. The index may be stale.")
    table = {name: tables[file][name] for name, file in shard_of.items()}
    strays = [tensor for file in files for name, tensor in tables[file].items() if shard_of.get(name) != file]
    notes += _strays(tables, shard_of)
    return Opened({ONLY_RANK: table}, [index, *files], notes, nested_under, strays, own_layout=_own_layout(tables))


def _own_layout(tables: Mapping[str, Table]) -> str | None:
    """By the first file: a second look at every header would slow down the opening of a large model."""
    tensors = (tensor for file, table in tables.items() if not file.endswith(PICKLES) for tensor in table.values())
    first = next(tensors, None)
    return MLX if first and stated_format(first) == MLX_FORMAT else None


def _strays(tables: Mapping[str, Table], shard_of: Mapping[str, str]) -> Iterator[str]:
    for file, table in tables.items():
        strays = [name for name in table if shard_of.get(name) != file]
        if copies := [name for name in strays if name in shard_of]:
            yield f"Ignored in {file}, as the index names another copy: {summary(copies)}."
        if unlisted := [name for name in strays if name not in shard_of]:
            yield f"Ignored in {file}, as stored but not in the index: {summary(unlisted)}."


def _weight_map(folder: Folder, index: str, where: str) -> dict[str, str]:
    data = read_limited(folder.fetch([index])[0], MAX_INDEX_BYTES)
    check_limit(where, "tensors", data.count(b":") - 16, MAX_TENSORS)  # A few keys are not tensors.
    entries = parse_object(data, where).get("weight_map")
    if not isinstance(entries, dict) or not entries:
        raise InputError(f'{where}: expected a "weight_map" of tensors to files, found {entries!r:.60}.')
    for name, file in entries.items():
        if not isinstance(file, str):
            raise InputError(f"{where}: expected a file name for {name}, found {file!r:.60}.")
    plain = {file: inside_folder(where, file) for file in dict.fromkeys(entries.values())}
    return {name: plain[file] for name, file in entries.items()}


def _check_numbering(files: Sequence[str], location: str) -> None:
    sets: dict[tuple[str, str, str], list[str]] = {}
    for match in filter(None, map(_NUMBERED.fullmatch, files)):
        sets.setdefault((match[1], match[3], match[4]), []).append(match[2])
    for (stem, total, suffix), digits in sets.items():
        found = set(map(int, digits))
        first = 0 if 0 in found and int(total) not in found else 1
        if len(found) != int(total) or max(found) != int(total) - 1 + first:
            absent = (n for n in range(first, int(total) + first) if n not in found)
            gaps = [f"{stem}{n:0{len(digits[0])}}-of-{total}{suffix}" for n, _ in zip(absent, range(20), strict=False)]
            raise InputError(
                f"{location}: has shards {spans(found)} of {int(total)} and no index. "
                + (f"Missing: {', '.join(gaps)}. Download the rest." if gaps else "Remove those that are stale.")
            )
