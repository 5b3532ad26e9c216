"""The hidden folder beside OUT in which a run works: its lock, its journal, and the finish."""

import contextlib
import json
import os
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from weightsmith.checkpoint.ranks import Rank
from weightsmith.conversion import moving
from weightsmith.conversion.locking import LOCK_FILES, BusyError, holding
from weightsmith.conversion.moving import files_in, has_entries
from weightsmith.conversion.replacing import Replacement, plan_replacement
from weightsmith.support.errors import InputError
from weightsmith.support.portable import open_descriptor, sync
from weightsmith.support.text import listing

Digests = dict[tuple[Rank, str], str]
"""By rank and tensor name."""


class Staging:
    def __init__(self, out: Path) -> None:
        self.out = out
        self.root = out.parent / f".{out.name}.partial"
        self.new, self._leaving, self._old = self.root / "new", self.root / "leaving", self.root / "old"
        self._journal, self._claims = self.root / "journal", self.root / "claims"
        self._descriptor: int | None = None

    @property
    def home(self) -> Path:
        """The folder in which the output's files end up."""
        return self.out

    def to_open(self, folder: Path, weight_files: Sequence[str]) -> Path:
        """What a loader is given, while the output's files are in `folder`."""
        return folder

    def require_replaceable(self, overwrite: bool) -> None:
        if has_entries(self.out) and not overwrite:
            raise InputError(
                f"{self.out}: is not empty. Choose another folder; or add --overwrite, which replaces a checkpoint in "
                "it and keeps the rest."
            )

    def replacement(
        self, weight_files: Collection[str], tensors: Collection[str], others: Mapping[str, bytes]
    ) -> Replacement:
        return plan_replacement(self.out, weight_files, tensors, others)

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        self.root.mkdir(parents=True, exist_ok=True)
        if (found := os.listdir(self.root)) and LOCK_FILES.isdisjoint(found):
            raise InputError(f"{self.root}: is needed for the work, and was not made by weightsmith. Move it away.")
        try:
            with holding(self.root):
                try:
                    self._make_out_whole()
                    yield
                finally:
                    self._close_journal()
        except BusyError:
            raise InputError(f"{self.out}: another run is writing it. Wait, or choose another OUT.") from None

    def _close_journal(self) -> None:
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is not None:
            os.close(descriptor)

    @property
    def interrupted(self) -> bool:
        """Whether work from an earlier run is here."""
        return self._journal.exists() or self.new.exists()

    def _heading(self, fingerprint: str, source: str) -> list[bytes]:
        # After an exchange `new` is the former OUT, which must not be written to; its inode tells.
        return f"{self.new.stat().st_ino} {source} {fingerprint}".encode().split()

    def journaled(self, fingerprint: str, source: str) -> Digests | None:
        """What an earlier run with this fingerprint finished; None if there was no such run."""
        if not (self._journal.exists() and self.new.exists()):
            return None
        heading, *lines = self._journal.read_bytes().splitlines() or [b""]
        found, expected = heading.split(), self._heading(fingerprint, source)
        if len(found) == len(expected) and found[0] == expected[0] and found[1] != expected[1]:
            raise InputError(
                f"{self.out}: cannot be resumed, as the source has changed since the interrupted run. "
                "If the source is now as it should be, leave out --resume to start over."
            )
        if found != expected:
            return None
        return {(Rank(tensor, stage), name): digest for tensor, stage, name, digest in _entries(lines)}

    def start(self, fingerprint: str, source: str, resumed: bool) -> None:
        if not resumed:
            self.discard()
            self.new.mkdir()
            self._inherit_access()
        self._descriptor = open_descriptor(self._journal, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        os.write(self._descriptor, (b"" if resumed else b" ".join(self._heading(fingerprint, source))) + b"\n")

    def _inherit_access(self) -> None:
        """At the start, so that the files are private throughout, and inherit OUT's group."""
        if self.out.exists():
            moving.copy_access(self.out, self.new)

    def record(self, rank: Rank, name: str, digest: str) -> None:
        assert self._descriptor is not None
        os.write(self._descriptor, json.dumps([rank.tensor, rank.stage, name, digest]).encode() + b"\n")

    def claim(self, names: Iterable[str]) -> None:
        """Called before files of these names come here. No other file is ever deleted."""
        with self._claims.open("ab") as claims:
            claims.write(b"\n" + json.dumps(list(names)).encode())

    def clear(self, folder: Path, keep: Collection[str] = ()) -> None:
        lines = self._claims.read_bytes().splitlines() if self._claims.exists() else []
        present = set(files_in(folder)).difference(keep)
        if foreign := present.difference(*_entries(lines)):
            raise InputError(
                f"{folder}: must be emptied, but holds {listing(sorted(foreign))}, which weightsmith did not put "
                "there. Move that away."
            )
        moving.delete(folder, present)

    def discard(self) -> None:
        for folder in (self.new, self._old):
            if folder.exists():
                self.clear(folder)
                moving.remove_empty(folder)
        self._close_journal()  # Windows deletes no open file.
        self._journal.unlink(missing_ok=True)
        self._claims.unlink(missing_ok=True)

    def publish(self, replaced: Collection[str], fsync: bool) -> None:
        """Puts `new` in place of OUT's files `replaced`. Whatever else OUT holds never moves."""
        self.claim(replaced)
        folders = {(self.home / name).parent for name in files_in(self.new)} | set(self.out.parents)
        if fsync:
            for path in [*self.new.rglob("*"), self.new]:
                sync(path)
        if not self._publish_at_once(replaced):
            self._publish_by_file(replaced)
        if fsync:
            for folder in folders:
                if os.access(folder, os.W_OK | os.R_OK):
                    sync(folder)
        self.discard()

    def _publish_at_once(self, replaced: Collection[str]) -> bool:
        if self.out.exists() and moving.access_of(self.out) != moving.access_of(self.new):
            return False
        if not has_entries(self.out):
            moving.take_place(self.new, self.out)
            return True
        tops = {name.partition("/")[0] for name in replaced}
        keeps_nothing = set(os.listdir(self.out)) == tops and set(files_in(self.out)) == set(replaced)
        return keeps_nothing and moving.exchange(self.new, self.out)

    def _publish_by_file(self, replaced: Collection[str]) -> None:
        """The config is the first to leave and the last to come, so a mixture never loads."""
        self._leaving.mkdir(mode=0o700)  # OUT may be private.
        try:
            moving.move_out(self.home, replaced, self._leaving)
            self._leaving.rename(self._old)
        finally:
            self._make_out_whole()

    def _make_out_whole(self) -> None:
        """Takes `_publish_by_file` back if the old files had not all left, and else takes it to its end."""
        if self._leaving.exists():
            moving.move_in(self._leaving, self.home)
        elif self._old.exists() and self.new.exists():
            moving.move_in(self.new, self.home)


def _entries(lines: Iterable[bytes]) -> Iterator[list[Any]]:
    for line in lines:
        with contextlib.suppress(ValueError):  # A line cut short by a kill.
            yield json.loads(line)
