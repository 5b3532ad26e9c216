"""Runs jobs as Ray tasks. Every node must see the source and OUT at the same paths."""

import contextlib
import logging
import os
import site
import tempfile
from collections.abc import Iterator, Sequence
from itertools import zip_longest
from pathlib import Path
from typing import Any

from weightsmith.checkpoint.descriptors import keeping_files_open
from weightsmith.conversion import jobs
from weightsmith.conversion.jobs import Advance, Job
from weightsmith.conversion.threads import Finished
from weightsmith.support.errors import InputError

_BATCH_BYTES = 256 << 20
_BATCH_JOBS = 256
_RETRIES = 5
_LOCAL: dict[str, Any] = {
    "_node_ip_address": "127.0.0.1",
    "include_dashboard": False,
    "object_store_memory": 128 << 20,
    "num_gpus": 0,
    "resources": {"TPU": 0},  # Finding a TPU also makes Ray ask a metadata server.
}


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
                raise cause from None
            raise InputError(
                f"--ray {address}: a task failed: {cause}. Every node needs this weightsmith, and the source "
                "and OUT at the same paths. Add --resume to keep what is written."
            ) from None
        finally:
            for reference in pending:
                ray.cancel(reference, force=True)


def _write_batch(batch: Sequence[Job]) -> list[str]:
    with keeping_files_open():
        digests = [jobs.write(job, lambda count: None) for job in batch]
    for path in {job.path for job in batch}:  # The driver cannot flush another node's cache.
        with open(path, "r+b") as file:
            os.fsync(file.fileno())
    return digests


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


@contextlib.contextmanager
def _connected(address: str) -> Iterator[Any]:
    with _environment(address == "local"):
        try:
            import ray
        except ImportError:
            raise InputError("--ray needs Ray: install weightsmith with its `ray` extra") from None
        if ray.is_initialized():  # The caller's own connection stays open.
            yield ray
            return
        try:
            options = _LOCAL if address == "local" else {}
            ray.init(address, logging_level=logging.ERROR, log_to_driver=False, **options)
        except (ConnectionError, ValueError, RuntimeError) as error:
            raise InputError(f"--ray {address}: cannot connect: {error}") from None
        try:
            yield ray
        finally:
            ray.shutdown()


@contextlib.contextmanager
def _environment(local: bool) -> Iterator[None]:
    """Usage statistics are off, and a local Ray talks to nothing but loopback."""
    with tempfile.TemporaryDirectory() as home:
        settings = {"RAY_USAGE_STATS_ENABLED": "0"}
        if local:
            # Even with statistics off, Ray asks the clouds' metadata servers where it runs, unless it finds
            # this file in the home folder. The cluster switch holds on Linux too, and is read at import.
            Path(home, "ray_bootstrap_config.yaml").write_text("{}")
            settings |= {"HOME": home, "PYTHONUSERBASE": site.getuserbase(), "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
        before = {name: os.environ[name] for name in settings if name in os.environ}
        os.environ.update(settings)
        try:
            yield
        finally:
            for name in settings:
                del os.environ[name]
            os.environ.update(before)
