"""Runs jobs as Ray tasks. Every node must see the source and OUT at the same paths."""

import contextlib
import logging
import os
from collections.abc import Iterator, Sequence
from typing import Any

from weightsmith.conversion import jobs
from weightsmith.conversion.jobs import Advance, Job
from weightsmith.conversion.threads import Finished
from weightsmith.errors import InputError

_BATCH_BYTES = 256 << 20
_BATCH_JOBS = 256
_RETRIES = 5


def write_on_ray(address: str, todo: Sequence[Job], advance: Advance, finished: Finished) -> None:
    """A job writes the same bytes to the same place each time, so Ray may rerun one whose worker died."""
    with _connected(address) as ray:
        task = ray.remote(max_retries=_RETRIES)(_write_batch)
        pending = {task.remote(batch): batch for batch in _batches(todo)}
        try:
            while pending:
                (ready,), _ = ray.wait(list(pending))
                for job, digest in zip(pending.pop(ready), ray.get(ready), strict=True):
                    finished(job, digest)
                    advance(job.node.nbytes)
        except ray.exceptions.RayError as error:
            cause = getattr(error, "cause", error)
            if isinstance(cause, InputError):
                raise InputError(str(cause)) from None
            raise InputError(
                f"--ray {address}: a task failed: {cause}. Every node needs this weightsmith, and the source "
                "and OUT at the same paths. Add --resume to keep what is written."
            ) from None
        finally:
            for reference in pending:
                ray.cancel(reference, force=True)


def _write_batch(batch: Sequence[Job]) -> list[str]:
    digests = [jobs.write(job, lambda count: None) for job in batch]
    for path in {job.path for job in batch}:  # The driver cannot flush another node's cache.
        with open(path, "r+b") as file:
            os.fsync(file.fileno())
    return digests


def _batches(todo: Sequence[Job]) -> Iterator[list[Job]]:
    most = min(_BATCH_BYTES, sum(job.node.nbytes for job in todo) // 16)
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


@contextlib.contextmanager
def _connected(address: str) -> Iterator[Any]:
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    if (
        address == "local"
    ):  # Read at import. Despite its name it holds on Linux too, and keeps Ray on loopback.
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
    try:
        import ray
    except ImportError:
        raise InputError("--ray needs Ray: install weightsmith with its `ray` extra") from None
    if ray.is_initialized():  # The caller's own connection stays open.
        yield ray
        return
    local: dict[str, Any] = {
        "include_dashboard": False,
        "_node_ip_address": "127.0.0.1",
        "object_store_memory": 1 << 27,
    }
    try:
        ray.init(
            address, logging_level=logging.ERROR, log_to_driver=False, **(local if address == "local" else {})
        )
    except (ConnectionError, ValueError, RuntimeError) as error:
        raise InputError(f"--ray {address}: cannot connect: {error}") from None
    try:
        yield ray
    finally:
        ray.shutdown()
