"""How many threads are worth starting."""

import os

_MOST_THREADS = 16


def thread_count() -> int:
    """At least two, so that one computes while another waits for the disk."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(max(cores, 2), _MOST_THREADS)
