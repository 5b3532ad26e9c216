"""Decides whether a folder may be written, before anything is."""

import os
import shutil
from collections.abc import Iterable
from pathlib import Path

from weightsmith.conversion.staging import has_entries
from weightsmith.support.errors import InputError


def resolve_destination(out: str | Path, source_folder: Path | None, inputs: Iterable[Path]) -> Path:
    """OUT with its links resolved. It is replaced as a whole, so it may hold none of `inputs`."""
    if not str(out).strip():
        raise InputError("OUT is empty: name the folder to write")
    folder = Path(out).expanduser().resolve()
    if source_folder and folder.is_relative_to(source_folder.resolve()):
        raise InputError(f"{out}: is the source {source_folder} or lies inside it. Choose a folder outside.")
    for path in inputs:
        if path.resolve().is_relative_to(folder) or path.parent.resolve().is_relative_to(folder):
            raise InputError(f"{out}: holds the input {path}, which would be lost. Choose another folder.")
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{out}: is a file, but OUT must be a folder")
    if os.path.ismount(folder) or Path.cwd().is_relative_to(folder):
        raise InputError(
            f"{out}: is a mount point or holds the current folder, so it cannot be replaced in one step. "
            f"Choose a new folder inside it, such as {Path(out) / 'model'}."
        )
    return folder


def require_replaceable(out: Path, overwrite: bool) -> None:
    if has_entries(out) and not overwrite:
        raise InputError(f"{out}: is not empty. Choose another folder, or replace all of it with --overwrite.")


def require_space(out: Path, needed: int) -> None:
    free = shutil.disk_usage(out.parent).free
    if needed > free:
        raise InputError(
            f"{out}: needs {needed:,} bytes, but its disk has {free:,} free. Free some space, or choose another disk."
        )
