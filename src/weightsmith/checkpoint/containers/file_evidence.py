"""Signs that ranks' files do not belong together, where they state neither their step nor their rank."""

import os
import re
import zlib
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

from weightsmith.checkpoint.containers.container import MIXED_SAVES
from weightsmith.checkpoint.containers.inert import expecting, load_saved
from weightsmith.checkpoint.folders import Folder, LocalFolder
from weightsmith.support.errors import InputError

_END_BYTES = 1 << 16
_LONGEST_PAUSE = 600
_SLOWEST_COPY = 10e6  # Bytes a second. A copy that keeps no times writes one file after another.


def require_one_step(rank_files: Sequence[Path]) -> None:
    """verl saves each rank's scheduler beside its weights, so a node that missed a save leaves both behind."""
    first_at: dict[int, Path] = {}
    for file in rank_files:
        extra = file.with_name(re.sub(r"^model_", "extra_state_", file.name))
        if extra != file and extra.is_file() and (step := _scheduler_step(extra)) is not None:
            first_at.setdefault(step, extra)
    if len(first_at) > 1:
        (step, one), (other_step, other), *_ = first_at.items()
        raise InputError(f"{other}: is of step {other_step}, and {one.name} of step {step}. {MIXED_SAVES}")


def _scheduler_step(path: Path) -> int | None:
    with suppress(InputError, OSError), expecting(path, "a scheduler's state"):  # The weights do not need it.
        step = load_saved(path).value["lr_scheduler"]["last_epoch"]
        return step if type(step) is int else None
    return None


def written_far_apart(folder: Folder, names: Sequence[str]) -> list[str]:
    """At most one warning. Times prove nothing, as a copy may have been interrupted; a download's say even less."""
    rank_files = folder.fetch(names) if isinstance(folder, LocalFolder) else []
    by_time = sorted((status.st_mtime, status.st_size, file) for file in rank_files for status in [file.stat()])
    for (before, _, earlier), (after, size, later) in pairwise(by_time):
        if after - before > _LONGEST_PAUSE + size / _SLOWEST_COPY:
            return [
                f"{later.name} was written {(after - before) / 60:,.0f} minutes after {earlier.name}. Check that "
                "they are of the same step, as nothing in them can show it"
            ]
    return []


def copies_among(rank_files: Iterable[Path]) -> list[str]:
    """At most one warning. A file's two ends hold weights, and the checksums of an archive."""
    first: dict[tuple[int, int], Path] = {}
    for file in rank_files:
        size = os.path.getsize(file)
        with file.open("rb") as stream:
            head = stream.read(_END_BYTES)
            stream.seek(max(0, size - _END_BYTES))
            mark = size, zlib.crc32(head + stream.read(_END_BYTES))
        if (original := first.setdefault(mark, file)) != file:
            return [f"{file.name} seems to be a copy of {original.name}, though each rank has other weights to save"]
    return []
