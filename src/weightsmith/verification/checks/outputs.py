"""The logits, and every block's output that the golden gives."""

from collections.abc import Iterator

from torch import Tensor

from weightsmith.checkpoint.precision import running_dtype
from weightsmith.reference.storage import torch_dtype
from weightsmith.reference.weight import Weight
from weightsmith.verification.checks.ties import divergence_at_tie
from weightsmith.verification.checks.weights import CAST_UNRECORDED, check_fingerprints, check_vocabulary_rows
from weightsmith.verification.comparison import Comparison
from weightsmith.verification.observation import Measure
from weightsmith.verification.precision import measure_noise
from weightsmith.verification.sensitivity import float32_noise
from weightsmith.verification.tolerances import Noise
from weightsmith.verification.verdict import Aspect, Outcome, Result

_ONLY_OUTPUTS_DIFFER = (
    "every weight and config value matches the golden, yet the outputs do not, from {} on, by more than float32 "
    "noise explains. The oracle computes something there that the reference does not. A golden recorded with "
    "--oracle reference tests the conversion, and no longer the equations."
)
_WITHIN_ROUNDING = "the difference could be a fault or the golden's own rounding. Use a golden computed in float32."
_AMPLIFIED = (
    "this model amplifies float32's rounding past the tolerance. Its weights agree, and each block is within "
    "what that rounding was measured to do."
)
_AMPLIFIED_OR_FAULTY = (
    "on this input the model amplifies float32's rounding about as far as the outputs differ, so a fault cannot be "
    "told from it. Use another input, or --source, or a golden from `golden record`."
)
_LARGEST_FLOAT16 = 65504
_NOISE_MARGIN = 10
_AGREES, _DIFFERS = Result(Aspect.OUTPUTS, Outcome.AGREES), Result(Aspect.OUTPUTS, Outcome.DIFFERS)


def check_outputs(comparison: Comparison) -> Iterator[Result]:
    subject, errors = comparison.subject, comparison.observation.logit_errors
    if not subject.runs:
        both = comparison.baseline.fingerprints.keys() & comparison.observation.fingerprints.keys()
        whole = all(weight.name in both for weight in subject.weights)
        yield Result(Aspect.UNRUN_PART, Outcome.AGREES) if whole else _unknown("some weights could not be compared.")
        return
    if errors is None:
        yield _unknown(comparison.observation.refusal or "the folder could not be run.")
        return
    noise = comparison.baseline.tolerances.noise
    result, *remarks = [_within(noise, errors)] if noise else _in_float32(comparison, errors)
    yield _unknown(CAST_UNRECORDED) if result is not _AGREES and _could_be_the_cast(comparison, errors) else result
    yield from remarks


def check_range(comparison: Comparison) -> Iterator[Result]:
    """We compute in float32, so an overflow that an engine would meet does not show in the outputs."""
    checkpoint, measures = comparison.given.checkpoint, comparison.observation.measures
    over = next((measure for measure in measures if (measure.peak or 0) > _LARGEST_FLOAT16), None)
    if over and running_dtype(checkpoint.config, checkpoint.tensors) == "F16":
        reason = (
            f"{_place(over)} reaches {over.peak:.3g}, and float16 ends at 65,504: computed in float16, this model's "
            "logits will not be finite. Use bfloat16."
        )
        yield Result(Aspect.OUTPUTS, Outcome.WARNING, reason=reason)


def _in_float32(comparison: Comparison, errors: Tensor) -> list[Result]:
    """The outcome, and then any remark on it."""
    baseline, measures = comparison.baseline, comparison.observation.measures
    tolerance = baseline.tolerances.outputs
    over = [measure for measure in measures if measure.exceeds(tolerance)]
    if not over:
        return [_AGREES]
    if errors.isfinite().all() and (waived := _first_waived(comparison)) is not None:
        later = {block.key for block in comparison.subject.blocks[comparison.subject.position(waived) :]}
        if over[0].block.key in later:
            reason = f"the outputs from {comparison.subject.stored(waived).name} on, as its change was waived"
            return [_AGREES, Result(Aspect.OUTPUTS, Outcome.UNCOMPARED, reason=reason)]
    if errors.isfinite().all() and _all_else_agrees(comparison) and _is_amplified(comparison, errors, over):
        if not baseline.fingerprints:
            return [_unknown(_AMPLIFIED_OR_FAULTY)]
        return [_AGREES, Result(Aspect.OUTPUTS, Outcome.WARNING, reason=_AMPLIFIED)]
    # The weights and the config have checks of their own, which fail the folder if they are the cause.
    if baseline.fingerprints and errors.max() <= 100 * tolerance:
        return [_unknown(_ONLY_OUTPUTS_DIFFER.format(_place(over[0])))]
    tie = divergence_at_tie(measures, baseline.tokens, tolerance)
    return [_unknown(tie) if tie else _DIFFERS]


def _is_amplified(comparison: Comparison, errors: Tensor, over: list[Measure]) -> bool:
    """Our own equations jump only at routers. Other code may pick the best of near-equal scores anywhere."""
    subject, baseline = comparison.subject, comparison.baseline
    is_large = errors.max() > 100 * baseline.tolerances.outputs
    if is_large and not baseline.fingerprints and not subject.family.streamed:
        return False
    noise = float32_noise(subject, baseline)
    return not any(measure.exceeds(_NOISE_MARGIN * noise[measure.block.key]) for measure in over)


def _all_else_agrees(comparison: Comparison) -> bool:
    return not (comparison.changed or comparison.config_changes or comparison.subject.problems)


def _first_waived(comparison: Comparison) -> Weight | None:
    """Only where fingerprints vouch for every later weight, since the outputs no longer can."""
    if not comparison.waivers.patterns or not comparison.baseline.fingerprints:
        return None
    results = map(comparison.waivers.applied, (*check_fingerprints(comparison), *check_vocabulary_rows(comparison)))
    waived = [weight for result in results if result.outcome is Outcome.WAIVED for weight in result.weights]
    return min(waived, key=comparison.subject.position, default=None)


def _within(noise: Noise, errors: Tensor) -> Result:
    worst, median = float(errors.max()), float(errors.median())
    if noise.covers(worst, median):
        return _AGREES
    return _DIFFERS if noise.rules_out(worst, median) else _unknown(_WITHIN_ROUNDING)


def _could_be_the_cast(comparison: Comparison, errors: Tensor) -> bool:
    baseline, cast = comparison.baseline, comparison.baseline.unrecorded_cast
    if cast is None:
        return False
    if baseline.facts:
        return bool(comparison.wrong)  # Their fingerprints show whether they were only rounded.
    noise = measure_noise(comparison.subject, baseline, torch_dtype(cast.narrow_dtypes[0]), errors)
    return _within(noise, errors) is not _DIFFERS


def _place(measure: Measure) -> str:
    block = measure.block
    return block.name if block.layer is None else f"layer {block.layer}, {block.name}"


def _unknown(reason: str) -> Result:
    return Result(Aspect.OUTPUTS, Outcome.UNKNOWN, reason=reason)
