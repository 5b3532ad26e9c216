"""Decides whether a folder or a file may be written, before anything is."""

import contextlib
import os
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path

from weightsmith.checkpoint.gguf_format import is_gguf, whole_name
from weightsmith.conversion.file_staging import FileStaging
from weightsmith.conversion.staging import Staging
from weightsmith.support.errors import InputError

_MOST_LINKS = 40  # The kernel follows no more.


def staging_for(out: Path) -> Staging:
    return FileStaging(out) if is_gguf(out.name) else Staging(out)


def resolve_destination(out: str | Path, source_folder: Path | None, inputs: Iterable[Path]) -> Path:
    path = Path(os.path.expanduser(out))
    return _resolve_file(path, inputs) if is_gguf(path.name) else _resolve_folder(out, source_folder, inputs)


def _resolve_file(out: Path, inputs: Iterable[Path]) -> Path:
    """A link of that name is replaced, not followed: in a hub cache it leads to a file that others share."""
    if whole_name(out.name) != out.name:
        raise InputError(f"{out}: is named like one part of a split file. Give {whole_name(out.name)}.")
    staging = FileStaging(Path(os.path.realpath(out.parent), out.name))
    old = {staging.home / name for name in staging.old_files()}
    for path in inputs:
        places = {Path(os.path.realpath(path)), Path(os.path.realpath(path.parent), path.name)}
        if places & old or any(_lies_in(home, staging.root) for home in _homes(path)):
            raise InputError(f"{out}: would replace the input {path}. Choose another name.")
    return staging.out


def _resolve_folder(out: str | Path, source_folder: Path | None, inputs: Iterable[Path]) -> Path:
    """OUT with its links resolved. Neither it nor the folder that a run works in may hold one of `inputs`."""
    if not str(out).strip():
        raise InputError("OUT is empty: name the folder to write")
    folder = Path(os.path.realpath(os.path.expanduser(out)))
    with contextlib.suppress(FileNotFoundError):
        folder.stat()  # Fails on a loop of links.
    if source_folder and _lies_in(folder, source_folder):
        raise InputError(f"{out}: is the source {source_folder} or lies inside it. Choose a folder outside.")
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{out}: is a file, but OUT must be a folder")
    if os.path.ismount(folder):
        raise InputError(
            f"{out}: is a mount point, so files cannot be moved into it from the folder beside it. "
            f"Choose a new folder inside it, such as {Path(out) / 'model'}."
        )
    homes = {home: path for path in inputs for home in _homes(path)}
    for place in (folder, Staging(folder).root):
        if held := [path for home, path in homes.items() if _lies_in(home, place)]:
            raise InputError(f"{place}: holds the input {held[0]}, which could be lost. Move it, or change OUT.")
    if _lies_in(Path.cwd(), folder):
        raise InputError(
            f"{out}: is or holds the current folder, so it cannot be replaced in one step. "
            f"Run from outside it, or choose a new folder such as {Path(out) / 'model'}."
        )
    if folder.exists() and not os.access(folder, os.W_OK):
        raise InputError(f"{out}: is read-only. Make it writable, or choose another folder.")
    return folder


def _homes(path: Path) -> Iterator[Path]:
    """The folder of the file, and of each link on the way to it."""
    for _ in range(_MOST_LINKS):
        yield (home := Path(os.path.realpath(path.parent)))
        if not path.is_symlink():
            return
        path = home / path.readlink()


def _lies_in(path: Path, folder: Path) -> bool:
    """By identity, since a second mount or a filesystem that ignores case gives one folder two names."""
    return folder.exists() and any(each.exists() and each.samefile(folder) for each in (path, *path.parents))


def require_space(out: Path, needed: int) -> None:
    free = shutil.disk_usage(out.parent).free
    if needed > free:
        raise InputError(
            f"{out}: needs {needed:,} bytes, but its disk has {free:,} free. Free some space, or choose another disk."
        )
