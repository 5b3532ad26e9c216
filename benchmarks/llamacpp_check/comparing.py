"""Each comparison gives a few words for the report, or raises Failure."""

from collections.abc import Sequence

import numpy as np
from programs import Failure

TOLERANCE = 1e-4


def same_logits(found: np.ndarray, expected: np.ndarray, tolerance: float = TOLERANCE) -> str:
    if found.shape != expected.shape:
        raise Failure(f"logits of shape {found.shape}, expected {expected.shape}")
    error = np.abs(found - expected).max()
    if not error <= tolerance:
        raise Failure(f"logits differ by {error:.1e}, more than {tolerance:.0e}")
    return f"logits within {error:.1e}"


def same_ids(texts: Sequence[str], found: list[list[int]], expected: list[list[int]]) -> str:
    for text, ours, theirs in zip(texts, found, expected, strict=True):
        if ours != theirs:
            raise Failure(f"{text!r} has the ids {ours}, expected {theirs}")
    return f"ids of {len(texts)} texts"


def stops_at(found: set[int], stated: int | list[int]) -> str:
    if missed := set(np.atleast_1d(stated).tolist()) - found:
        raise Failure(f"it does not stop at {sorted(missed)}")
    return "stops"
