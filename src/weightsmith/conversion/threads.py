"""Runs jobs on this machine. Reads, digests and writes release the interpreter's lock, so threads suffice."""

import os
import threading
from collections.abc import Callable, Sequence
from typing import TypeVar

from weightsmith.conversion import jobs
from weightsmith.conversion.jobs import Advance, Job

T = TypeVar("T")
_MOST_THREADS = 16
Finished = Callable[[Job, str], None]
"""Told of a written job and its digest, from any thread."""


class _StoppedError(Exception):
    """Another thread failed, or the user pressed Ctrl-C."""


def for_each(items: Sequence[T], work: Callable[[T, Callable[[], None]], None]) -> None:
    """`work` gets an item and a function to call now and then, which raises once the run is being stopped."""
    pending, lock = iter(items), threading.Lock()
    failures: list[BaseException] = []

    def poll() -> None:
        if failures:
            raise _StoppedError

    def drain() -> None:
        try:
            while not failures:
                with lock:
                    item = next(pending, None)
                if item is None:
                    return
                work(item, poll)
        except BaseException as error:
            failures.append(error)

    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    threads = [threading.Thread(target=drain) for _ in range(min(max(cores, 2), _MOST_THREADS, len(items)) - 1)]
    try:
        for thread in threads:
            thread.start()
        drain()
        for thread in threads:
            thread.join()
    except BaseException as error:
        failures.append(error)
        for thread in threads:
            if thread.is_alive():
                thread.join()
    if failures:
        raise failures[0]


def write_on_threads(todo: Sequence[Job], advance: Advance, finished: Finished) -> None:
    def work(job: Job, poll: Callable[[], None]) -> None:
        def step(count: int) -> None:
            poll()
            advance(count)

        finished(job, jobs.write(job, step))

    for_each(todo, work)
