"""Has the system fetch the next weights from disk into its cache while the present ones are computed with."""

import contextlib
import itertools
import os
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor

from weightsmith.checkpoint.tensors import FileStore, StoredTensor
from weightsmith.reference.placement import ExpertStore
from weightsmith.reference.storage import Storage
from weightsmith.reference.stored import Stored
from weightsmith.support.memory_limit import memory_limit

WINDOW_BYTES = 512 << 20
"""How far the fetching runs ahead. A layer of experts may be larger than memory, so it is not fetched whole."""
_ADVICE_BYTES = 2 << 20  # The kernel cuts a longer request short.

_Unit = tuple[Stored, int]
"""A stored tensor, or one expert of it."""


@contextlib.contextmanager
def read_ahead(storage: Storage, steps: Iterable[Sequence[Stored]]) -> Iterator[None]:
    """`steps` has each step's tensors. The order is a guess, and a wrong one costs only time."""
    if not hasattr(os, "posix_fadvise"):
        yield
        return
    pool = ThreadPoolExecutor(1, "read-ahead")
    storage.before_read = _Window(storage, steps, pool).reach
    try:
        yield
    finally:
        storage.before_read = None
        pool.shutdown(cancel_futures=True)


class _Window:
    def __init__(self, storage: Storage, steps: Iterable[Sequence[Stored]], pool: Executor) -> None:
        self.storage, self.pool = storage, pool
        self.units = list(dict.fromkeys(unit for tensors in steps for unit in _in_order_of_use(tensors)))
        self.places = {unit: place for place, unit in enumerate(self.units)}
        self.ends = list(itertools.accumulate(sum(size for *_, size in self._ranges(unit)) for unit in self.units))
        self.fetched = 0
        # What is fetched counts against a job's limit, and must not push out what is still to be used.
        self.size = min(WINDOW_BYTES, limit // 8) if (limit := memory_limit()) else WINDOW_BYTES

    def reach(self, stored: Stored, expert: int) -> None:
        if (place := self.places.get((stored, expert))) is None:
            return
        stop = bisect_left(self.ends, self.ends[place] + self.size) + 1
        if due := self.units[max(self.fetched, place) : stop]:
            self.fetched = stop
            self.pool.submit(self._fetch, due)

    def _ranges(self, unit: _Unit) -> Iterator[tuple[StoredTensor, int, int]]:
        """(tensor, first byte, bytes) on each rank."""
        stored, expert = unit
        for rank in self.storage.ranks:
            tensor = rank.get(stored.name_of(expert))
            if tensor and isinstance(tensor.store, ExpertStore):
                yield from ((one, 0, one.nbytes) for one in tensor.store.experts[expert : expert + 1])
                return
            if tensor:
                size = tensor.nbytes // (1 if stored.per_expert else stored.parts[0].copies)
                yield tensor, 0 if stored.per_expert else expert * size, size

    def _fetch(self, units: Sequence[_Unit]) -> None:
        for tensor, first, size in itertools.chain.from_iterable(map(self._ranges, units)):
            if isinstance(tensor.store, FileStore):
                start = tensor.start + first
                end = start + min(size, 2 * self.size)
                with open(tensor.store.path, "rb", buffering=0) as file:
                    for at in range(start, end, _ADVICE_BYTES):
                        os.posix_fadvise(file.fileno(), at, min(_ADVICE_BYTES, end - at), os.POSIX_FADV_WILLNEED)


def _in_order_of_use(tensors: Sequence[Stored]) -> Iterator[_Unit]:
    """An expert's matrices are read together, and a step's other tensors are few beside them."""
    for expert in range(max((stored.parts[0].copies for stored in tensors), default=0)):
        yield from ((stored, expert) for stored in tensors if expert < stored.parts[0].copies)
