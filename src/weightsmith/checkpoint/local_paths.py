"""How a manifest names a path on this machine without publishing it.

It gives a key, which this user's cache resolves wherever the output is moved. For other machines it also gives the way
from the output, if that is short and passes through no folder that says who or where the user is.
"""

import os
from contextlib import suppress
from pathlib import Path

import xxhash

_MOST_STEPS_UP = 3
_FAR = "..."
"""Stands for the folders that are left out. No hub id begins so."""


def conceal(path: Path, holder: Path) -> tuple[str, str]:
    """(what may be shown, the key). `holder` is the folder of the manifest."""
    key = xxhash.xxh3_64_hexdigest(os.fsencode(path))
    with suppress(OSError, RuntimeError):  # With no cache to write to, a far source takes --source.
        _entry(key).parent.mkdir(parents=True, exist_ok=True)
        _entry(key).write_bytes(os.fsencode(path))
    return _short_way(path, holder) or f"{_FAR}/{path.name}", key


def reveal(shown: str, key: str, holder: Path) -> str:
    """An absolute path, unless it is far and this machine does not know the key."""
    with suppress(OSError, RuntimeError, ValueError):
        if key.isalnum() and Path(known := os.fsdecode(_entry(key).read_bytes())).exists() and known:
            return known
    return shown if shown.startswith(f"{_FAR}/") else os.path.normpath(holder / shown)


def shortened(name: str) -> str:
    """For a file that need not be found again."""
    return f"{_FAR}/{Path(name).name}" if os.path.isabs(name) or name.startswith(("../", "..\\", "~")) else name


def _short_way(path: Path, holder: Path) -> str | None:
    for steps, shared in enumerate([holder, *holder.parents][: _MOST_STEPS_UP + 1]):
        if path.is_relative_to(shared):
            is_telling = shared == shared.parent or Path(os.path.expanduser("~")).parent.is_relative_to(shared)
            return None if is_telling else Path(*[".."] * steps, path.relative_to(shared)).as_posix()
    return None


def _entry(key: str) -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "weightsmith", "sources", key)
