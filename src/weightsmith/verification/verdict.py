"""The verdict, from the results of the checks and from nothing else."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum, auto

from weightsmith.reference.weight import Weight
from weightsmith.verification.report import Finding, Verdict


class Aspect(Enum):
    STRUCTURE = auto()
    CONFIG = auto()
    SIDE_FILES = auto()
    WEIGHTS = auto()
    OUTPUTS = auto()
    UNRUN_PART = auto()
    """Stands in for the outputs of a draft model that has no equations. It agrees if no weight went uncompared."""


class Outcome(Enum):
    AGREES = auto()
    DIFFERS = auto()
    UNKNOWN = auto()
    UNCOMPARED = auto()
    """There was nothing to compare it with. This and the next two are listed in the report, and decide nothing."""
    WARNING = auto()
    WAIVED = auto()


@dataclass(frozen=True)
class Result:
    aspect: Aspect
    outcome: Outcome
    finding: Finding | None = None
    """What differs, where the check can say so without a diagnosis."""
    weights: tuple[Weight, ...] = ()
    reason: str | None = None
    """Why the outcome is unknown and how to proceed; or what was not compared; or the warning."""


def decide(results: Iterable[Result]) -> Verdict:
    """Any difference fails. A pass needs outputs that agree, and nothing left unknown."""
    outputs_agree = doubt = False
    for result in results:
        if result.outcome is Outcome.DIFFERS:
            return "fail"
        outputs_agree |= result.aspect in (Aspect.OUTPUTS, Aspect.UNRUN_PART) and result.outcome is Outcome.AGREES
        doubt |= result.outcome is Outcome.UNKNOWN
    return "pass" if outputs_agree and not doubt else "inconclusive"
