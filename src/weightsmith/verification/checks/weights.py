"""Every weight, whether or not the input reaches it."""

from collections.abc import Iterator

from weightsmith.checkpoint.dtypes import LONG_NAME
from weightsmith.reference.mistakes import Mistake
from weightsmith.reference.subject import Subject
from weightsmith.reference.weight import Component, Weight
from weightsmith.verification.baseline import further_key, reshaped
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
        for expert in comparison.changed.get(weight.name, ()):
            if waiver := comparison.waiver_for(weight, expert):
                yield Result(Aspect.WEIGHTS, Outcome.WAIVED, waiver, (weight,))
        if weight.name not in comparison.wrong:
            continue
        if _is_the_cast(comparison, weight):
            yield Result(Aspect.WEIGHTS, Outcome.UNKNOWN, weights=(weight,), reason=CAST_UNRECORDED)
        else:
            yield Result(Aspect.WEIGHTS, Outcome.DIFFERS, weights=(weight,))


def check_bits(comparison: Comparison) -> Iterator[Result]:
    """What is too small for a fingerprint to show."""
    subject, baseline, cast = comparison.subject, comparison.baseline, comparison.baseline.unrecorded_cast
    for weight in subject.weights:
        for expert in sorted({*comparison.moved.get(weight.name, ())} - {*comparison.changed.get(weight.name, ())}):
            assert baseline.facts
            found, original = subject.dtype(weight, expert), baseline.facts.weights[weight.name][1]
            if cast and found != original and found in cast.narrow_dtypes:
                yield Result(Aspect.WEIGHTS, Outcome.UNCOMPARED, reason="the last bits of the weights that were cast")
            elif waiver := comparison.waiver_for(weight, expert):
                yield Result(Aspect.WEIGHTS, Outcome.WAIVED, waiver, (weight,))
            else:
                yield Result(Aspect.WEIGHTS, Outcome.DIFFERS, _few_bits(subject, weight, expert, original), (weight,))


def _few_bits(subject: Subject, weight: Weight, expert: int, original: str) -> Finding:
    stored, found = subject.stored(weight), subject.dtype(weight, expert)
    part = f" in {weight.name.replace('{e}', str(expert))}" if len(stored.parts) > 1 or weight.experts else ""
    explanation = f"differs from the source's in a few bits{part}"
    if found != original and found in ("F16", "BF16"):
        explanation += f"; if the cast to {LONG_NAME[found]} was meant, say so with --dtype"
    others = subject.reader.quantized.get(weight.name)
    scales = (subject.stored(others.scale).name_of(expert),) if others else ()
    return Finding(stored.name_of(expert), Mistake.BITS, explanation, alternatives=scales)


def check_vocabulary_rows(comparison: Comparison) -> Iterator[Result]:
    subject, facts = comparison.subject, comparison.baseline.facts
    for name, weight in reshaped(subject, facts).items() if facts and comparison.baseline.fingerprints else ():
        if facts and name in subject.binding.stored:
            explanation = (
                f"has {weight.rows} rows for the source's {facts.weights[name][0][0]}: padding, or other tokens"
            )
            finding = Finding(subject.stored(weight).name, Mistake.PADDING, explanation)
            yield Result(Aspect.WEIGHTS, Outcome.DIFFERS, comparison.waiver_for(weight, 0) or finding, (weight,))


def check_finite(comparison: Comparison) -> Iterator[Result]:
    """For the weights that have no fingerprint to differ from, or that may."""
    subject = comparison.subject
    for weight in subject.weights:
        found = comparison.observation.fingerprints.get(weight.name)
        unchecked = weight.name not in comparison.baseline.fingerprints or weight.name not in comparison.wrong
        if found is not None and unchecked and not found.isfinite().all():
            expert = int((~found.isfinite()).flatten(1).any(1).int().argmax())
            finding = Finding(subject.stored(weight).name_of(expert), Mistake.NAN, NOT_FINITE)
            yield Result(Aspect.WEIGHTS, Outcome.DIFFERS, finding, (weight,))


def check_nothing_lost(comparison: Comparison) -> Iterator[Result]:
    """What the source had and the folder lacks."""
    return (Result(Aspect.WEIGHTS, Outcome.DIFFERS, finding) for finding in _lost(comparison))


def _lost(comparison: Comparison) -> Iterator[Finding]:
    subject, baseline = comparison.subject, comparison.baseline
    binding, last = subject.binding, subject.main.blocks[-1]
    absent = [name for name in subject.model.weights if name not in binding.stored]
    absent = [name for name in absent if name not in binding.compared_as_stored]
    unrun = any(baseline.covers(program) for program in subject.all_programs if program not in subject.programs)
    given = {further_key(last, name) for name in comparison.observation.outputs}
    unrun |= any(key.startswith(further_key(last, "")) for key in baseline.expected.keys() - given)
    if absent and not binding.omits_on_purpose and (unrun or absent[0] in baseline.fingerprints):
        yield Finding(absent[0], Mistake.MISSING, "is missing, with the rest of that part of the model")
    yield from lost_input_scales(comparison)


def lost_input_scales(comparison: Comparison) -> Iterator[Finding]:
    subject, facts = comparison.subject, comparison.baseline.facts
    for name, quantized in subject.reader.quantized.items():
        if facts and Component.INPUT_SCALE.of(name) in facts.weights and not quantized.input_scale:
            yield Finding(subject.stored(quantized.codes).name_of(0), Mistake.SCALE_LOST, "has lost its input scale")


def _is_the_cast(comparison: Comparison, weight: Weight) -> bool:
    cast, observed = comparison.baseline.unrecorded_cast, comparison.observation.fingerprints[weight.name]
    return cast is not None and all(
        rounded_to(comparison.subject, comparison.baseline, weight, expert, observed[expert], cast.narrow_dtypes)
        for expert in comparison.wrong[weight.name]
    )
