"""A few numbers that stand for a weight.

A vector stands for itself. A matrix gets three numbers for each block of rows: two random projections, which
see any wrong or misplaced row, and the norm. A fingerprint is [experts or 1, blocks, 1 or 3].
"""

import math
from collections.abc import Iterable
from dataclasses import replace
from functools import lru_cache

import torch
from torch import Tensor

from weightsmith.reference.reader import ROW_BLOCK, Reader
from weightsmith.reference.seeded import multipliers
from weightsmith.reference.weight import Weight
from weightsmith.verification.evidence.digests import Digests

_LARGE = 2.0**80


def block_rows(weight: Weight) -> int:
    return 1 if len(weight.shape) == 1 else ROW_BLOCK


def fingerprint_shape(weight: Weight) -> tuple[int, int, int]:
    return weight.copies, math.ceil(weight.rows / block_rows(weight)), 1 if len(weight.shape) == 1 else 3


def summarise(weight: Weight, start: int, rows: Tensor) -> Tensor:
    """The fingerprint's blocks for the rows from `start`, which is the first row of a block."""
    if len(weight.shape) == 1:
        return rows
    height, whole = min(len(rows), ROW_BLOCK), len(rows) - len(rows) % ROW_BLOCK
    if 0 < whole < len(rows):
        return torch.cat([summarise(weight, start, rows[:whole]), summarise(weight, start + whole, rows[whole:])])
    # Each projection is u . block . v; taking u first gets both in one pass over the rows.
    u = _pair(weight.rows, 10, rows.device)[:, start : start + len(rows)].reshape(2, -1, height).transpose(0, 1)
    blocks = rows.reshape(-1, height, weight.columns)
    projections = (torch.bmm(u, blocks) * _pair(weight.columns, 20, rows.device)).sum(-1)
    norms = torch.linalg.vector_norm(torch.linalg.vector_norm(blocks, dim=2), dim=1, keepdim=True)
    found = torch.cat([projections, norms], 1)
    if found.isfinite().all() or not rows.isfinite().all():
        return found
    # The squares of finite weights have overflowed. Scaling by a power of two is exact.
    return (summarise(weight, start, rows / _LARGE) * _LARGE).nan_to_num()


@lru_cache(maxsize=64)
def _pair(count: int, seed: int, device: torch.device) -> Tensor:
    return torch.stack([multipliers(count, seed, device), multipliers(count, seed + 1, device)])


def mismatch(expected: Tensor, observed: Tensor) -> Tensor:
    """The relative difference of each block, infinite for NaN."""
    size = expected[..., -1].abs().double()
    if expected.shape[-1] == 1:
        size = size + size.square().mean(-1, keepdim=True).sqrt()
    difference = (observed - expected).abs().amax(-1)
    return (difference / size.clamp(min=1e-30)).float().nan_to_num(math.inf, math.inf)


def wrong_experts(expected: Tensor | None, observed: Tensor, tolerance: float) -> list[int]:
    """[0] for a wrong weight that has no experts."""
    if expected is None or expected.shape != observed.shape:
        return []
    return (mismatch(expected, observed).amax(-1) > tolerance).nonzero().flatten().tolist()


class Fingerprints:
    """Takes fingerprints of slices as the forward pass streams them, and then of whatever it did not read."""

    def __init__(self, reader: Reader, identical: Iterable[Weight] = ()) -> None:
        """Weights that are known to be `identical` on both sides get blanks on both, and are not read for them."""
        self.reader = replace(reader, watcher=self._watch)
        self.digests = Digests()
        self._values: dict[str, Tensor] = {}
        self._done: set[tuple[str, int]] = set()
        for weight in identical:
            self._values[weight.name] = torch.zeros(1).expand(fingerprint_shape(weight))
            self.digests.values[weight.name] = torch.zeros(weight.copies, dtype=torch.int64)
            self._done.update((weight.name, expert) for expert in range(weight.copies))

    def _watch(self, weight: Weight, expert: int, start: int, rows: Tensor) -> None:
        if (weight.name, expert) in self._done:
            return
        if weight.name not in self._values:
            self._values[weight.name] = torch.empty(fingerprint_shape(weight), device=rows.device)
        self.digests.watch(weight, expert, start, rows)
        blocks, first = summarise(weight, start, rows), start // block_rows(weight)
        self._values[weight.name][expert, first : first + len(blocks)] = blocks
        if start + len(rows) == weight.rows:
            self._done.add((weight.name, expert))

    def of(self, weights: Iterable[Weight]) -> dict[str, Tensor]:
        found = {}
        for weight in weights:
            for expert in range(weight.copies):
                if (weight.name, expert) not in self._done:
                    for _ in self.reader.slices(weight, expert):
                        pass
            found[weight.name] = self._values[weight.name]
        return found
