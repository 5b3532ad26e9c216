"""Writes a set of lazy tensors and small files as a checkpoint folder, resumably and atomically."""

import contextlib
import errno
import os
import shutil
import threading
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import xxhash
from msgspec import Struct

from weightsmith.checkpoint.config import CONFIG_NAME, Config
from weightsmith.checkpoint.ranks import Rank
from weightsmith.checkpoint.writers.writer import FileLayout, Header, Writer
from weightsmith.conversion import jobs
from weightsmith.conversion.destination import require_replaceable, require_space
from weightsmith.conversion.jobs import Job, UnwritableError
from weightsmith.conversion.staging import Digests, Staging, has_entries
from weightsmith.conversion.threads import for_each, write_on_threads
from weightsmith.plan.model import Assertion, Output
from weightsmith.plan.nodes import Node
from weightsmith.support.errors import InputError
from weightsmith.support.progress import Progress, silent


class Contents(Struct, frozen=True):
    """Everything that the folder will hold."""

    outputs: Sequence[Output]
    config: Config | None
    writer: Writer
    max_shard_bytes: int
    small_files: Mapping[str, bytes]
    closing_files: Callable[[Digests], Mapping[str, bytes]]
    """The files that depend on the tensors' digests."""
    identity: bytes = b""
    """Differs whenever the inputs, the recipe or an option does."""
    assertions: Sequence[Assertion] = ()


class RunOptions(Struct, frozen=True):
    overwrite: bool = False
    resume: bool = False
    fsync: bool = False
    ray: str | None = None
    progress: Progress = silent


class Written(Struct, frozen=True):
    files: tuple[str, ...]
    reused: int
    """Tensors that an earlier run had finished."""
    notes: tuple[str, ...]


def write_folder(contents: Contents, out: Path, settings: RunOptions) -> Written:
    staging = Staging(out)
    try:
        with staging.locked():
            return _Run(contents, staging, settings).run()
    except OSError as error:
        advice = " Free some space, then add --resume." if error.errno in (errno.ENOSPC, errno.EDQUOT) else ""
        raise InputError(f"{out}: not written: {error.strerror or error} ({error.filename or out}).{advice}") from None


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
        self.notes: list[str] = []

    def run(self) -> Written:
        staging, settings = self.staging, self.settings
        journaled = staging.journaled(self.fingerprint) if settings.resume else None
        names = tuple(file.name for file in self.weight_files if file.offsets)
        if settings.resume and journaled is None and self._already_published():
            staging.discard()
            return Written(names, sum(len(file.offsets) for file in self.weight_files), ("it was already complete",))
        require_replaceable(staging.out, settings.overwrite)
        for_each(self.contents.assertions, lambda assertion, _: jobs.check(assertion))
        if journaled is None and staging.interrupted:
            reason = "the source, recipe or options have changed since" if settings.resume else "--resume was not given"
            self.notes.append(f"started over, discarding an interrupted run: {reason}")
        staging.start(self.fingerprint, resumed=journaled is not None)
        self._allocate()
        everything = self._jobs(self._staged)
        digests = self._still_whole(everything, journaled or {})
        reused = len(digests)
        try:
            self._write([job for job in everything if (job.rank, job.name) not in digests], digests)
        except UnwritableError:  # Resuming would only fail again.
            staging.discard()
            raise
        self._finish(digests)
        require_replaceable(staging.out, settings.overwrite)
        staging.publish(settings.fsync)
        return Written(names, reused, tuple(self.notes))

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
        for path in set(self.staging.new.iterdir()) - staged.keys():
            shutil.rmtree(path) if path.is_dir() else path.unlink()
        held = sum(path.stat().st_blocks * 512 for path in staged if path.exists())
        needed = sum(file.size for file in staged.values()) + sum(map(len, self.contents.small_files.values()))
        try:
            require_space(self.staging.out, needed - held)
        except InputError:
            if not held:
                self.staging.discard()
            raise
        for path, file in staged.items():
            with open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o666), "wb") as stream:
                _reserve(stream.fileno(), file.size)
                stream.write(file.head)

    def _still_whole(self, everything: Sequence[Job], journaled: Digests) -> Digests:
        """The journal may have reached the disk before the data did, so each entry is read back."""
        whole: Digests = {}

        def reread(job: Job, _: object) -> None:
            if (digest := jobs.stored_digest(job)) == journaled[job.rank, job.name]:
                whole[job.rank, job.name] = digest

        for_each([job for job in everything if (job.rank, job.name) in journaled], reread)
        return whole

    def _write(self, todo: Sequence[Job], digests: Digests) -> None:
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

            write_on_ray(self.settings.ray, todo, advance, finished)

    def _other_files(self, digests: Digests) -> dict[str, bytes]:
        return {**self.contents.closing_files(digests), **self.contents.small_files}

    def _finish(self, digests: Digests) -> None:
        files = self._other_files(digests)
        config = files.pop(CONFIG_NAME, None)
        for name, data in files.items():
            path = self.staging.new / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(data)
        for file in self.weight_files:
            self._staged(file).rename(self.staging.new / file.name)
        if config is not None:  # Last, as nothing loads without it.
            (self.staging.new / CONFIG_NAME).write_bytes(config)

    def _already_published(self) -> bool:
        """Whether OUT holds exactly what this run would write: the earlier one was killed after its rename."""
        out = self.staging.out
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


def _reserve(descriptor: int, size: int) -> None:
    """Reserved blocks are faster to fill, and a full disk then shows at once."""
    try:
        os.posix_fallocate(descriptor, 0, size)
    except (AttributeError, OSError) as error:
        if getattr(error, "errno", errno.EINVAL) not in (errno.EINVAL, errno.EOPNOTSUPP):
            raise
        os.ftruncate(descriptor, size)
