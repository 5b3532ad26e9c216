"""A repair, and the one way in which repairs are tried."""

import math
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, field

from torch import Tensor

from weightsmith.reference.mistakes import Mistake
from weightsmith.reference.reader import Rows
from weightsmith.reference.weight import Weight
from weightsmith.support.folding import template_of


@dataclass(frozen=True)
class Repair:
    """A mistake, and the rows that would be right if it were the one made. Trying it copies nothing."""

    mistake: Mistake
    variant: Hashable
    """Which of that kind: equal for the same mistake in another layer. The words below are only for people."""
    explanation: str
    undo: str | None = None
    rows: Mapping[Weight, Rows] = field(default_factory=dict)
    """Empty where the values are lost."""
    likely: bool = True
    """Whether it is worth a forward pass, where there are no fingerprints to screen it with."""
    redo: Callable[[Tensor], Tensor] | None = None
    """The mistake itself, on stored values, where rounding may keep `rows` from undoing it exactly."""
    fitted: bool = False
    """Whether its constant was chosen to fit the evidence, so that some fit is to be expected."""

    @property
    def key(self) -> Hashable:
        return self.mistake, self.variant

    @property
    def habit(self) -> Hashable:
        """The same for the same mistake in the same weight of another layer."""
        return self.key, tuple(template_of(weight.name) for weight in list(self.rows)[:1])

    @property
    def overrides(self) -> dict[str, Rows]:
        return {weight.name: rows for weight, rows in self.rows.items()}


@dataclass(frozen=True)
class Attempt:
    repair: Repair
    distance: float = math.inf
    """What is left of the difference with the repair in place."""
    guess: bool = False
    """Whether the evidence only points this way."""


Test = Callable[[Repair], float]


def distance_from(found: Tensor, right: Tensor) -> float:
    """Relative to `right`; infinite for NaN."""
    return float(((found - right).norm() / right.norm()).nan_to_num(math.inf))


class Repairer:
    """Tries repairs against any test, and remembers those that worked, as recipes and scripts repeat their mistakes."""

    def __init__(self) -> None:
        self._worked: set[Hashable] = set()

    def attempts(self, repairs: Iterable[Repair], test: Test) -> Iterable[Attempt]:
        """Lazily, so that `best` can stop early."""
        ordered = sorted(repairs, key=lambda repair: repair.habit not in self._worked)
        return (Attempt(repair, test(repair)) for repair in ordered)

    def best(self, attempts: Iterable[Attempt], exact: float, rivals: Iterable[Mistake] = ()) -> list[Attempt]:
        """The attempts made, best first. It stops at one within `exact`, but for more of its kind among `rivals`."""
        made: list[Attempt] = []
        solved_by = None
        for attempt in attempts:
            made.append(attempt)
            solved_by = solved_by or (attempt.repair.mistake if attempt.distance <= exact else None)
            if solved_by and not (solved_by == attempt.repair.mistake and solved_by in rivals):
                break
        return sorted(made, key=lambda attempt: max(attempt.distance, exact))

    def remember(self, repair: Repair) -> None:
        self._worked.add(repair.habit)
