"""A few numbers that stand for a weight.

A vector stands for itself. A matrix gets three numbers for each block of rows: two random projections, which
see any wrong or misplaced row, and the norm. A fingerprint is [experts or 1, blocks, 1 or 3].
"""

import math
from collections.abc import Iterable
from dataclasses import replace

import torch
from torch import Tensor

from weightsmith.reference.model import Weight
from weightsmith.reference.reader import ROW_BLOCK, Reader
from weightsmith.verification.evidence.projections import multipliers

TOLERANCE = 1e-5
"""Float32 sums in another order differ by under a tenth of this; one wrong row in a block, by about 0.1."""


def block_rows(weight: Weight) -> int:
    return 1 if len(weight.shape) == 1 else ROW_BLOCK


def fingerprint_shape(weight: Weight) -> tuple[int, int, int]:
    return weight.copies, math.ceil(weight.rows / block_rows(weight)), 1 if len(weight.shape) == 1 else 3


def summarise(weight: Weight, start: int, rows: Tensor) -> Tensor:
    """The fingerprint's blocks for the rows from `start`, which is the first row of a block."""
    if len(weight.shape) == 1:
        return rows
    device, count = rows.device, len(rows)
    each = torch.zeros(3, math.ceil(count / ROW_BLOCK) * ROW_BLOCK, dtype=torch.float64, device=device)
    for seed in (0, 1):
        along = multipliers(weight.rows, 10 + seed, device)[start : start + count]
        each[seed, :count] = (rows @ multipliers(weight.columns, 20 + seed, device)) * along
    each[2, :count] = torch.linalg.vector_norm(rows, dim=1).double().square()
    blocks = each.view(3, -1, ROW_BLOCK).sum(2)
    blocks[2].sqrt_()
    return blocks.T.float()


def mismatch(expected: Tensor, observed: Tensor) -> Tensor:
    """The relative difference of each block, infinite for NaN."""
    size = expected[..., -1].abs()
    if expected.shape[-1] == 1:
        size = size + size.square().mean(-1, keepdim=True).sqrt()
    difference = (observed - expected).abs().amax(-1)
    return (difference / size.clamp(min=1e-30)).nan_to_num(math.inf, math.inf)


def wrong_experts(expected: Tensor | None, observed: Tensor) -> list[int]:
    """[0] for a wrong weight that has no experts."""
    if expected is None or expected.shape != observed.shape:
        return []
    return (mismatch(expected, observed).amax(-1) > TOLERANCE).nonzero().flatten().tolist()


class Fingerprints:
    """Takes fingerprints of slices as the forward pass streams them, and then of whatever it did not read."""

    def __init__(self, reader: Reader) -> None:
        self.reader = replace(reader, watcher=self._watch)
        self._values: dict[str, Tensor] = {}
        self._done: set[tuple[str, int]] = set()

    def _watch(self, weight: Weight, expert: int, start: int, rows: Tensor) -> None:
        if (weight.name, expert) in self._done:
            return
        if weight.name not in self._values:
            self._values[weight.name] = torch.empty(fingerprint_shape(weight), device=rows.device)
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
