"""Finds the weights that have a given fingerprint, without comparing it with every other."""

import math
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from typing import Generic, TypeVar

import torch
from torch import Tensor

from weightsmith.reference.seeded import multipliers
from weightsmith.verification.evidence.fingerprints import mismatch

_Holder = TypeVar("_Holder")


class FingerprintIndex(Generic[_Holder]):
    """Each fingerprint is that of one expert, [blocks, 1 or 3]. They are sorted by one number made from each."""

    def __init__(self, entries: Iterable[tuple[_Holder, Tensor]], tolerance: float) -> None:
        self.tolerance = tolerance
        keyed = ((_key(values), holder, values) for holder, values in entries)
        self._entries = sorted((entry for entry in keyed if math.isfinite(entry[0])), key=lambda entry: entry[0])

    def holders(self, wanted: Tensor) -> Iterator[_Holder]:
        """Lazily, as untrained norms are all equal. Those that are come in the order in which they were given."""
        # No multiplier exceeds 1.5, and `mismatch` allows a value at most twice the size of a typical one.
        key, reach = _key(wanted), 3 * self.tolerance * float(wanted[:, -1].double().square().mean().sqrt())
        for index in range(bisect_left(self._entries, key - reach, key=lambda entry: entry[0]), len(self._entries)):
            own, holder, values = self._entries[index]
            if not own <= key + reach:
                return
            if values.shape == wanted.shape and mismatch(wanted, values).max() <= self.tolerance:
                yield holder


def _key(values: Tensor) -> float:
    return float(values[:, 0].double() @ multipliers(len(values), 30, torch.device("cpu")).double()) / len(values)
