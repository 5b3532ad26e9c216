"""Joins the files that were selected into one table of tensors per rank."""

from collections.abc import Iterable, Sequence
from contextlib import suppress

from weightsmith.checkpoint import headers
from weightsmith.checkpoint.files import inside_folder, parse_object, read_limited
from weightsmith.checkpoint.folders import Folder
from weightsmith.checkpoint.limits import MAX_INDEX_BYTES, MAX_TENSORS, check_limit
from weightsmith.checkpoint.selection import PICKLES, RANK_FILE, SAFETENSORS, Selection, listing
from weightsmith.checkpoint.tensors import StoredTensor
from weightsmith.support.errors import InputError
from weightsmith.support.folding import spans, summary

Table = dict[str, StoredTensor]
_KEPT_HEADER_BYTES = 64 << 20


class ShardReader:
    def __init__(self, folder: Folder, *, may_download: bool) -> None:
        self.folder, self.may_download = folder, may_download
        self.notes: list[str] = []
        self.used: set[str] = set()

    def read(self, selection: Selection) -> list[Table]:
        self.used.update(selection.files)
        if selection.kind == "ranks":
            return self._ranks(selection.files)
        if selection.kind == "index":
            return [self._indexed(selection.files[0])]
        if selection.kind == "distributed":
            return [self._distributed(selection.files[0])]
        advice = "With no index, it is not clear which is meant: remove one, or give a single file."
        table = self._join(self._tables(selection.files).values(), advice)
        for rival in selection.rivals:
            if (self.folder.path / rival).is_file():
                other: Table = {}
                with suppress(InputError):  # its state does not matter, as it is only listed as ignored
                    other = self._safetensors([rival])[rival]
                self._join([table, other], advice)
        return [table]

    def _ranks(self, files: list[str]) -> list[Table]:
        parts: dict[int, dict[str, str]] = {}
        for match in filter(None, map(RANK_FILE.fullmatch, files)):
            parts.setdefault(int(match[1]), {})[match[2]] = match[0]
        if absent := set(range(max(parts))) - parts.keys():
            raise InputError(
                f"{self.folder.location}: has rank {spans(parts)}, but not rank {spans(absent)}. "
                f"Copy model-rank-{min(absent)}-part-*.safetensors here."
            )
        for rank, found in parts.items():
            if all(map(str.isdecimal, found)) and max(map(int, found)) >= len(found):
                self.notes.append(f"Rank {rank} has parts {spans(map(int, found))}: one may be missing.")
        tables = self._safetensors(files)
        advice = "A rank may hold each tensor once: remove the stale part."
        return [self._join([tables[name] for name in parts[r].values()], advice) for r in range(len(parts))]

    def _indexed(self, index: str) -> Table:
        where = f"{self.folder.location}/{index}"
        shard_of = self._weight_map(index, where)
        files = sorted(set(shard_of.values()))
        if missing := [name for name in files if not self.folder.has(name)]:
            others = [n for n in self.folder.names if n.endswith((SAFETENSORS, *PICKLES)) and n not in files]
            stale = f" The index may be stale, as the folder has {listing(others)}." if others else ""
            raise InputError(
                f"{where}: names files that are missing: {', '.join(missing)}. Download or copy them.{stale}"
            )
        self.used.update(files)
        tables = self._tables(files)
        lacking: dict[str, list[str]] = {}
        for name, file in shard_of.items():
            if name not in tables[file]:
                lacking.setdefault(file, []).append(name)
        if lacking:
            found = [f"{file} lacks {summary(names)}" for file, names in lacking.items()]
            raise InputError(f"{where}: does not match its shards: {listing(found)}. The index may be stale.")
        for file, table in tables.items():
            strays = [name for name in table if shard_of.get(name) != file]
            if copies := [name for name in strays if name in shard_of]:
                self.notes.append(f"Ignored in {file}, as the index names another copy: {summary(copies)}.")
            if unlisted := [name for name in strays if name not in shard_of]:
                self.notes.append(f"Ignored in {file}, as stored but not in the index: {summary(unlisted)}.")
        return {name: tables[file][name] for name, file in shard_of.items()}

    def _weight_map(self, index: str, where: str) -> dict[str, str]:
        data = read_limited(self.folder.fetch([index])[0], MAX_INDEX_BYTES)
        check_limit(where, "tensors", data.count(b":") - 16, MAX_TENSORS)  # a few keys are not tensors
        entries = parse_object(data, where).get("weight_map")
        if not isinstance(entries, dict) or not entries:
            raise InputError(f'{where}: expected a "weight_map" of tensors to files, found {entries!r:.60}.')
        for name, file in entries.items():
            if not isinstance(file, str):
                raise InputError(f"{where}: expected a file name for {name}, found {file!r:.60}.")
        plain = {file: inside_folder(where, file) for file in dict.fromkeys(entries.values())}
        return {name: plain[file] for name, file in entries.items()}

    def _tables(self, files: Sequence[str]) -> dict[str, Table]:
        pickles = [name for name in files if name.endswith(PICKLES)]
        tables = self._safetensors([name for name in files if not name.endswith(PICKLES)])
        if pickles:
            self._require_download()
            from weightsmith.checkpoint.pickled import read_pickled

            for name, path in zip(pickles, self.folder.fetch(pickles), strict=True):
                tables[name], others = read_pickled(path)
                self._note_others(name, others)
            check_limit(self.folder.location, "tensors", sum(map(len, tables.values())), MAX_TENSORS)
        return tables

    def _safetensors(self, files: Sequence[str]) -> dict[str, Table]:
        stores = self.folder.stores(files)
        kept, count, size_so_far = {}, 0, 0
        for store, size in stores:  # count first, so that a refusal is quick and small
            header = headers.read_header(store, size)
            count, size_so_far = count + headers.count_tensors(header), size_so_far + len(header)
            check_limit(store.path, "tensors so far", count, MAX_TENSORS)
            if size_so_far < _KEPT_HEADER_BYTES:
                kept[store] = header
        return {
            name: headers.parse_header(kept.get(store) or headers.read_header(store, size), store, size)
            for name, (store, size) in zip(files, stores, strict=True)
        }

    def _distributed(self, metadata: str) -> Table:
        from weightsmith.checkpoint.distributed import read_distributed

        self._require_download()
        data = [name for name in self.folder.names if name.endswith(".distcp") and "/" not in name]
        self.used.update(data)
        table, others = read_distributed(self.folder.fetch([metadata, *data])[0])
        self._note_others(metadata, others)
        return table

    def _require_download(self) -> None:
        if not self.may_download:
            raise InputError(
                f"{self.folder.location}: has only pickled weights, which have no header to read alone. "
                f"Run `hf download {self.folder.location}` and give the folder."
            )

    def _note_others(self, file: str, names: list[str]) -> None:
        if names:
            roots = dict.fromkeys(name.partition(".")[0] + ".*" * ("." in name) for name in names)
            self.notes.append(f"Ignored in {file}, as they are not tensors: {listing(list(roots))}.")

    @staticmethod
    def _join(tables: Iterable[Table], advice: str) -> Table:
        joined: Table = {}
        for table in tables:
            if twice := sorted(joined.keys() & table.keys()):
                first, second = joined[twice[0]].store.path, table[twice[0]].store.path
                raise InputError(f"{first} and {second}: duplicate tensors: {summary(twice)}. {advice}")
            joined.update(table)
        return joined
