"""Runs jobs on this machine. Reads, digests and writes release the interpreter's lock, so threads suffice."""

import threading
from collections import deque
from collections.abc import Callable, Sequence
from typing import TypeVar

from weightsmith.checkpoint.descriptors import keeping_files_open
from weightsmith.conversion import jobs
from weightsmith.conversion.jobs import Advance, Job
from weightsmith.support.cores import thread_count as _thread_count

T = TypeVar("T")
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
            with keeping_files_open():
                while not failures:
                    with lock:
                        item = next(pending, None)
                    if item is None:
                        return
                    work(item, poll)
        except BaseException as error:
            failures.append(error)

    _run_on_threads(drain, min(_thread_count(), len(items)), failures)
    if failures:
        # Ctrl-C in the middle of an import makes the threads that wait for that import fail too.
        raise next((error for error in failures if isinstance(error, KeyboardInterrupt)), failures[0])


def _run_on_threads(drain: Callable[[], None], count: int, failures: list[BaseException]) -> None:
    """This thread is one of the `count`. A Ctrl-C while it waits joins `failures`, which stops the others."""
    threads = [threading.Thread(target=drain) for _ in range(count - 1)]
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


def write_on_threads(todo: Sequence[Job], advance: Advance, finished: Finished) -> None:
    """Writes to one file wait for each other, so threads share a file only when none is left to start."""
    queues = [deque(file) for file in jobs.by_file(todo)]

    def work(queue: deque[Job], poll: Callable[[], None]) -> None:
        def step(count: int) -> None:
            poll()
            advance(count)

        while True:
            try:
                job = queue.popleft()
            except IndexError:
                return
            finished(job, jobs.write(job, step))

    for_each(queues + queues[::-1] * (_thread_count() - 1), work)
