"""Tests a cause by making the mistake again on the right values, which must then give the folder's, one by one.

That the right values mend a block shows only which tensor is wrong. This shows why.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from weightsmith.reference.mistakes import Mistake
from weightsmith.reference.reader import Rows
from weightsmith.reference.storage import torch_dtype
from weightsmith.reference.stored import Stored
from weightsmith.reference.subject import Subject
from weightsmith.reference.weight import Weight
from weightsmith.verification.evidence.narrowing import half_steps

_ARITHMETIC = 1e-6
"""The relative error of a few float32 operations."""


def rounding_room(subject: Subject, weight: Weight, expert: int, values: Tensor) -> Tensor:
    """How far each stored value may lie from the exact result that it was rounded from."""
    stored, dtype = subject.reader.stored[weight.name], torch_dtype(subject.dtype(weight, expert))
    if not dtype.is_floating_point or dtype.itemsize > 2:  # It may have been computed in 16 bits, and then widened.
        fitting = (each for each in (torch.bfloat16, torch.float16) if values.to(each).to(values).equal(values))
        dtype = next(fitting, torch.float32)
    return half_steps(values, dtype) + _ARITHMETIC * (values.abs() + _magnitude(stored))


@dataclass(frozen=True)
class Reenactment:
    subject: Subject
    weight: Weight
    expert: int
    right: Rows

    def gives(self, redo: Callable[[Tensor], Tensor]) -> bool:
        """Whether a function of the right values, rounded once, is what the folder holds."""
        for found, right in self._pairs():
            made = redo(right)
            room = self._room(found) + (redo(right * (1 + _ARITHMETIC)) - made).abs()
            if not ((found - made).abs() <= room).all():
                return False
        return True

    def only_loses(self, is_lost: Callable[[Tensor], Tensor]) -> bool:
        """Whether every value is either right or lost."""
        return all((is_lost(found) | self._same(found, right)).all() for found, right in self._pairs())

    def keeps(self, is_lost: Callable[[Tensor], Tensor]) -> bool:
        """Whether every value that looks lost is right."""
        return all(self._same(found, right)[is_lost(found)].all() for found, right in self._pairs())

    def rounds_to(self, dtype: torch.dtype) -> bool:
        """A gain may have been rounded as 1 + w and then stored as w."""
        shifts = {0, 1, self.subject.reader.stored[self.weight.name].offset} if len(self.weight.shape) == 1 else {0}
        return not self._is_blank() and any(self._rounds_to(dtype, shift) for shift in shifts)

    def constant(self, mistake: Mistake) -> float | None:
        """The roundest factor, or offset, that gives every value. Each value allows an interval, and all must meet."""
        scaling = mistake is Mistake.SCALE
        neutral, low, high, moved, count = float(scaling), -math.inf, math.inf, 0, 0
        for found, right in self._pairs():
            room = self._room(found)
            if scaling:
                if found[right == 0].any():
                    return None
                middle, reach = (found / right)[right != 0], (room / right.abs())[right != 0]
            else:
                middle, reach = found - right, room + _ARITHMETIC * right.abs()
            if middle.numel():
                low, high = max(low, float((middle - reach).max())), min(high, float((middle + reach).min()))
            if low > high:
                return None
            moved, count = moved + int(((middle - neutral).abs() > reach).sum()), count + middle.numel()
        # A constant that only tips a few values over a rounding boundary fits by luck.
        if 4 * moved <= count or self._is_blank():
            return None
        rounded = (float(f"{(low + high) / 2:.{digits}g}") for digits in range(1, 18))
        return next(value for value in rounded if low <= value <= high)

    def _rounds_to(self, dtype: torch.dtype, shift: float) -> bool:
        return all(
            self._same(found, (right + shift).float().to(dtype).double() - shift, shift).all()
            for found, right in self._pairs()
        )

    def _is_blank(self) -> bool:
        """A gain that was left at 1 is also what rounding makes of one near 1, and is not put down to that."""
        found, right = next(self._pairs())
        return len(self.weight.shape) == 1 and bool(found.min() == found.max() and right.min() < right.max())

    def _same(self, found: Tensor, right: Tensor, shift: float = 0) -> Tensor:
        stored = self.subject.reader.stored[self.weight.name]
        return (found - right).abs() <= _ARITHMETIC / 4 * (right.abs() + shift + _magnitude(stored))

    def _room(self, found: Tensor) -> Tensor:
        return rounding_room(self.subject, self.weight, self.expert, found)

    def _pairs(self) -> Iterator[tuple[Tensor, Tensor]]:
        """The folder's values and the right ones, a slice at a time, as they are stored."""
        reader = self.subject.reader
        encode = reader.stored[self.weight.name].encode
        for start, rows in reader.slices(self.weight, self.expert):
            yield encode(rows).double(), encode(self.right(self.expert, start, start + len(rows))).double()


def _magnitude(stored: Stored) -> float:
    """Of what the arithmetic on a stored value meets besides that value."""
    return 1.0 if stored.logarithm or stored.exponential else abs(stored.offset)
