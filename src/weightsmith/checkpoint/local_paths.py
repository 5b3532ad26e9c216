"""How a manifest names a path on this machine without publishing it.

It gives the last name and a key. This user's cache resolves the key, wherever the output is moved. Elsewhere,
something of that name beside the output is taken if its bytes fit the key. Nothing depends on where the output is
written, so that the same input gives the same manifest.
"""

import os
from contextlib import suppress
from pathlib import Path

import xxhash

_MOST_STEPS_UP = 3
_SAMPLE_BYTES = 4096
_LEFT_OUT = ".../"
"""Stands for the folders. No hub id begins so."""
_concealed: dict[str, Path] = {}
"""For a verification in the same process, where the cache cannot be written."""


def conceal(path: Path) -> tuple[str, str]:
    """(what may be shown, the key)."""
    key = xxhash.xxh3_64_hexdigest(os.fsencode(path)) + _mark(path)
    _concealed[key] = path
    with suppress(OSError, RuntimeError):
        _entry(key).parent.mkdir(parents=True, exist_ok=True)
        _entry(key).write_bytes(os.fsencode(path))
    return _LEFT_OUT + path.name, key


def reveal(shown: str, key: str, holder: Path) -> str:
    """An absolute path, or `shown` if it is not found. `holder` is the folder of the manifest."""
    if not key.isalnum():
        return shown
    known = [_concealed[key]] if key in _concealed else []
    with suppress(OSError, RuntimeError):
        known.append(Path(os.fsdecode(_entry(key).read_bytes())))
    if there := next((path for path in known if path.is_absolute() and os.path.exists(path)), None):
        return str(there)
    near = (folder / Path(shown).name for folder in [holder, *holder.parents][: _MOST_STEPS_UP + 1])
    return next(
        (str(path) for path in near if path != holder and os.path.exists(path) and key.endswith(_mark(path))), shown
    )


def shortened(name: str) -> str:
    """For a recipe's file, which need not be found again. A layout's folder is named for the layout, and is kept."""
    path = Path(name)
    if not (path.is_absolute() or path.parts[:1] in (("..",), ("~",))):
        return name
    return _LEFT_OUT + "/".join(path.parts[-2 if (path.parent / "layout.yaml").exists() else -1 :])


def _mark(path: Path) -> str:
    """From the middle of its largest file, which tells a model from its fine-tunes. It only guards a guess."""
    sample = b""
    with suppress(OSError, ValueError):
        largest = path if path.is_file() else max(filter(Path.is_file, path.iterdir()), key=_size_and_name)
        with largest.open("rb") as stream:
            stream.seek(largest.stat().st_size // 2)
            sample = stream.read(_SAMPLE_BYTES)
    return xxhash.xxh32_hexdigest(sample)


def _size_and_name(file: Path) -> tuple[int, str]:
    return file.stat().st_size, file.name


def _entry(key: str) -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "weightsmith", "sources", key)
