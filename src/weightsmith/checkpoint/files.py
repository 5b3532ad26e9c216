"""Checks and readers that every file of a checkpoint shares."""

import json
from pathlib import Path, PurePosixPath
from typing import Any

from weightsmith.checkpoint.limits import MAX_DEPTH, check_limit
from weightsmith.support.errors import InputError

LFS_POINTER = b"version https://git-lfs"


def refuse_placeholder(where: object, head: bytes) -> None:
    """Name what a failed download leaves in place of a file, given its first bytes."""
    if not head:
        raise InputError(f"{where}: the file is empty (0 bytes). Download or copy it again.")
    if head.startswith(LFS_POINTER):
        raise InputError(f"{where}: is a Git LFS pointer, not the data. Run `git lfs pull` there, or give the hub id.")
    if head.lstrip().lower().startswith((b"<!doctype", b"<html")):
        raise InputError(f"{where}: is a web page, not the file that it links to. Download it again.")


def inside_folder(where: object, name: object) -> str:
    """`name` as a plain relative path. Links are not resolved: a hub cache's files all point outside."""
    if not isinstance(name, str) or not name or not name.isprintable():
        raise InputError(f"{where}: expected a file name, found {name!r}.")
    path = PurePosixPath(name.replace("\\", "/"))
    if path.is_absolute() or ".." in path.parts or name[1:2] == ":":
        raise InputError(f"{where}: {name!r} points outside its folder. Entries must be relative paths without '..'.")
    return str(path)


def read_limited(path: Path, limit: int) -> bytes:
    check_limit(path, "bytes", path.stat().st_size, limit)
    with path.open("rb") as stream:
        data = stream.read(limit)
    refuse_placeholder(path, data[:64])
    return data


def parse_object(data: bytes, where: object) -> dict[str, Any]:
    """A JSON object. A key may be repeated only with the same value."""

    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        found = dict(pairs)
        if len(found) < len(pairs):
            for key, value in pairs:
                if value != found[key]:
                    raise InputError(
                        f"{where}: the key {key!r} is duplicated, as {value!r:.80} and {found[key]!r:.80}. "
                        "Keep the one that is meant."
                    )
        return found

    try:
        value = json.loads(data, object_pairs_hook=unique)
    except json.JSONDecodeError as error:
        near = error.doc[max(error.pos - 20, 0) : error.pos + 20]
        raise InputError(
            f"{where}: not valid JSON at line {error.lineno}, column {error.colno}, near {near!r}: "
            f"{error.msg}. JSON has no comments, trailing commas or single quotes."
        ) from None
    except ValueError as error:
        raise InputError(f"{where}: not valid JSON in UTF-8: {error}") from None
    except RecursionError:
        raise InputError(f"{where}: nested past the limit of {MAX_DEPTH} levels.") from None
    if not isinstance(value, dict):
        raise InputError(f"{where}: expected a JSON object, found {value!r:.60}.")
    return value
