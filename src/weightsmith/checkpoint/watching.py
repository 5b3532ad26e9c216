"""Notices that a checkpoint's files change while they are in use, as when a trainer saves over them."""

import os
from pathlib import Path

import xxhash

from weightsmith.checkpoint.config import CONFIG_NAME
from weightsmith.checkpoint.contents import Checkpoint
from weightsmith.checkpoint.standard_names import LOADED_FILE, WEIGHT_FILE
from weightsmith.support.errors import InputError
from weightsmith.support.text import listing

_Stamp = tuple[int, int, int] | None


class SourceChangedError(InputError):
    """What was read from the source may be part old and part new."""


class Watch:
    """Make it before the source is opened, since its headers and config may be the first things to change."""

    def __init__(self, source: str | Path, config: str | Path | None = None) -> None:
        path = Path(os.path.expanduser(source))
        self._folder = Path(os.path.realpath(path)) if os.path.isdir(path) else None
        beside = Path(os.path.realpath(path.parent))
        files = self._listed() if self._folder else [beside / path.name, beside / CONFIG_NAME]
        files += [Path(os.path.expanduser(config)).absolute()] if config else []
        self._before = {file: _stamp(file) for file in files}
        self.stamps: dict[Path, _Stamp] = {}

    def follow(self, checkpoint: Checkpoint) -> None:
        """Keeps to the files that the opened source uses."""
        files = [*checkpoint.weight_files, *(checkpoint.folder / name for name in checkpoint.side_files)]
        files += [checkpoint.config.path] if checkpoint.optional_config else []
        self.stamps = {file: self._before[file] if file in self._before else _stamp(file) for file in files}

    @property
    def digest(self) -> str:
        stamps = sorted((os.path.realpath(file), stamp or ()) for file, stamp in self.stamps.items())
        return xxhash.xxh3_64_hexdigest(ascii(stamps).encode())

    def require_unchanged(self) -> None:
        changed = [file for file, stamp in self.stamps.items() if _stamp(file) != stamp]
        added = [file for file in self._listed() if file not in self._before]
        changed += [file for file in added if WEIGHT_FILE.fullmatch(file.name) or LOADED_FILE.fullmatch(file.name)]
        if changed:
            raise SourceChangedError(
                f"{listing([str(file) for file in changed], 3)}: changed during the run, so the result could mix old "
                "and new. Run again once nothing is writing to the source."
            )

    def _listed(self) -> list[Path]:
        if self._folder is None or not os.access(self._folder, os.R_OK):
            return []
        return list(filter(os.path.isfile, self._folder.iterdir()))


def _stamp(file: Path) -> _Stamp:
    """The change time moves on any write, even one that restores the size and the modification time."""
    try:
        descriptor = os.open(file, os.O_RDONLY | os.O_NONBLOCK)  # NFS answers a bare `stat` from its cache.
    except (OSError, ValueError):
        return None
    try:
        status = os.fstat(descriptor)
    finally:
        os.close(descriptor)
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns
