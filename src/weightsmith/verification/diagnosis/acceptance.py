"""Says how sure the repairs are that made a stretch agree. Outputs show what a model computes, not what it holds."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from weightsmith.reference.mistakes import Mistake
from weightsmith.reference.reader import Reader
from weightsmith.reference.subject import Subject
from weightsmith.reference.weight import Weight
from weightsmith.verification.diagnosis.candidates import tensors_of
from weightsmith.verification.diagnosis.faults import FINGERPRINTS, Fault, fault_in
from weightsmith.verification.diagnosis.repair import Repair
from weightsmith.verification.report import Finding

INTERCHANGEABLE = (Mistake.SCALE, Mistake.SIGN)
"""A factor computes the same on any of several tensors, or in the config."""
_GAIN, _FITTED_GAIN = 10, 100
"""By what factor a repair must shrink the error. Any change may nudge one that is barely over the tolerance."""


@dataclass(frozen=True)
class Accepted:
    repair: Repair
    equals: Sequence[Repair]
    """Repairs of other tensors that do as well."""
    reader: Reader
    """The values that it repairs."""


def faults_of(
    subject: Subject, accepted: Sequence[Accepted], before: float, after: float, tolerance: float
) -> Iterator[Fault]:
    """`before` and `after` are the stretch's errors with none of the repairs and with all."""
    fitted = sum(each.repair.fitted for each in accepted)
    for each in accepted:
        repair = each.repair
        mends = after <= min(tolerance, before / (_FITTED_GAIN if repair.fitted else _GAIN))
        # Two fitted constants can make up for each other.
        sure = mends and not (each.equals or _is_a_factor(each) or (repair.fitted and fitted > 1))
        others = tuple(dict.fromkeys(name for equal in each.equals for name in tensors_of(subject, equal)))[:4]
        tensors = tensors_of(subject, repair)
        tensors = {name: own for name, own in tensors.items() if any(_changes(each, w) for w in own)} or tensors
        for name, weights in tensors.items():
            explanation = repair.explanation
            if repair.mistake is Mistake.EXCHANGED and len(tensors) == 2:
                explanation = f"is exchanged with {next(other for other in tensors if other != name)}"
            finding = Finding(name, repair.mistake, explanation, sure, repair=repair.undo, alternatives=others)
            fault = fault_in(subject, weights, replace(finding, error=before, repaired_error=after))
            cause = repair.key if len(tensors) > 2 else None
            yield replace(fault, rows=repair.overrides, cause=cause, settled_by=None if sure else FINGERPRINTS)


def _is_a_factor(accepted: Accepted) -> bool:
    """So is an offset on a gain whose values are all equal, as they are before training."""
    repair = accepted.repair
    vectors = (accepted.reader.rows(w, 0, 0, w.rows) for w in repair.rows if len(w.shape) == 1)
    flat = repair.mistake is Mistake.OFFSET and all(values.min() == values.max() for values in vectors)
    return flat or repair.mistake in INTERCHANGEABLE


def _changes(accepted: Accepted, weight: Weight) -> bool:
    """A bias of zeros is the same in any order, and is not to be blamed along with its matrix."""
    if len(weight.shape) > 1 or weight.experts:
        return True
    return not accepted.repair.rows[weight](0, 0, weight.rows).equal(accepted.reader.rows(weight, 0, 0, weight.rows))
