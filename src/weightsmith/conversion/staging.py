"""The hidden folder beside OUT in which a run works: its lock, its journal, and the atomic finish."""

import contextlib
import errno
import fcntl
import json
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from weightsmith.checkpoint.config import CONFIG_NAME
from weightsmith.checkpoint.ranks import Rank
from weightsmith.support.errors import InputError

Digests = dict[tuple[Rank, str], str]
"""By rank and tensor name."""
_AT_CWD, _RENAME_EXCHANGE = -100, 2


class Staging:
    def __init__(self, out: Path) -> None:
        self.out = out
        self.root = out.with_name(f".{out.name}.partial")
        self.new, self._old, self._journal = self.root / "new", self.root / "old", self.root / "journal"
        self._descriptor: int | None = None

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """The kernel drops the lock when its process dies, so a killed run never blocks the next."""
        path = self.root / "lock"
        self.root.mkdir(parents=True, exist_ok=True)
        with path.open("a") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                if not os.path.samestat(os.fstat(lock.fileno()), path.stat()):  # Its owner just finished.
                    raise BlockingIOError
            except (BlockingIOError, FileNotFoundError):
                raise InputError(f"{self.out}: another run is writing it. Wait, or choose another OUT.") from None
            if self._old.exists() and not self.out.exists():  # Killed between the two renames of `publish`.
                self._old.rename(self.out)
            try:
                yield
            finally:
                if self._descriptor is not None:
                    os.close(self._descriptor)
                if not self.interrupted and not self._old.exists():
                    path.unlink()
                    with contextlib.suppress(OSError):  # The next run may be in it already.
                        self.root.rmdir()

    @property
    def interrupted(self) -> bool:
        """Whether work from an earlier run is here."""
        return self._journal.exists() or self.new.exists()

    def _heading(self, fingerprint: str) -> bytes:
        # After an exchange `new` is the former OUT, which must not be written to; its inode tells.
        return f"{fingerprint} {self.new.stat().st_ino}\n".encode()

    def journaled(self, fingerprint: str) -> Digests | None:
        """What an earlier run with this fingerprint finished; None if there was no such run."""
        if not (self._journal.exists() and self.new.exists()):
            return None
        heading, *lines = self._journal.read_bytes().splitlines(keepends=True) or [b""]
        if heading != self._heading(fingerprint):
            return None
        digests = {}
        for line in lines:
            with contextlib.suppress(ValueError, TypeError):  # A line cut short by the kill.
                tensor, stage, name, digest = json.loads(line)
                digests[Rank(tensor, stage), name] = digest
        return digests

    def start(self, fingerprint: str, resumed: bool) -> None:
        if not resumed:
            self.discard()
            self.new.mkdir()
        self._descriptor = os.open(self._journal, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)
        os.write(self._descriptor, b"\n" if resumed else self._heading(fingerprint))

    def record(self, rank: Rank, name: str, digest: str) -> None:
        assert self._descriptor is not None
        os.write(self._descriptor, json.dumps([rank.tensor, rank.stage, name, digest]).encode() + b"\n")

    def discard(self) -> None:
        self._journal.unlink(missing_ok=True)
        for folder in (self.new, self._old):
            if folder.exists():
                for parent, _, _ in os.walk(folder):  # A replaced OUT may hold read-only folders.
                    with contextlib.suppress(PermissionError):
                        os.chmod(parent, 0o700)
                (folder / CONFIG_NAME).unlink(missing_ok=True)  # First, so that a remnant never looks whole.
                shutil.rmtree(folder)

    def publish(self, fsync: bool) -> None:
        """OUT is the old folder or the new one at every moment, where the filesystem can exchange two names."""
        if fsync:
            for path in (*self.new.rglob("*"), self.new):
                _sync(path)
        if not has_entries(self.out):
            self.new.rename(self.out)
        elif not _exchange(self.new, self.out):
            self.out.rename(self._old)
            self.new.rename(self.out)
        if fsync:
            for parent in self.out.parents:  # Any of them may be new.
                if os.access(parent, os.W_OK | os.R_OK):
                    _sync(parent)
        self.discard()


def has_entries(folder: Path) -> bool:
    return folder.is_dir() and any(folder.iterdir())


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno != errno.EINVAL or not path.is_dir():  # Some filesystems cannot sync a folder.
            raise
    finally:
        os.close(descriptor)


def _exchange(first: Path, second: Path) -> bool:
    import ctypes

    rename = getattr(ctypes.CDLL(None), "renameat2", None)
    return bool(rename and rename(_AT_CWD, bytes(first), _AT_CWD, bytes(second), _RENAME_EXCHANGE) == 0)
