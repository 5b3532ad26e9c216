"""A checkpoint's folder, on disk or on the hub, behind one interface."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

from weightsmith.checkpoint.tensors import FileStore, Store
from weightsmith.support.errors import InputError

HUB_ID = re.compile(r"[A-Za-z0-9][\w.-]*/\w[\w.-]*", re.ASCII)
_MAX_SUBFOLDER_ENTRIES = 1000


class Folder(Protocol):
    location: str
    path: Path
    """Where fetched files lie."""
    names: list[str]
    """Relative names of the files at the top and in subfolders, sorted."""
    headers_only: bool
    """Whether whole files are not to be fetched."""

    def has(self, name: str) -> bool: ...

    def fetch(self, names: Sequence[str]) -> list[Path]:
        """The files on this machine."""

    def stores(self, names: Sequence[str]) -> list[tuple[Store, int]]:
        """A way to read each file, and its size."""

    def inner(self, name: str) -> "Folder": ...

    def outer(self) -> "Folder | None": ...


class LocalFolder:
    headers_only = False

    def __init__(self, path: Path) -> None:
        self.location, self.path = str(path), path
        names = []
        for entry in path.iterdir():
            if not entry.is_dir():
                names.append(entry.name)
            elif not entry.name.startswith("."):
                names += [f"{entry.name}/{name}" for name in _sample(entry)]
        self.names = sorted(names)

    def has(self, name: str) -> bool:
        return (self.path / name).is_file()

    def fetch(self, names: Sequence[str]) -> list[Path]:
        for name in names:
            if not self.has(name):
                cause = "a link to a file that is missing" if (self.path / name).is_symlink() else "not a file"
                raise InputError(f"{self.path / name}: is {cause}. Download or copy it again, following links.")
        return [self.path / name for name in names]

    def stores(self, names: Sequence[str]) -> list[tuple[Store, int]]:
        return [(FileStore(str(path)), path.stat().st_size) for path in self.fetch(names)]

    def inner(self, name: str) -> Folder:
        return LocalFolder(self.path / name)

    def outer(self) -> Folder | None:
        return LocalFolder(self.path.parent)


class Subfolder:
    """Of a folder that lists its files at every depth."""

    def __init__(self, outer: Folder, name: str) -> None:
        self._outer, self._prefix, self.headers_only = outer, f"{name}/", outer.headers_only
        self.location, self.path = f"{outer.location}/{name}", outer.path / name
        self.names = [each.removeprefix(self._prefix) for each in outer.names if each.startswith(self._prefix)]

    def has(self, name: str) -> bool:
        return self._outer.has(self._prefix + name)

    def fetch(self, names: Sequence[str]) -> list[Path]:
        return self._outer.fetch([self._prefix + name for name in names])

    def stores(self, names: Sequence[str]) -> list[tuple[Store, int]]:
        return self._outer.stores([self._prefix + name for name in names])

    def inner(self, name: str) -> Folder:
        return Subfolder(self, name)

    def outer(self) -> Folder | None:
        return self._outer


def _sample(folder: Path) -> list[str]:
    """Enough of a subfolder to say what it holds. One that cannot be read holds nothing of ours."""
    try:
        with os.scandir(folder) as entries:
            return [entry.name for entry, _ in zip(entries, range(_MAX_SUBFOLDER_ENTRIES), strict=False)]
    except OSError:
        return []
