"""Writes a set of lazy tensors and small files as a checkpoint folder, resumably, and loses nothing."""

import contextlib
import errno
import os
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

import xxhash
from msgspec import Struct

from weightsmith.checkpoint.config import CONFIG_NAME, Config
from weightsmith.checkpoint.ranks import Rank
from weightsmith.checkpoint.watching import SourceChangedError, Watch
from weightsmith.checkpoint.writers.writer import FileLayout, Header, Writer
from weightsmith.conversion import jobs
from weightsmith.conversion.destination import require_space, staging_for
from weightsmith.conversion.jobs import Job, UnwritableError
from weightsmith.conversion.moving import delete, has_entries
from weightsmith.conversion.replacing import Replacement
from weightsmith.conversion.staging import Digests, Staging
from weightsmith.conversion.threads import for_each, write_on_threads
from weightsmith.plan.model import Assertion, Output
from weightsmith.plan.nodes import Node
from weightsmith.support.errors import InputError, cause
from weightsmith.support.portable import bytes_on_disk, open_descriptor, reserve
from weightsmith.support.progress import Progress, silent


class Contents(Struct, frozen=True):
    """Everything that the folder will hold."""

    outputs: Sequence[Output]
    config: Config | None
    writer: Writer
    max_shard_bytes: int
    small_files: Mapping[str, bytes]
    closing_files: Callable[[Digests, Sequence[FileLayout]], Mapping[str, bytes]]
    """The files that depend on the tensors' digests, or on the weight files' heads."""
    identity: bytes = b""
    """Differs whenever the recipe or an option does."""
    assertions: Sequence[Assertion] = ()
    source: Watch | None = None


class RunOptions(Struct, frozen=True):
    overwrite: bool = False
    resume: bool = False
    fsync: bool = False
    ray: str | None = None
    progress: Progress = silent
    approve: Callable[[Path], bool] | None = None
    """Asked of the finished folder before it replaces an old checkpoint."""


class Written(Struct, frozen=True):
    files: tuple[str, ...]
    reused: int
    """Tensors that an earlier run had finished."""
    notes: tuple[str, ...]
    left_in: Path | None = None
    """Where the folder is, if it was not approved."""


def write_folder(contents: Contents, out: Path, settings: RunOptions) -> Written:
    staging = staging_for(out)
    try:
        with staging.locked():
            return _Run(contents, staging, settings).run()
    except OSError as error:
        advice = " Free some space, then add --resume." if error.errno in (errno.ENOSPC, errno.EDQUOT) else ""
        raise InputError(f"{out}: not written: {cause(error)} ({error.filename or out}).{advice}") from None


class _Run:
    def __init__(self, contents: Contents, staging: Staging, settings: RunOptions) -> None:
        self.contents, self.staging, self.settings = contents, staging, settings
        self.nodes: dict[Rank, dict[str, Node]] = defaultdict(dict)
        for output in contents.outputs:
            for rank, node in zip(output.ranks, output.nodes, strict=True):
                self.nodes[rank][output.name] = node
        headers = {
            rank: [Header(name, node.dtype, node.shape) for name, node in self.nodes[rank].items()]
            for rank in sorted(self.nodes, key=lambda rank: (rank.stage, rank.tensor))
        }
        self.weight_files = contents.writer.lay_out(headers, contents.config, contents.max_shard_bytes)
        self.fingerprint = xxhash.xxh3_64_hexdigest(
            b"".join([contents.identity, *(file.head for file in self.weight_files)])
        )
        self.source_digest = contents.source.digest if contents.source else "none"
        self.notes: list[str] = []

    def run(self) -> Written:
        staging, settings = self.staging, self.settings
        journaled = staging.journaled(self.fingerprint, self.source_digest) if settings.resume else None
        names = tuple(file.name for file in self.weight_files if file.offsets)
        if settings.resume and journaled is None and self._already_published():
            staging.discard()
            return Written(names, sum(len(file.offsets) for file in self.weight_files), ("it was already complete",))
        self._replacement(self.contents.small_files)
        with self._reading_source():
            for_each(self.contents.assertions, lambda assertion, _: jobs.check(assertion))
        if journaled is None and staging.interrupted:
            reason = "the recipe or options have changed since" if settings.resume else "--resume was not given"
            self.notes.append(f"started over, discarding an interrupted run: {reason}")
        staging.start(self.fingerprint, self.source_digest, resumed=journaled is not None)
        self._allocate()
        everything = self._jobs(self._staged)
        digests = self._still_whole(everything, journaled or {})
        reused = len(digests)
        try:
            with self._reading_source():
                self._write(everything, digests)
            published = self._publish(self._finish(digests))
        except (UnwritableError, SourceChangedError):  # Resuming would only fail again.
            staging.discard()
            raise
        return Written(names, reused, tuple(self.notes), None if published else self._finished)

    @property
    def _finished(self) -> Path:
        return self.staging.to_open(self.staging.new, [file.name for file in self.weight_files])

    @contextlib.contextmanager
    def _reading_source(self) -> Iterator[None]:
        """A change of the source is reported in place of any error that it caused."""
        try:
            yield
        except Exception:
            self._require_same_source()
            raise
        self._require_same_source()

    def _require_same_source(self) -> None:
        if self.contents.source:
            self.contents.source.require_unchanged()

    def _replacement(self, other_files: Mapping[str, bytes]) -> Replacement:
        self.staging.require_replaceable(self.settings.overwrite)
        tensors = {output.name for output in self.contents.outputs}
        return self.staging.replacement([file.name for file in self.weight_files], tensors, other_files)

    def _publish(self, other_files: Mapping[str, bytes]) -> bool:
        if self.settings.approve and self._replacement(other_files).old:
            with self._reading_source():
                if not self.settings.approve(self._finished):
                    return False
        replacement = self._replacement(other_files)  # As OUT is now, which may be hours after the first look.
        delete(self.staging.new, replacement.withheld)
        self.staging.publish(replacement.old, self.settings.fsync)
        self.notes += replacement.notes
        return True

    def _staged(self, file: FileLayout) -> Path:
        """No loader takes this name, and a stray worker of another plan cannot find it."""
        return self.staging.new / f"{file.name}.{self.fingerprint}"

    def _jobs(self, path_of: Callable[[FileLayout], Path]) -> list[Job]:
        """A few giants go first, lest one be left to run alone at the end."""
        giant = sum(file.size for file in self.weight_files) // 32
        everything = []
        for file in self.weight_files:
            path, nodes = str(path_of(file)), self.nodes[file.rank]
            everything += [Job(name, file.rank, nodes[name], path, offset) for name, offset in file.offsets.items()]
        return sorted(everything, key=lambda job: job.node.nbytes <= giant)

    def _allocate(self) -> None:
        staged = {self._staged(file): file for file in self.weight_files}
        (self.staging.new / CONFIG_NAME).unlink(missing_ok=True)
        for path, file in staged.items():  # The earlier run may have been killed while finishing.
            with contextlib.suppress(FileNotFoundError):
                path.with_name(file.name).rename(path)
        self.staging.clear(self.staging.new, keep={path.name for path in staged})
        self.staging.claim(name for path, file in staged.items() for name in (path.name, file.name))
        held = sum(bytes_on_disk(path) for path in staged if path.exists())
        needed = sum(file.size for file in staged.values()) + sum(map(len, self.contents.small_files.values()))
        try:
            require_space(self.staging.out, needed - held)
        except InputError:
            if not held:
                self.staging.discard()
            raise
        for path, file in staged.items():
            # Where the filesystem cannot reserve blocks, the C library does it by reading and writing each.
            with open(open_descriptor(path, os.O_RDWR | os.O_CREAT), "wb") as stream:
                reserve(stream.fileno(), file.size)
                stream.write(file.head)

    def _still_whole(self, everything: Sequence[Job], journaled: Digests) -> Digests:
        """The journal may have reached the disk before the data did, so each entry is read back."""
        whole: Digests = {}

        def reread(job: Job, _: object) -> None:
            if (digest := jobs.stored_digest(job)) == journaled[job.rank, job.name]:
                whole[job.rank, job.name] = digest

        for_each([job for job in everything if (job.rank, job.name) in journaled], reread)
        return whole

    def _write(self, everything: Sequence[Job], digests: Digests) -> None:
        todo = [job for job in everything if (job.rank, job.name) not in digests]
        total, done, lock = sum(job.node.nbytes for job in todo), 0, threading.Lock()

        def advance(count: int) -> None:
            nonlocal done
            with lock:
                done += count
                self.settings.progress("writing", done, total)

        def finished(job: Job, digest: str) -> None:
            digests[job.rank, job.name] = digest
            self.staging.record(job.rank, job.name, digest)

        if self.settings.ray is None:
            write_on_threads(todo, advance, finished)
        else:
            from weightsmith.conversion.cluster import write_on_ray

            kept = [(job, digests[job.rank, job.name]) for job in everything if (job.rank, job.name) in digests]
            write_on_ray(self.settings.ray, todo, advance, finished, kept)

    def _other_files(self, digests: Digests) -> dict[str, bytes]:
        return {**self.contents.closing_files(digests, self.weight_files), **self.contents.small_files}

    def _finish(self, digests: Digests) -> dict[str, bytes]:
        """Returns the files that it added."""
        files = self._other_files(digests)
        self.staging.claim(files)
        for name in files.keys() - {CONFIG_NAME}:
            path = self.staging.new / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(files[name])
        for file in self.weight_files:
            self._staged(file).rename(self.staging.new / file.name)
        if CONFIG_NAME in files:  # Last, as nothing loads without it.
            (self.staging.new / CONFIG_NAME).write_bytes(files[CONFIG_NAME])
        return files

    def _already_published(self) -> bool:
        """Whether OUT holds exactly what this run would write: the earlier one was killed after its rename."""
        out = self.staging.home
        if not has_entries(out):
            return False
        for file in self.weight_files:
            path = out / file.name
            if not path.is_file() or path.stat().st_size != file.size:
                return False
            with path.open("rb") as stream:
                if stream.read(len(file.head)) != file.head:
                    return False
        everything = self._jobs(lambda file: out / file.name)
        wanted: Digests = {}
        for_each(everything, lambda job, _: wanted.__setitem__((job.rank, job.name), jobs.planned_digest(job)))
        return self._still_whole(everything, wanted) == wanted and all(
            (out / name).is_file() and (out / name).read_bytes() == data
            for name, data in self._other_files(wanted).items()
        )
