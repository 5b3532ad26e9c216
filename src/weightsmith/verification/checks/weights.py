"""Every weight, whether or not the input reaches it."""

from collections.abc import Iterator

from weightsmith.reference.mistakes import Mistake
from weightsmith.reference.weight import Component, Weight
from weightsmith.verification.comparison import Comparison
from weightsmith.verification.evidence.narrowing import rounded_to
from weightsmith.verification.report import Finding
from weightsmith.verification.verdict import Aspect, Outcome, Result

NOT_FINITE = "holds NaN or infinity"
CAST_UNRECORDED = (
    "the folder was cast on purpose and the golden was not recorded for that cast, so a fault cannot be told "
    "from the rounding. Give --source, or record the golden with --dtype."
)


def check_fingerprints(comparison: Comparison) -> Iterator[Result]:
    """What is wrong with such a weight is for the diagnosis to say."""
    for weight in comparison.subject.weights:
        if weight.name not in comparison.wrong:
            continue
        if _is_the_cast(comparison, weight):
            yield Result(Aspect.WEIGHTS, Outcome.UNKNOWN, weights=(weight,), reason=CAST_UNRECORDED)
        else:
            yield Result(Aspect.WEIGHTS, Outcome.DIFFERS, weights=(weight,))


def check_finite(comparison: Comparison) -> Iterator[Result]:
    """For the weights that have no fingerprint to differ from."""
    subject = comparison.subject
    for weight in subject.weights:
        found = comparison.observation.fingerprints.get(weight.name)
        if found is not None and weight.name not in comparison.baseline.fingerprints and not found.isfinite().all():
            expert = int((~found.isfinite()).flatten(1).any(1).int().argmax())
            finding = Finding(subject.stored(weight).name_of(expert), Mistake.NAN, NOT_FINITE)
            yield Result(Aspect.WEIGHTS, Outcome.DIFFERS, finding, (weight,))


def check_nothing_lost(comparison: Comparison) -> Iterator[Result]:
    """What the source had and the folder lacks."""
    return (Result(Aspect.WEIGHTS, Outcome.DIFFERS, finding) for finding in _lost(comparison))


def _lost(comparison: Comparison) -> Iterator[Finding]:
    subject, baseline = comparison.subject, comparison.baseline
    absent = [name for name in subject.model.weights if name not in subject.binding.stored]
    unrun = any(baseline.covers(program) for program in subject.all_programs if program not in subject.programs)
    if absent and not subject.binding.omits_on_purpose and (unrun or absent[0] in baseline.fingerprints):
        yield Finding(absent[0], Mistake.MISSING, "is missing, with the rest of a part that the config announces")
    if baseline.facts is None:
        return
    for name, quantized in subject.reader.quantized.items():
        if Component.INPUT_SCALE.of(name) in baseline.facts.weights and not quantized.input_scale:
            yield Finding(subject.stored(quantized.codes).name_of(0), Mistake.SCALE_LOST, "has lost its input scale")
    manifest = subject.checkpoint.manifest
    on_purpose = manifest.dropped_names if manifest else ()
    for name in baseline.facts.unread:
        if name not in subject.checkpoint.tensors and name not in on_purpose:
            explanation = "is in the source, beside weights that the model reads, and was dropped without a reason"
            yield Finding(name, Mistake.DROPPED, explanation)


def _is_the_cast(comparison: Comparison, weight: Weight) -> bool:
    cast, observed = comparison.baseline.unrecorded_cast, comparison.observation.fingerprints[weight.name]
    return cast is not None and all(
        rounded_to(comparison.subject, comparison.baseline, weight, expert, observed[expert], cast.narrow_dtypes)
        for expert in comparison.wrong[weight.name]
    )
