"""A quantised file is heard in two parts: its rounded tensors by the rule, and all else with those unrounded."""

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from weightsmith.reference.codecs.ggml import stored_type
from weightsmith.reference.mistakes import Mistake
from weightsmith.reference.subject import Subject
from weightsmith.support.errors import InputError
from weightsmith.support.folding import summary
from weightsmith.verification.hearing import Examiner, Hearing
from weightsmith.verification.lossy.agreement import KeptLogits, agreement
from weightsmith.verification.lossy.pairs import Pair, narrow_pairs, with_the_sources_values
from weightsmith.verification.lossy.trial import Trial, Unsound, try_matrix
from weightsmith.verification.observation import observe
from weightsmith.verification.report import Finding, QuantizationLoss, TensorError
from weightsmith.verification.verdict import Aspect, Outcome, Result, decide

Hear = Callable[[Examiner], Hearing]
_NEARER = 0.5
_IMPORTANCE = "quantize.imatrix."
_NO_SOURCE = (
    "it is quantised, and only its source can tell that noise from a fault. Give --source SRC, the checkpoint "
    "that it was made from."
)
_NOT_COMPARED = "whether the quantised tensors are a source's, rounded: give --source SRC"
_VERDICTS = {Outcome.DIFFERS: "fail", Outcome.UNKNOWN: "inconclusive", Outcome.AGREES: "pass"}


def hear_lossy(examiner: Examiner, source: Subject | None, hear: Hear) -> tuple[Hearing, Unsound | None]:
    examiner = replace(examiner, cast=None)  # The rule allows for any cast on the way.
    if source is None:
        subject = examiner.subject
        narrow = {name for name, tensor in subject.checkpoint.tensors.items() if stored_type(tensor) != "F32"}
        noisy = {weight for weight, stored in subject.binding.stored.items() if stored.name in narrow}
        return without_a_source(hear(examiner), noisy), None
    loader, given = examiner.loader, examiner.subject
    meant = loader.under(given, source.checkpoint.config)
    pairs = narrow_pairs(meant, source)
    weighted = any(key.startswith(_IMPORTANCE) for key in given.checkpoint.metadata)
    unrounded = loader.load(with_the_sources_values(given.checkpoint, pairs), given.layout, None)
    kept = KeptLogits()
    hearing = allowing_its_own_golden(examiner, replace(examiner, subject=unrounded, tap=kept), hear)
    trials = list(_trials(examiner, pairs, weighted))
    results = {t: examiner.waivers.applied(_differing(t)) for t in trials if t.outcome is Outcome.DIFFERS}
    wrong = [trial for trial, result in results.items() if result.outcome is Outcome.DIFFERS]
    divergence = same_top = None
    if not given.unreadable and hearing.relative_error is not None:
        divergence, same_top = agreement(
            given, unrounded, kept, hearing.lead.comparison.baseline.inputs, examiner.progress
        )
    quantization = QuantizationLoss(_errors(trials), weighted, divergence, same_top)
    counted = [*_unjudged(trials), *hearing.results, *results.values()]
    return replace(hearing, results=counted, quantization=quantization), Unsound(meant, wrong, pairs, weighted)


def _differing(trial: Trial) -> Result:
    mistake = Mistake.NAN if trial.tally and math.isnan(trial.tally.squared_error) else Mistake.UNKNOWN
    return Result(
        Aspect.WEIGHTS, Outcome.DIFFERS, Finding(trial.pair.tensor.name, mistake, "differs from the source's")
    )


def allowing_its_own_golden(examiner: Examiner, unrounded: Examiner, hear: Hear) -> Hearing:
    """A golden that lies nearer to the quantised weights than to the source's was computed from them."""
    hearing = hear(unrounded)
    comparison, error = hearing.lead.comparison, hearing.relative_error or 0
    if comparison.config_changes or error <= comparison.baseline.tolerances.outputs:
        return hearing
    with suppress(InputError):
        own = observe(examiner.subject, examiner.subject, comparison.baseline, examiner.progress).relative_error
        if own is not None and own < _NEARER * error:
            remark = (
                f"the golden is that of the quantised weights, which come within {own:.1e} of it. It decides nothing."
            )
            return unrounded.against_source(None, None).warned(remark)
    return hearing


def _trials(examiner: Examiner, pairs: Sequence[Pair], weighted: bool) -> Iterator[Trial]:
    for done, pair in enumerate(pairs):
        examiner.progress("judging tensors", done, len(pairs))
        yield from (try_matrix(pair, expert, weighted) for expert in range(pair.copies))
    examiner.progress("judging tensors", len(pairs), len(pairs))


def _unjudged(trials: Sequence[Trial]) -> Iterator[Result]:
    if pairs := dict.fromkeys(trial.pair for trial in trials if trial.outcome is Outcome.UNKNOWN):
        types, names = ", ".join(sorted({pair.type for pair in pairs})), summary([pair.tensor.name for pair in pairs])
        reason = f"no rule tells a fault from the noise of {types}, so {names} went unverified. Nothing else is wrong."
        yield Result(Aspect.WEIGHTS, Outcome.UNKNOWN, reason=reason)


def _errors(trials: Sequence[Trial]) -> tuple[TensorError, ...]:
    by_pair: dict[Pair, list[Trial]] = {}
    for trial in trials:
        by_pair.setdefault(trial.pair, []).append(trial)
    found = []
    for pair, own in by_pair.items():
        errors = [trial.tally.error for trial in own if trial.tally]
        verdict = next(word for outcome, word in _VERDICTS.items() if any(t.outcome is outcome for t in own))
        error = math.sqrt(sum(each * each for each in errors) / len(errors)) if errors else None
        found.append(TensorError(pair.tensor.name, pair.type, error, verdict))
    return tuple(found)


def without_a_source(hearing: Hearing, rounded: Collection[str]) -> Hearing:
    """What the noise could explain is unknown. A golden of the quantised weights themselves may still agree."""
    if decide(hearing.results) == "pass":
        return hearing.warned(f"nothing shows {_NOT_COMPARED}.")
    comparison = hearing.lead.comparison
    prints = comparison.observation.fingerprints
    noisy = {weight for weight in rounded if weight in prints and prints[weight].isfinite().all()}

    def allowing(results: Sequence[Result]) -> list[Result]:
        return [
            result
            for result in results
            if (
                result.aspect is not Aspect.OUTPUTS
                and not (result.aspect is Aspect.WEIGHTS and result.weights and result.weights[0].name in noisy)
            )
            or (result.finding and result.finding.fault == Mistake.PADDING)
        ]

    exact = {name: each for name, each in comparison.baseline.fingerprints.items() if name not in noisy}
    comparison = replace(comparison, baseline=replace(comparison.baseline, fingerprints=exact))
    lead = replace(hearing.lead, comparison=comparison, results=allowing(hearing.lead.results))
    unknown = Result(Aspect.WEIGHTS, Outcome.UNKNOWN, reason=_NO_SOURCE)
    return replace(hearing, results=[unknown, *allowing(hearing.results)], lead=lead)
