"""Keeps a few files open between reads. The kernel reads ahead only on a descriptor that it has seen in use."""

import contextlib
import os
from collections.abc import Iterator
from contextvars import ContextVar

from weightsmith.support.portable import open_descriptor

_MOST_OPEN = 8  # For each of up to 16 threads; macOS allows a process 256.
_kept: ContextVar[dict[str, int] | None] = ContextVar("kept", default=None)


@contextlib.contextmanager
def keeping_files_open() -> Iterator[None]:
    """Holds for this thread alone."""
    kept: dict[str, int] = {}
    token = _kept.set(kept)
    try:
        yield
    finally:
        _kept.reset(token)
        for descriptor in kept.values():
            os.close(descriptor)


@contextlib.contextmanager
def descriptor_of(path: str) -> Iterator[int]:
    kept = _kept.get()
    descriptor = kept.pop(path) if kept and path in kept else open_descriptor(path, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        if kept is None:
            os.close(descriptor)
        else:
            kept[path] = descriptor
            if len(kept) > _MOST_OPEN:
                os.close(kept.pop(next(iter(kept))))
