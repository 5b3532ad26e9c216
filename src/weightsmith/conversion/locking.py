"""One run at a time in a folder. The system drops the lock when its process dies, so a kill never blocks the next."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

_MARK, _LIBRARY_LOCK = "lock", "lock.held"
LOCK_FILES = frozenset({_MARK, _LIBRARY_LOCK})
"""A folder that was ever locked, and holds anything else, holds one of these."""


class BusyError(Exception):
    """Another run holds the lock."""


@contextlib.contextmanager
def holding(folder: Path) -> Iterator[None]:
    """Afterwards the folder is removed, if nothing else is in it."""
    try:
        import fcntl  # noqa: F401
    except ImportError:
        lock = _by_library
    else:
        lock = _by_flock  # Importing the library would add a quarter to the time of starting up.
    try:
        with lock(folder):
            yield
    finally:
        with contextlib.suppress(OSError):  # It holds work, or the next run is in it already.
            folder.rmdir()


@contextlib.contextmanager
def _by_flock(folder: Path) -> Iterator[None]:
    import fcntl

    path = folder / _MARK
    with path.open("ab") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if not os.path.samestat(os.fstat(lock.fileno()), path.stat()):  # Its owner just finished.
                raise BusyError
        except (BlockingIOError, FileNotFoundError):
            raise BusyError from None
        try:
            yield
        finally:
            _unmark_if_idle(folder)


@contextlib.contextmanager
def _by_library(folder: Path) -> Iterator[None]:
    """Its file is not the mark, as some of its versions delete that on release, and Windows deletes no open file."""
    import filelock

    lock = filelock.FileLock(folder / _LIBRARY_LOCK)
    try:
        lock.acquire(timeout=0.2)  # More than one try, as the first may only clear a dead run's file.
    except filelock.Timeout:
        raise BusyError from None
    try:
        (folder / _MARK).touch()
        yield
    finally:
        try:
            _unmark_if_idle(folder)
        finally:
            lock.release()
        with contextlib.suppress(OSError):  # The next run has it open.
            (folder / _LIBRARY_LOCK).unlink()


def _unmark_if_idle(folder: Path) -> None:
    if LOCK_FILES.issuperset(os.listdir(folder)):
        (folder / _MARK).unlink()
