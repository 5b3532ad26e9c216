"""Finds where one tensor (the part) lies inside another (the whole).

Every concatenation, stack, transpose, interleaving and permutation of heads is one kind of map: write the
part's indices in mixed radix, and each digit moves a fixed step along one axis of the whole. The digits are
found one at a time, by looking for the next value at each plausible step and seeing how far the run goes on.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from weightsmith.authoring.draft.probes import HEAD_STEPS, Indices, Probe, Values, precision_of
from weightsmith.authoring.draft.relations import Formula, Kind, could_hold
from weightsmith.checkpoint.tensors import Shape

_MOST_DIGITS = 10
_MOST_TRIALS = 150
_TRIAL_POINTS = 32


@dataclass(frozen=True)
class Digit:
    size: int
    axis: int
    step: int
    """In the whole."""
    part_axis: int
    part_step: int
    """In the part; 0 for a repetition."""


Digits = tuple[Digit, ...]


@dataclass(frozen=True)
class Embedded:
    part: Probe
    base: Shape
    digits: Digits
    steps: Formula = ()

    def along(self, axis: int) -> list[Digit]:
        return sorted((digit for digit in self.digits if digit.axis == axis), key=lambda digit: digit.step)

    def run(self, axis: int) -> int:
        """How far it reaches from its base without a gap."""
        length = 1
        for digit in self.along(axis):
            length *= digit.size if digit.step == length else 1
        return length

    @cached_property
    def _outermost_first(self) -> list[list[Digit]]:
        return [self.along(axis)[::-1] for axis in range(len(self.base))]

    def fits(self, shape: Shape) -> bool:
        reaches = (sum((d.size - 1) * d.step for d in digits) for digits in self._outermost_first)
        return all(base + reach < size for base, reach, size in zip(self.base, reaches, shape, strict=True))

    def covers(self, corner: Shape) -> bool:
        for index, base, digits in zip(corner, self.base, self._outermost_first, strict=True):
            rest = index - base
            for digit in digits if rest > 0 else ():
                rest -= min(rest // digit.step, digit.size - 1) * digit.step
            if rest:
                return False
        return True


@dataclass(frozen=True)
class Match:
    """One tensor and its parts: a target joined from sources or, if `split`, a source cut into targets."""

    whole: Probe
    placements: tuple[Embedded, ...]
    split: bool = False

    @property
    def sources(self) -> list[Probe]:
        return [self.whole] if self.split else [placement.part for placement in self.placements]

    @property
    def targets(self) -> list[Probe]:
        return [placement.part for placement in self.placements] if self.split else [self.whole]


@lru_cache(maxsize=1024)
def _divisors(number: int) -> frozenset[int]:
    small = [d for d in range(1, math.isqrt(number) + 1) if number % d == 0]
    return frozenset(small + [number // d for d in small])


@lru_cache(maxsize=8)
def _fractions(count: int) -> Values:
    """Seeded points of the unit cube, beginning with its two far corners."""
    points = np.random.default_rng(0).random((count, _MOST_DIGITS + 2))
    points[0], points[1] = 0, 1 - 1e-9
    return points


class Embedder:
    def __init__(self, part: Probe, whole: Probe, base: Shape, kind: Kind, split: bool) -> None:
        self.part, self.whole, self.base, self.kind, self.split = part, whole, base, kind, split
        self.precision = precision_of(np.array([part.first]) if split else whole.at(np.array([whole.offset(base)])))
        self.trials = 0

    def embeddings(self) -> Iterator[Digits]:
        """Each way in which the part seems to lie at the base, the plainest first."""
        axes = [axis for axis, size in enumerate(self.part.shape) if size > 1]
        # Start where values vary: a first row of zeros would fit anywhere.
        axes.sort(key=lambda axis: (-len(set(self.part.heads[axis * len(HEAD_STEPS)])), -axis))
        return self._extend((), axes, 1)

    def with_repeats(self, digits: Digits) -> Digits:
        """`digits` and those that lead to copies of the part."""
        self.trials = 0
        while math.prod(digit.size for digit in digits) * 2 <= self.whole.size:
            if (repeat := next(self._next_digits(digits, 0, 0), None)) is None:
                break
            digits = (*digits, repeat)
        return digits

    def sample(self, digits: Digits, count: int) -> tuple[Values, Values]:
        """(source values, target values) at `count` points, or at all if there are no more."""
        in_part, in_whole = self._points(digits, count)
        pair = self.part.at(in_part), self.whole.at(in_whole)
        return pair[::-1] if self.split else pair

    def _extend(self, digits: Digits, axes: list[int], part_step: int) -> Iterator[Digits]:
        if not axes:
            yield digits
        elif part_step == self.part.shape[axes[0]]:
            yield from self._extend(digits, axes[1:], 1)
        else:
            for digit in self._next_digits(digits, axes[0], part_step):
                yield from self._extend((*digits, digit), axes, part_step * digit.size)

    def _next_digits(self, digits: Digits, part_axis: int, part_step: int) -> Iterator[Digit]:
        if len(digits) == _MOST_DIGITS:
            return
        shape = self.whole.shape
        aligned = part_axis + len(shape) - len(self.part.shape)
        axes = sorted(range(len(shape)), key=lambda axis: abs(axis - aligned))
        own = frozenset().union(*map(_divisors, self.part.shape))
        wider = [(axis, step) for axis in axes for step in sorted((own | _divisors(shape[axis])) - {1})]
        for moves in ([(axis, 1) for axis in axes], wider):
            pairs = [Digit(2, axis, step, part_axis, part_step) for axis, step in moves]
            for pair in self._promising(digits, [pair for pair in pairs if self._room(digits, pair) > 1]):
                room = self._room(digits, pair)
                sizes = _divisors(self.part.shape[part_axis] // part_step) if part_step else _divisors(room)
                for size in sorted(sizes if part_step else sizes | _divisors(shape[pair.axis]), reverse=True):
                    if 1 < size <= room and self.trials < _MOST_TRIALS:
                        self.trials += 1
                        digit = Digit(size, pair.axis, pair.step, part_axis, part_step)
                        if could_hold(self.kind, *self.sample((*digits, digit), _TRIAL_POINTS), self.precision):
                            yield digit

    def _promising(self, digits: Digits, pairs: list[Digit]) -> list[Digit]:
        """Those for which a few points still fit after one step."""
        if not pairs or self.trials >= _MOST_TRIALS:
            return []
        in_part, in_whole = self._points(digits, 4)
        moves = np.array([[0, pair.step * self.whole.strides[pair.axis]] for pair in pairs])
        whole = self.whole.at((moves[:, :, None] + in_whole).reshape(len(pairs), -1))
        part = self.part.at(np.concatenate([in_part, in_part + self._part_stride(pairs[0])]))
        part = np.broadcast_to(part, whole.shape)
        source, target = (whole, part) if self.split else (part, whole)
        return [pairs[n] for n in np.flatnonzero(could_hold(self.kind, source, target, self.precision))]

    def _room(self, digits: Digits, new: Digit) -> int:
        """The greatest size of a new digit that neither overlaps the others nor leaves the whole."""
        others = [digit for digit in digits if digit.axis == new.axis]
        if any(digit.step <= new.step < digit.step * digit.size for digit in others):
            return 0
        reach = self.base[new.axis] + sum((digit.size - 1) * digit.step for digit in others)
        inside = (self.whole.shape[new.axis] - 1 - reach) // new.step + 1
        return min([inside, *(digit.step // new.step for digit in others if digit.step > new.step)])

    def _part_stride(self, digit: Digit) -> int:
        return digit.part_step and digit.part_step * self.part.strides[digit.part_axis]

    def _points(self, digits: Digits, count: int) -> tuple[Indices, Indices]:
        sizes = [digit.size for digit in digits]
        if math.prod(sizes) <= count:
            numerals = np.indices(sizes).reshape(len(sizes), math.prod(sizes)).T
        else:
            numerals = (_fractions(count)[:, : len(sizes)] * sizes).astype(np.int64)
        in_part = np.array([self._part_stride(digit) for digit in digits], np.int64)
        in_whole = np.array([digit.step * self.whole.strides[digit.axis] for digit in digits], np.int64)
        return numerals @ in_part, numerals @ in_whole + self.whole.offset(self.base)
