"""Which of OUT's files are the old checkpoint, and so are replaced. Any other is kept, or stops the run."""

import os
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

import xxhash
from msgspec import Struct

from weightsmith.checkpoint.containers.headers import parse_header, read_header
from weightsmith.checkpoint.containers.selection import container_of_folder
from weightsmith.checkpoint.files import parse_object, read_limited
from weightsmith.checkpoint.limits import MAX_INDEX_BYTES
from weightsmith.checkpoint.manifest import MANIFEST_NAME, read_manifest
from weightsmith.checkpoint.standard_names import LOADED_FILE, PAPER, TEMPLATE_FOLDERS, WEIGHT_FILE
from weightsmith.checkpoint.tensors import FileStore
from weightsmith.conversion.moving import files_in, has_entries, is_folder
from weightsmith.support.errors import InputError
from weightsmith.support.text import listing

_SHARD = re.compile(r".*\.(safetensors|bin|pt|pth)")
_ADAPTER = re.compile(r"adapter_(config\.json|model\.(safetensors|bin))")
_MODULE = re.compile(r"'(\w+)\.\w+'")


class Replacement(Struct, frozen=True):
    old: frozenset[str] = frozenset()
    """The files that go."""
    kept: tuple[str, ...] = ()
    withheld: tuple[str, ...] = ()
    """The new output's papers, such as a README, of which OUT has its own."""

    @property
    def notes(self) -> list[str]:
        notes = [f"kept in OUT, as no part of a checkpoint: {listing(self.kept)}"] if self.kept else []
        return notes + [f"OUT has its own {name}, so the source's was not carried" for name in self.withheld]


def plan_replacement(
    out: Path, weight_files: Collection[str], tensors: Collection[str], others: Mapping[str, bytes]
) -> Replacement:
    """The arguments describe the new output. Raises InputError if it cannot stand beside what must be kept."""
    if not has_entries(out):
        return Replacement()
    files = _loadable_files(out)
    old = _old_checkpoint(out, files, weight_files)
    if not old and (models := [path.name for path in sorted(out.iterdir()) if _holds_checkpoint(path)]):
        raise InputError(
            f"{out}: is not a checkpoint, but a folder of them ({listing(models)}). "
            f"Name a folder inside it, such as {out / 'converted'}."
        )
    old |= {name for name in files & others.keys() if _digest(out / name) == xxhash.xxh3_128_hexdigest(others[name])}
    rest = files - old
    withheld = {name for name in rest & others.keys() if PAPER.fullmatch(name)}
    blocking = {name for name in (*weight_files, *others) if name not in withheld and _is_taken(out, name, old)}
    blocking |= {name for name in rest if LOADED_FILE.fullmatch(name)}
    blocking |= set(_rival_weights(out, rest, weight_files, tensors))
    if blocking:
        raise InputError(
            f"{out}: holds {listing(sorted(blocking))}, which would be written over or loaded with the new model, "
            "but is not known to be part of an old one. Move that away, or choose another folder."
        )
    kept = {name.partition("/")[0] for name in rest} | set(os.listdir(out)) - {name.partition("/")[0] for name in old}
    return Replacement(frozenset(old), tuple(sorted(kept)), tuple(sorted(withheld)))


def _loadable_files(out: Path) -> set[str]:
    """Those at the top, and in the only subfolders that a loader opens."""
    files = {path.name for path in out.iterdir() if not is_folder(path)}
    return files | {f"{top}/{name}" for top in TEMPLATE_FOLDERS if is_folder(out / top) for name in files_in(out / top)}


def _is_checkpoint(names: Collection[str]) -> bool:
    return MANIFEST_NAME in names or any(map(WEIGHT_FILE.fullmatch, names))


def _holds_checkpoint(path: Path) -> bool:
    return is_folder(path) and os.access(path, os.R_OK) and _is_checkpoint(os.listdir(path))


def _old_checkpoint(out: Path, files: set[str], new_weight_files: Collection[str]) -> set[str]:
    """The files under a loader's own names, the files that those name, and what a conversion carried here."""
    if not _is_checkpoint(files):
        return set()
    old = {name for name in files if WEIGHT_FILE.fullmatch(name) or LOADED_FILE.fullmatch(name)}
    for path in [out / name for name in old if name.endswith((".index.json", "config.json"))]:
        with suppress(InputError, AttributeError):  # A damaged checkpoint must be replaceable too.
            old |= _named_in(path) if path.is_file() else set()
    with suppress(InputError):
        if manifest := read_manifest(out):
            old |= {name for name in files & manifest.files.keys() if _digest(out / name) == manifest.files[name]}
    return files & {*old, *new_weight_files, MANIFEST_NAME}


def _named_in(path: Path) -> set[str]:
    """An index's shards, or the code that a config has a loader import."""
    content = parse_object(read_limited(path, MAX_INDEX_BYTES), path)
    shards = filter(_SHARD.fullmatch, map(str, content.get("weight_map", {}).values()))
    return {*shards, *(f"{module}.py" for module in _MODULE.findall(str(content.get("auto_map"))))}


def _digest(path: Path) -> str | None:
    return xxhash.xxh3_128_hexdigest(path.read_bytes()) if path.is_file() else None


def _is_taken(out: Path, name: str, old: Collection[str]) -> bool:
    """Whether something that stays has this name, or stands where a folder on its way must be."""
    top = name.partition("/")[0]
    first = name if is_folder(out / top) else top
    return first not in old and os.path.lexists(out / first)


def _rival_weights(out: Path, rest: set[str], weight_files: Collection[str], tensors: Collection[str]) -> Iterator[str]:
    """Files that would be read with the new weights or in place of them. A golden, say, is neither."""
    for name in rest:
        try:
            if _ADAPTER.fullmatch(name) or name in container_of_folder(sorted([name, *weight_files]), str(out))[1]:
                yield name
        except InputError:  # A shard of something else.
            yield name
        if name.endswith(".safetensors") and (out / name).is_file():
            store, size = FileStore(str(out / name)), (out / name).stat().st_size
            with suppress(InputError):
                if any(tensor in tensors for tensor in parse_header(read_header(store, size), store, size)):
                    yield name
