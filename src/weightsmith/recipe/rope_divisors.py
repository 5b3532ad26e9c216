"""RoPE scaling of the type `llama3` as one divisor for each frequency, and the way back."""

import itertools
import math
from array import array
from collections.abc import Iterator, Sequence

from weightsmith.recipe.limits import MAX_RANGE

COMPUTED_TOLERANCE = 1e-5
"""Relative. The ramp's subtraction costs a few bits, so another order of steps gives other ones."""
_Ramp = tuple[float, float, int]
"""low, high and context."""


def rope_divisors(base: float, size: int, factor: float, low: float, high: float, context: float) -> list[float]:
    """1 for a pair that turns over `high` times in `context` positions, `factor` under `low`, and a ramp between."""
    divisors = []
    for frequency in _frequencies(base, size):
        wavelength = _single(_single(1 / frequency) * _single(2 * math.pi))
        turns = _single(_single(1 / wavelength) * context)
        if low < turns <= high:
            kept = _single(_single(turns - low) / (high - low))
            divisors.append(1 / _single(kept + _single(_single(1 - kept) / factor)))
        else:
            divisors.append(1 if turns > high else factor)
    return divisors


def rope_ramp(divisors: Sequence[float], base: float, size: int) -> list[float] | None:
    """[factor, low, high, context] that give these divisors, or None. Only context / low and context / high show."""
    if size < 2 or len(divisors) < size // 2 or not all(0 < divisor < math.inf for divisor in divisors):
        return None
    divisors = divisors[: size // 2]
    factor = float(f"{max(divisors):.7g}")
    for low, high, context in _candidates(divisors, _frequencies(base, size), factor):
        pairs = zip(rope_divisors(base, size, factor, low, high, context), divisors, strict=True)
        if all(math.isclose(*pair, rel_tol=COMPUTED_TOLERANCE) for pair in pairs):
            return [factor, low, high, context]
    return None


def _frequencies(base: float, size: int) -> list[float]:
    if not 0 < size <= MAX_RANGE or base <= 0:
        raise ValueError(f"expected a positive RoPE base and a size of 1 to {MAX_RANGE}, found {base} and {size}")
    return [_single(1 / _single(base ** _single(index / size))) for index in range(0, size, 2)]


def _single(number: float) -> float:
    """Each step is rounded to float32, as torch rounds it, which gives the very bits of other tools' files."""
    return array("f", [number])[0]


def _candidates(divisors: Sequence[float], frequencies: list[float], factor: float) -> Iterator[_Ramp]:
    """Round settings first; then lines through two points, as the share that is kept is linear in the frequency."""
    for high, power in itertools.product((4.0, 32.0, 8.0, 2.0, 16.0), (13, *range(4, 21))):
        yield 1.0, high, 2**power
    if factor <= 1:
        return
    points = [
        (frequency / (2 * math.pi), (factor / divisor - 1) / (factor - 1))  # Turns per position, and the share.
        for frequency, divisor in zip(frequencies, divisors, strict=True)
    ]
    first = next(place for place, divisor in enumerate(divisors) if divisor > 1)
    last = divisors.index(max(divisors))
    # Where the ramp holds fewer than two points, its neighbours serve.
    for fast, slow in itertools.product((first, max(first - 1, 0)), (max(last - 1, 0), last)):
        (fast_turns, fast_share), (slow_turns, slow_share) = points[fast], points[slow]
        if fast_turns > slow_turns and fast_share > slow_share:
            width = (fast_turns - slow_turns) / (fast_share - slow_share)
            start = slow_turns - slow_share * width
            if start > 0 and (context := round(1 / start)):
                yield context * start, context * (start + width), context
