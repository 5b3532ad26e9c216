"""Names a wrong merge: the weight is what a right one would give with another multiple of the adapter's update."""

from collections.abc import Iterator
from dataclasses import replace

from weightsmith.reference.merging.change import Change
from weightsmith.reference.merging.merged import counterpart
from weightsmith.reference.mistakes import Mistake
from weightsmith.reference.reader import Rows
from weightsmith.reference.storage import torch_dtype
from weightsmith.reference.subject import Subject
from weightsmith.reference.weight import Weight
from weightsmith.verification.diagnosis.repair import Repair
from weightsmith.verification.merges import named_share

OF_A_MERGE = (Mistake.NOT_MERGED, Mistake.MERGED_TWICE, Mistake.WRONG_ALPHA)
_UNDO = "with the adapter merged once"
_STEP = 0.01
_MOST_STEPS, _SETTLED = 40, 1e-5


class WrongMerges:
    def __init__(self, subject: Subject) -> None:
        self.subject = subject
        self._factors: list[float] = []
        """Those that fitted earlier weights. One mistake gives them all the same."""

    def repair(self, change: Change, expert: int, right: Rows) -> Repair | None:
        if (weight := counterpart(self.subject, change.weight)) is None:
            return None
        for factor, wrong, doubt in self._candidates(change, weight, expert):
            if self._gives(wrong, weight, expert, doubt):
                mistake, explanation = named_share(factor, 0)
                if mistake is Mistake.WRONG_ALPHA:
                    self._factors = [factor, *(each for each in self._factors if each != factor)][:4]
                    alpha = change.updates[expert].alpha
                    explanation += (
                        f": {factor:.3g} times its scale, as with lora_alpha {factor * alpha:.3g} for {alpha:g}"
                    )
                return Repair(mistake, factor, explanation, _UNDO, {weight: right})
        return None

    def _candidates(self, change: Change, weight: Weight, expert: int) -> Iterator[tuple[float, Change, float]]:
        """(the multiple, the merge that it makes, how many times the usual rounding to allow)."""
        if change.base:
            yield 0, replace(change, start=change.base, updates={}), 1
        if expert not in change.updates:
            return
        yield 2, replace(change, start=change.exact), 3  # The first result was rounded too, perhaps in a wider step.
        yield from ((factor, change.scaled(factor), 1.5) for factor in (2, *self._factors))
        fitted = self._fitted(change, weight, expert)
        alpha = change.updates[expert].alpha
        plain = [round(fitted * alpha) / alpha, *(float(f"{fitted:.{digits}g}") for digits in (2, 3, 7))]
        yield from ((factor, change.scaled(factor), 1.5) for factor in dict.fromkeys(plain) if abs(factor - 1) > _STEP)

    def _fitted(self, change: Change, weight: Weight, expert: int) -> float:
        """By Gauss-Newton steps, as DoRA is not linear in it. Nor is rounding, which drops small updates."""
        span, factor = (expert, *change.spans()[0]), 1.0
        found = self.subject.reader.rows(weight, *span).cpu()
        dtype = torch_dtype(self.subject.dtype(weight, expert))
        for _ in range(_MOST_STEPS):
            here = change.scaled(factor).exact(*span)
            slope = (change.scaled(factor + _STEP).exact(*span) - here).double() / _STEP
            error = found - here.to(dtype).float()
            step = float(((error * slope).sum() / slope.square().sum()).nan_to_num(0, 0, 0))
            factor += step
            if abs(step) < _SETTLED:
                break
        return factor

    def _gives(self, wrong: Change, weight: Weight, expert: int, doubt: float) -> bool:
        dtypes = [self.subject.dtype(weight, expert)]
        for start, stop in wrong.spans():
            found, exact = self.subject.reader.rows(weight, expert, start, stop).cpu(), wrong.exact(expert, start, stop)
            exact = wrong.decode(exact)
            if not ((found - exact).abs() <= doubt * wrong.room(found, exact, expert, start, dtypes)).all():
                return False
        return True
