"""Seeded random numbers that are the same with every version of every library."""

import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor


def random_bits(count: int, seed: int) -> NDArray[np.uint64]:
    """SplitMix64. A longer run starts with the shorter one."""
    z = np.arange(1, count + 1, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15) + np.uint64(seed)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.asarray(z ^ (z >> np.uint64(31)))


@lru_cache(maxsize=256)
def multipliers(count: int, seed: int, device: torch.device) -> Tensor:
    """Values of mean square 1 with a random sign. None is near zero, so none hides the entry it meets."""
    bits = random_bits(count, seed)
    size = 0.5 + (bits >> np.uint64(40)) / 2**24
    values = np.where(bits & np.uint64(1), size, -size) * (12 / 13) ** 0.5
    return torch.from_numpy(values.astype(np.float32)).to(device)


def noise(shape: Sequence[int]) -> Tensor:
    """Stands in for a picture or a sound. A golden keeps only its shape."""
    bits = random_bits(math.prod(shape), 40) >> np.uint64(40)
    return torch.from_numpy((bits / 2**23 - 1).astype(np.float32)).view(tuple(shape))
