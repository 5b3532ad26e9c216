"""Runs jobs as Ray tasks. Every node must see the source and OUT at the same paths."""

from collections.abc import Callable, Iterator, Sequence
from itertools import zip_longest
from pathlib import Path
from typing import Any

from weightsmith.checkpoint.descriptors import descriptor_of, keeping_files_open
from weightsmith.conversion import jobs
from weightsmith.conversion.jobs import Advance, Job
from weightsmith.conversion.threads import Finished
from weightsmith.support.errors import InputError, cause
from weightsmith.support.portable import drop_from_cache, sync
from weightsmith.support.ray_connection import connected as _connected
from weightsmith.support.text import listing

_BATCH_BYTES = 256 << 20
_BATCH_JOBS = 256
_RETRIES = 5


def write_on_ray(
    address: str, todo: Sequence[Job], advance: Advance, finished: Finished, kept: Sequence[tuple[Job, str]] = ()
) -> None:
    """`kept` has the jobs that an earlier run finished, with their digests.

    A job writes the same bytes to the same place each time, so Ray may rerun one whose worker died. Everything is read
    back once all have ended, as on a shared mount one node's write may undo another's beside it.
    """
    everything = [*todo, *(job for job, _ in kept)]
    written = {(job.path, job.name): digest for job, digest in kept}
    lost: list[str] = []

    def note(job: Job, digest: str) -> None:
        written[job.path, job.name] = digest
        finished(job, digest)
        advance(job.node.nbytes)

    def compare(job: Job, digest: str) -> None:
        if digest != written[job.path, job.name]:
            lost.append(job.name)

    with _connected(address) as ray:
        _run(ray, address, _write_batch, todo, note)
        _run(ray, address, _read_batch, everything, compare)
    if lost:
        raise InputError(
            f"--ray {address}: OUT does not hold what was written for {listing(sorted(set(lost)))}, so its filesystem "
            "lost a write. Add --resume, without --ray, to write those again from this machine."
        )


def _run(
    ray: Any, address: str, work: Callable[[Sequence[Job]], list[str]], todo: Sequence[Job], done: Finished
) -> None:
    task = ray.remote(max_retries=_RETRIES)(work)
    pending = {task.remote(batch): batch for batch in _batches(todo)}
    try:
        while pending:
            (ready,), _ = ray.wait(list(pending))
            for job, digest in zip(pending.pop(ready), ray.get(ready), strict=True):
                done(job, digest)
    except ray.exceptions.RayError as error:
        behind = getattr(error, "cause", error)
        if isinstance(behind, InputError):
            raise behind from None
        raise InputError(
            f"--ray {address}: a task failed: {cause(behind or error)}. Every node needs this weightsmith, and "
            "the source and OUT at the same paths. Add --resume to keep what is written."
        ) from None
    finally:
        for reference in pending:
            ray.cancel(reference, force=True)


def _write_batch(batch: Sequence[Job]) -> list[str]:
    with keeping_files_open():
        digests = [jobs.write(job, lambda count: None) for job in batch]
    for path in {job.path for job in batch}:  # The driver cannot flush another node's cache.
        sync(Path(path))
    return digests


def _read_batch(batch: Sequence[Job]) -> list[str]:
    """This node's cache may still hold what it wrote, whatever became of that."""
    with keeping_files_open():
        for job in batch:
            with descriptor_of(job.path) as descriptor:
                drop_from_cache(descriptor, job.offset, job.node.nbytes)
        return [jobs.stored_digest(job) for job in batch]


def _batches(todo: Sequence[Job]) -> Iterator[list[Job]]:
    """Dealt from the files in turn, as writes to one file wait for each other."""
    most = min(_BATCH_BYTES, sum(job.node.nbytes for job in todo) // 16)
    for turn in zip_longest(*(_cut(queue, most) for queue in jobs.by_file(todo))):
        yield from filter(None, turn)


def _cut(todo: Sequence[Job], most: int) -> Iterator[list[Job]]:
    batch: list[Job] = []
    size = 0
    for job in todo:
        batch.append(job)
        size += job.node.nbytes
        if size >= most or len(batch) == _BATCH_JOBS:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
