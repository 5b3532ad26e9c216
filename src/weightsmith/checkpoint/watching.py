"""Notices that a checkpoint's files change while they are in use, as when a trainer saves over them."""

import os
from pathlib import Path

import xxhash

from weightsmith.checkpoint.config import CONFIG_NAME
from weightsmith.checkpoint.contents import Checkpoint
from weightsmith.checkpoint.folders import LocalFolder
from weightsmith.checkpoint.runs import find_weights, folders_around
from weightsmith.checkpoint.standard_names import LOADED_FILE, WEIGHT_FILE
from weightsmith.checkpoint.tensors import FileStore
from weightsmith.support.errors import InputError
from weightsmith.support.portable import NO_WAIT, open_descriptor
from weightsmith.support.text import listing

_NEVER_READ = ("optim_world_size_", "extra_state_world_size_")
_Stamp = tuple[int, int, int] | None


class SourceChangedError(InputError):
    """What was read from the source may be part old and part new."""


class Watch:
    """Make it before the source is opened, since its headers and config may be the first things to change."""

    def __init__(self, source: str | Path, config: str | Path | None = None) -> None:
        path = Path(os.path.expanduser(source))
        folders = _folders_read(Path(os.path.realpath(path))) if os.path.isdir(path) else []
        self._folder = folders[0] if folders else None
        beside = Path(os.path.realpath(path.parent))
        files = [file for folder in folders for file in _listed(folder)] or [beside / path.name, beside / CONFIG_NAME]
        if config:
            given = Path(os.path.expanduser(config)).absolute()
            files += [given / CONFIG_NAME, *_listed(Path(os.path.realpath(given)))] if os.path.isdir(given) else [given]
        self._before = {file: _stamp(file) for file in files}
        self.stamps: dict[Path, _Stamp] = {}

    def follow(self, checkpoint: Checkpoint) -> None:
        """Keeps to the files that the opened source uses."""
        stores = (file.store for file in checkpoint.side_files.values())
        files = [*checkpoint.weight_files, *(Path(store.path) for store in stores if isinstance(store, FileStore))]
        files += [checkpoint.optional_config.path] if checkpoint.optional_config else []
        self.stamps = {file: self._before[file] if file in self._before else _stamp(file) for file in files}

    @property
    def digest(self) -> str:
        stamps = sorted((os.path.realpath(file), stamp or ()) for file, stamp in self.stamps.items())
        return xxhash.xxh3_64_hexdigest(ascii(stamps).encode())

    def require_unchanged(self) -> None:
        changed = [file for file, stamp in self.stamps.items() if _stamp(file) != stamp]
        added = [file for file in _listed(self._folder) if file not in self._before]
        changed += [file for file in added if WEIGHT_FILE.fullmatch(file.name) or LOADED_FILE.fullmatch(file.name)]
        if changed:
            raise SourceChangedError(
                f"{listing([str(file) for file in changed], 3)}: changed during the run, so the result could mix old "
                "and new. Run again once nothing is writing to the source."
            )


def _folders_read(given: Path) -> list[Path]:
    """The one with the weights first. Opening reports any trouble in finding them."""
    try:
        found = find_weights(LocalFolder(given))
        return [folder.path for folder in folders_around(found)]
    except (InputError, OSError):
        return [given]


def _listed(folder: Path | None) -> list[Path]:
    if folder is None or not os.access(folder, os.R_OK):
        return []
    return [file for file in folder.iterdir() if os.path.isfile(file) and not file.name.startswith(_NEVER_READ)]


def _stamp(file: Path) -> _Stamp:
    """The change time moves on any write, even one that restores the size and the modification time."""
    try:
        descriptor = open_descriptor(file, os.O_RDONLY | NO_WAIT)  # NFS answers a bare `stat` from its cache.
    except (OSError, ValueError):
        return None
    try:
        status = os.fstat(descriptor)
    finally:
        os.close(descriptor)
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns
