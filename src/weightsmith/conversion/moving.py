"""Moves and deletes a checkpoint's files, by name. No link is followed, and no file is written over."""

import contextlib
import os
import shutil
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from weightsmith.checkpoint.config import CONFIG_NAME
from weightsmith.support.errors import InputError
from weightsmith.support.portable import c_function, set_owner
from weightsmith.support.text import listing

_AT_CWD, _RENAME_EXCHANGE = -100, 2


def has_entries(folder: Path) -> bool:
    return folder.is_dir() and any(folder.iterdir())


def is_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


def files_in(folder: Path) -> Iterator[str]:
    """Relative names at any depth. A link counts as a file."""
    for path in folder.iterdir():
        if is_folder(path):
            yield from (f"{path.name}/{name}" for name in files_in(path))
        else:
            yield path.name


def delete(folder: Path, names: Collection[str]) -> None:
    for name in _config_first(names):
        (folder / name).unlink()


def remove_empty(folder: Path) -> None:
    """A tree of folders that holds no file."""
    for path in filter(is_folder, list(folder.iterdir())):
        remove_empty(path)
    folder.rmdir()


def move_out(folder: Path, names: Collection[str], place: Path) -> None:
    for name in _config_first(names):
        _move(folder / name, place / name)
    for emptied in {(folder / name).parent for name in names} - {folder}:
        with contextlib.suppress(OSError):  # It holds something else too.
            emptied.rmdir()


def move_in(place: Path, folder: Path) -> None:
    """All that `place` holds, which is then removed."""
    names = _config_first(files_in(place))[::-1]
    if taken := [name for name in names if os.path.lexists(folder / name)]:
        raise InputError(
            f"{folder}: a run was stopped while replacing its files, and {listing(taken)} came since. "
            f"Move that away and run again; or take what you need from {place.parent}, and delete it."
        )
    for name in names:
        _move(place / name, folder / name)
    remove_empty(place)


def _move(source: Path, target: Path) -> None:
    if not target.parent.exists():
        target.parent.mkdir(parents=True)
    source.rename(target)


def _config_first(names: Iterable[str]) -> list[str]:
    """Nothing loads without it, so a folder that lacks some files never looks whole."""
    return sorted(names, key=lambda name: (name != CONFIG_NAME, name))


def take_place(folder: Path, empty: Path) -> None:
    """`empty` is an empty folder, or absent."""
    try:
        folder.rename(empty)
    except FileExistsError:  # Windows renames nothing over a folder.
        empty.rmdir()
        folder.rename(empty)


def exchange(first: Path, second: Path) -> bool:
    """Swaps two names in one step, where the filesystem can."""
    rename = c_function("renameat2")
    return bool(rename and rename(_AT_CWD, bytes(first), _AT_CWD, bytes(second), _RENAME_EXCHANGE) == 0)


def access_of(path: Path) -> tuple[int, int, int]:
    status = path.stat()
    return status.st_mode, status.st_uid, status.st_gid


def copy_access(model: Path, folder: Path) -> None:
    """The group, mode, access lists and owner, as far as this user may set them."""
    _, owner, group = access_of(model)
    set_owner(folder, group=group)
    with contextlib.suppress(OSError):
        shutil.copystat(model, folder)
        set_owner(folder, user=owner)
