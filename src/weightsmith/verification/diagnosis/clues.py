"""Names the likeliest tensor of a diverging stretch when no repair fits and there are no fingerprints."""

from dataclasses import dataclass, replace

from torch import Tensor

from weightsmith.checkpoint.config import CONFIG_NAME
from weightsmith.checkpoint.dtypes import ITEMSIZE, LONG_NAME
from weightsmith.reference.mistakes import Mistake
from weightsmith.reference.subject import Subject
from weightsmith.reference.weight import Weight
from weightsmith.support.folding import spans
from weightsmith.verification.diagnosis.faults import FINGERPRINTS, Fault, fault_in
from weightsmith.verification.diagnosis.siblings import with_heads
from weightsmith.verification.evidence.expectations import errors
from weightsmith.verification.observation import Measure
from weightsmith.verification.report import Finding

_HELPED = "a change to it helps more than one to any other tensor"
_LARGEST = "is only the largest of the tensors that could be the cause"


@dataclass(frozen=True)
class _Clue:
    weight: Weight
    explanation: str
    mistake: Mistake = Mistake.UNKNOWN
    expert: int = 0
    in_config: bool = False


def by_block(subject: Subject, measure: Measure, explanation: str | None) -> Fault:
    """When nothing is known but where the outputs first differ."""
    weights = sorted(measure.block.weights or subject.weights, key=_size, reverse=True)
    clue = _Clue(weights[0], explanation or "is the largest tensor of the first block whose outputs differ")
    fault = _fault(subject, clue, weights, measure.worst)
    return replace(fault, settled_by=None) if explanation else fault


def unexplained(
    subject: Subject, measures: list[Measure], residual: Tensor, bad: Tensor, helped: list[Weight]
) -> Fault:
    """`bad` marks the positions that are wrong; `helped` holds the weights whose repair helped, best first."""
    weights = [weight for measure in measures for weight in measure.block.weights]
    ranked = helped + sorted(weights, key=_size, reverse=True)
    error = float(errors(residual).max())
    has_towers = any(measure.block.stack for measure in measures)  # A picture, too, moves only the later positions.
    clue = (
        _zeros(subject, weights)
        or _unit_scales(subject, weights)
        or _copied_embedding(subject, measures[-1].block.head)
        or _narrowed(subject, weights, error)
        or _one_expert(measures, residual, bad)
        or _few_channels(ranked, residual)
        or _later_positions([weight for weight in ranked if not has_towers and with_heads(subject, weight).rotary], bad)
        or _Clue(ranked[0], f"{_HELPED if helped else _LARGEST}, and no repair that was tried fits")
    )
    return _fault(subject, clue, ranked, error)


def _fault(subject: Subject, clue: _Clue, ranked: list[Weight], error: float | None) -> Fault:
    name = CONFIG_NAME if clue.in_config else subject.stored(clue.weight).name_of(clue.expert)
    ranked = [clue.weight, *ranked]
    names = list(dict.fromkeys(subject.stored(weight).name_of(0) for weight in ranked))
    guessed = clue.mistake is Mistake.UNKNOWN
    others = tuple(other for other in (*names[:11], CONFIG_NAME) if other != name) if guessed else ()
    finding = Finding(name, clue.mistake, clue.explanation, error=error, alternatives=others)
    return replace(fault_in(subject, (clue.weight,), finding), settled_by=FINGERPRINTS)


def _size(weight: Weight) -> int:
    return weight.copies * weight.rows * weight.columns


def _zeros(subject: Subject, weights: list[Weight]) -> _Clue | None:
    """Trained matrices have no rows of zeros, except for tokens that were never seen."""
    for weight in weights:
        stored = subject.reader.stored[weight.name]
        for expert in range(weight.copies):
            blank = [
                start + row
                for start, rows in subject.reader.slices(weight, expert)
                for row in (~stored.encode(rows).any(1)).nonzero().flatten().tolist()
            ]
            whose = f" (expert {expert})" if weight.experts else ""
            if len(blank) == weight.rows:
                return _Clue(weight, f"is all zeros{whose}", Mistake.ZEROS, expert)
            unseen_tokens = weight.rows == subject.model.vocabulary and len(blank) > 1
            if blank and len(weight.shape) > 1 and not unseen_tokens:
                return _Clue(weight, f"is zero in row {spans(blank[:256])}{whose}", Mistake.ZEROS, expert)
    return None


def _unit_scales(subject: Subject, weights: list[Weight]) -> _Clue | None:
    for quantized in filter(None, (subject.reader.quantized.get(weight.name) for weight in weights)):
        for scale in quantized.components[1:]:
            for expert in range(scale.copies):
                if (subject.reader.rows(scale, expert, 0, scale.rows) == 1).all():
                    return _Clue(scale, "is all ones, as if it was never written", Mistake.SCALE_LOST, expert)
    return None


def _copied_embedding(subject: Subject, head: Weight | None) -> _Clue | None:
    for other in subject.weights if head else ():
        if head and other.shape == head.shape and subject.stored(other).name != subject.stored(head).name:
            count = min(head.rows, 64)
            if subject.reader.rows(other, 0, 0, count).equal(subject.reader.rows(head, 0, 0, count)):
                explanation = f"holds a copy of {subject.stored(other).name}, though they are not tied"
                return _Clue(head, explanation, Mistake.TIED_HEAD)
    return None


def _narrowed(subject: Subject, weights: list[Weight], error: float) -> _Clue | None:
    for weight in weights if error < 0.2 else ():
        if subject.stored(weight).float32 and ITEMSIZE[dtype := subject.dtype(weight)] < 4:
            return _Clue(weight, f"is {LONG_NAME[dtype]}, and needs float32 to keep its precision", Mistake.NARROWED)
    return None


def _one_expert(measures: list[Measure], residual: Tensor, bad: Tensor) -> _Clue | None:
    """Only tokens that share an expert are wrong."""
    for measure in measures:
        if measure.chosen is None or not 0 < 2 * bad.sum() <= bad.numel():
            continue
        *_, inner, down = (weight for weight in measure.block.weights if weight.experts)
        chosen = measure.chosen.cpu()[bad.flatten()]
        for expert in chosen[0].tolist() if len(chosen) > 1 else ():
            if (chosen == expert).any(1).all():
                # A wrong row before the activation moves all tokens along one column of the down projection.
                strengths = residual[bad].nan_to_num(0, 0, 0).svd().S
                before = strengths[1] < strengths[0] / 100 and _concentration(residual) < 0.9
                explanation = f"only tokens that reach expert {expert} are wrong"
                return _Clue(inner if before else down, explanation, expert=expert)
    return None


def _few_channels(ranked: list[Weight], residual: Tensor) -> _Clue | None:
    writers = [w for w in ranked if len(w.shape) == 2 and w.rows == residual.shape[-1] and w.split != "rows"]
    writers += [weight for weight in ranked if len(weight.shape) == 2 and weight.rows == residual.shape[-1]]
    if writers and _concentration(residual) > 0.9:
        return _Clue(writers[0], "the error lies in a few output channels, as with a wrong row")
    return None


def _later_positions(turned: list[Weight], bad: Tensor) -> _Clue | None:
    if turned and not bad[:, 0].any() and bad[:, -1].all():
        cause = "which points to its RoPE or window values, or else to queries and keys"
        return _Clue(turned[0], f"the first position agrees and later ones do not, {cause}", in_config=True)
    return None


def _concentration(residual: Tensor) -> float:
    """The share of the squared error that lies in the worst two channels."""
    energy = residual.square().sum((0, 1))
    return float(energy.topk(min(2, len(energy))).values.sum() / energy.sum())
