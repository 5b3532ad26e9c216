"""Recognises a merged update, such as a LoRA's, that is on one side only or has its halves exchanged."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

import torch
from torch import Tensor

from weightsmith.reference.mistakes import Mistake
from weightsmith.reference.reader import ROW_BLOCK, Rows
from weightsmith.reference.weight import Weight
from weightsmith.verification.comparison import Comparison
from weightsmith.verification.diagnosis.catalogue import joined
from weightsmith.verification.diagnosis.permutations import short_name
from weightsmith.verification.diagnosis.reenactment import rounding_room
from weightsmith.verification.diagnosis.repair import Repair
from weightsmith.verification.diagnosis.siblings import fused_elsewhere

Truth = Callable[[Weight, int], Rows | None]
_SAMPLE = 2 * ROW_BLOCK
"""The rows whose rank is taken; ranks up to half of this can show."""
_CANCELLED = 0.2
"""What may be left of one half's difference once the other's is added."""


class Updates:
    def __init__(self, comparison: Comparison, truth: Truth) -> None:
        self.comparison, self.subject, self.truth = comparison, comparison.subject, truth

    def rank(self, weight: Weight, expert: int) -> int | None:
        """Of the difference from the right values, if it is low and the difference is in most rows and columns."""
        if len(weight.shape) != 2 or not self.truth(weight, expert):
            return None
        sample = self._difference(weight, expert, 0, min(weight.rows, _SAMPLE))[:, : 2 * _SAMPLE]
        if min(sample.shape) < 4 or min(sample.any(axis).float().mean() for axis in (0, 1)) < 0.5:
            return None
        strengths = torch.linalg.svdvals(sample.nan_to_num(0, 0, 0))
        strengths = strengths[: len(strengths) // 2 + 1].clamp(min=float(strengths[0]) * 1e-6)
        gaps = strengths[:-1] / strengths[1:]
        return int(gaps.argmax()) + 1 if gaps.max() > 2 else None

    def exchanged(self, weight: Weight, expert: int) -> Repair | None:
        """Each half then has the other's update for its own, so the two differ from the right values by opposites."""
        if len(weight.shape) != 2:
            return None
        for parts in self._groups(weight, expert):
            exact = all(self.truth(part, expert) for part in parts)
            if self._cancels(parts, expert) if exact else self._fingerprints_cancel(parts, expert):
                names = [short_name(part) for part in parts]
                into = f"{', '.join(names[:-1])} and {names[-1]}" if len(parts) > 1 else "it"
                explanation = f"the halves of an update that was merged into {into} are swapped"
                return Repair(Mistake.PARTS_SWAPPED, ("update", into), explanation)
        return None

    def _groups(self, weight: Weight, expert: int) -> list[Sequence[Weight]]:
        """The weights that one update may have covered."""
        block, wrong = self.subject.block_of(weight), self.comparison.wrong
        own = [other for other in block.weights if expert in wrong.get(other.name, ())] if block else []
        if weight not in own:
            return []
        twins = [other for other in own if other.shape == weight.shape and other != weight]
        pairs = [tuple(each for each in own if each in (weight, twin)) for twin in twins]
        fused = (self.subject.stored(weight).parts, fused_elsewhere(self.subject, weight), (weight,))
        return list(dict.fromkeys([*pairs, *(parts for parts in fused if weight in parts)]))

    def _fingerprints_cancel(self, parts: Sequence[Weight], expert: int) -> bool:
        """Projections are linear, and the same for weights of one shape."""
        expected, observed = self.comparison.baseline.fingerprints, self.comparison.observation.fingerprints
        if len(parts) != 2 or parts[0].shape != parts[1].shape or any(part.name not in observed for part in parts):
            return False
        one, other = ((observed[part.name] - expected[part.name])[expert, :, :2] for part in parts)
        # The two numbers of a lone block cancel by luck too often.
        return bool((one + other).norm() < _CANCELLED / (4 if len(one) == 1 else 1) * one.norm())

    def _cancels(self, parts: Sequence[Weight], expert: int) -> bool:
        half, odd = divmod(sum(part.rows for part in parts), 2)
        if odd or any(part.name in self.subject.unreadable for part in parts):
            return False
        difference, room = (self._joined(parts, rows) for rows in (self._difference, self._room))
        left = size = 0.0
        for start in range(0, half, _SAMPLE):
            spans = [(expert, first + start, first + min(start + _SAMPLE, half)) for first in (0, half)]
            upper, lower = (difference(*span) for span in spans)
            # Each of the two was rounded once in the folder and once in the source.
            if not (upper + lower).norm() <= 2 * (room(*spans[0]) + room(*spans[1])).norm():
                return False
            left, size = left + float((upper + lower).square().sum()), size + float(upper.square().sum())
        return left < (2 * _CANCELLED) ** 2 * size

    def _joined(self, parts: Sequence[Weight], rows: Callable[[Weight, int, int, int], Tensor]) -> Rows:
        overrides: Mapping[str, Rows] = {part.name: partial(rows, part) for part in parts}
        return joined(self.subject.reader.patched(overrides), parts)

    def _difference(self, weight: Weight, expert: int, start: int, stop: int) -> Tensor:
        right = self.truth(weight, expert)
        assert right is not None
        return self.subject.reader.rows(weight, expert, start, stop) - right(expert, start, stop)

    def _room(self, weight: Weight, expert: int, start: int, stop: int) -> Tensor:
        return rounding_room(self.subject, weight, expert, self.subject.reader.rows(weight, expert, start, stop))
