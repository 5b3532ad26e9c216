"""Names what befell a weight that no repair restores. The name is confirmed only if the right values prove it."""

import math
from dataclasses import dataclass, replace

from torch import Tensor

from weightsmith.reference.mistakes import Mistake
from weightsmith.reference.storage import torch_dtype
from weightsmith.reference.weight import Weight
from weightsmith.verification.comparison import Comparison
from weightsmith.verification.diagnosis import catalogue, losses
from weightsmith.verification.diagnosis.reenactment import Reenactment
from weightsmith.verification.diagnosis.repair import Attempt, Repair
from weightsmith.verification.diagnosis.updates import Truth, Updates
from weightsmith.verification.evidence.fingerprints import block_rows, mismatch
from weightsmith.verification.evidence.narrowing import rounded_to

_SMALL = 0.02
"""A few steps of bfloat16, and well under the effect of one wrong row."""
_NARROW = ("F8_E4M3", "BF16", "F16")
_RESTORED = "with the right values in its place"


@dataclass(frozen=True)
class Signs:
    """What is known of one wrong weight, or of one of its experts."""

    weight: Weight
    expert: int
    fingerprint: Tensor
    rough: Attempt | None
    """A repair that nearly fits."""
    copied: Repair | None
    """If it has another weight's fingerprint."""


class Causes:
    def __init__(self, comparison: Comparison, truth: Truth) -> None:
        self.subject, self.baseline, self.truth = comparison.subject, comparison.baseline, truth
        self.updates = Updates(comparison, truth)

    def name(self, signs: Signs) -> Attempt:
        """Its distance is 0 if the cause is proved. Its rows are the right ones, where those can be had."""
        weight, expert = signs.weight, signs.expert
        loss = losses.describe_loss(self.subject, self.baseline, weight, expert, signs.fingerprint)
        if (right := self.truth(weight, expert)) is None:
            return self._likeliest(signs, loss)
        again = Reenactment(self.subject, weight, expert, right)
        loss = None if loss and losses.is_in_source(loss, again) else loss
        if proved := self._proved(signs, loss, again):
            return Attempt(replace(proved, rows={weight: right}, undo=_RESTORED), 0)
        found = self._unproved(signs, loss)
        undo = _RESTORED if found.distance == 0 else None
        return replace(found, repair=replace(found.repair, rows={weight: right}, undo=undo))

    def refutes(self, repair: Repair, weight: Weight, expert: int) -> bool:
        """A constant that fits a fingerprint's few numbers must also fit every value, if those can be had."""
        right = self.truth(weight, expert) if repair.fitted else None
        return right is not None and not Reenactment(self.subject, weight, expert, right).constant(repair.mistake)

    def _likeliest(self, signs: Signs, loss: Repair | None) -> Attempt:
        """From the fingerprint alone."""
        weight, expert = signs.weight, signs.expert
        if not loss and (dtype := rounded_to(self.subject, self.baseline, weight, expert, signs.fingerprint, _NARROW)):
            return Attempt(losses.narrowed(dtype), guess=True)
        if signs.rough:
            return replace(signs.rough, distance=math.inf)
        if seen := signs.copied or loss:
            return Attempt(seen)
        exchanged = self.updates.exchanged(weight, expert)
        return Attempt(exchanged, guess=True) if exchanged else Attempt(self._unknown(signs))

    def _proved(self, signs: Signs, loss: Repair | None, again: Reenactment) -> Repair | None:
        rough = signs.rough and signs.rough.repair
        if not signs.fingerprint.isfinite().all() or (loss and loss.variant == "all"):
            return loss if loss and losses.is_all(loss, again) else None
        if dtype := next((dtype for dtype in _NARROW if again.rounds_to(torch_dtype(dtype))), None):
            return losses.narrowed(dtype)
        if rough and rough.redo and again.gives(rough.redo):
            return rough
        makers = {Mistake.SCALE: catalogue.scale, Mistake.OFFSET: catalogue.offset}
        for mistake in sorted(makers, key=lambda mistake: not rough or rough.mistake is not mistake):
            if constant := again.constant(mistake):
                reader = self.subject.reader
                return makers[mistake](reader, reader.stored[signs.weight.name], (signs.weight,), constant)
        return signs.copied or (loss if loss and losses.is_all(loss, again) else None)

    def _unproved(self, signs: Signs, loss: Repair | None) -> Attempt:
        """The right values show that no single mistake of the catalogue is all there is to it."""
        if partly := (signs.rough.repair if signs.rough else loss):
            explanation = f"{partly.explanation}, though that is not all that differs"
            return Attempt(replace(partly, variant=("partly", partly.variant), explanation=explanation), guess=not loss)
        if exchanged := self.updates.exchanged(signs.weight, signs.expert):
            low_rank = self.updates.rank(signs.weight, signs.expert)
            return Attempt(exchanged, 0) if low_rank else Attempt(exchanged, guess=True)
        return Attempt(self._unknown(signs))

    def _unknown(self, signs: Signs) -> Repair:
        weight, height = signs.weight, block_rows(signs.weight)
        errors = mismatch(self.baseline.fingerprints[weight.name][signs.expert], signs.fingerprint)
        blocks = (errors > self.baseline.tolerances.weights).nonzero().flatten() * height
        span = int(blocks[0]), min(int(blocks[-1]) + height, weight.rows) - 1
        where = "" if weight.experts or span == (0, weight.rows - 1) else f" within rows {span[0]}-{span[1]}"
        small, rank = bool(errors.max() <= _SMALL), self.updates.rank(weight, signs.expert)
        explanation = f"its values differ{' slightly' * small} from the golden's{where}, and no known repair fits"
        if rank:
            explanation += f". The difference has rank {rank}, as when an adapter is merged on one side only"
            explanation += "; to judge a merge, give the adapter as --source"
        return Repair(Mistake.SMALL_CHANGE if small else Mistake.UNKNOWN, where, explanation)
