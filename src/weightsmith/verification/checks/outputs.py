"""The logits, and every block's output that the golden gives."""

from collections.abc import Iterator

from torch import Tensor

from weightsmith.reference.storage import torch_dtype
from weightsmith.verification.checks.ties import divergence_at_tie
from weightsmith.verification.checks.weights import CAST_UNRECORDED
from weightsmith.verification.comparison import Comparison
from weightsmith.verification.precision import measure_noise
from weightsmith.verification.tolerances import Noise
from weightsmith.verification.verdict import Aspect, Outcome, Result

_ONLY_OUTPUTS_DIFFER = (
    "every weight and config value matches the golden, yet the outputs do not. Either this input amplifies "
    "float32 noise, or the oracle computes something that the reference does not. Record the golden with "
    "another --prompt; or with --oracle reference, which tests the conversion and no longer the equations."
)
_WITHIN_ROUNDING = "the difference could be a fault or the golden's own rounding. Use a golden computed in float32."
_AGREES, _DIFFERS = Result(Aspect.OUTPUTS, Outcome.AGREES), Result(Aspect.OUTPUTS, Outcome.DIFFERS)


def check_outputs(comparison: Comparison) -> Iterator[Result]:
    errors = comparison.observation.logit_errors
    if errors is None:
        yield _unknown("the folder could not be run.")
        return
    noise = comparison.baseline.tolerances.noise
    result = _within(noise, errors) if noise else _in_float32(comparison, errors)
    yield _unknown(CAST_UNRECORDED) if result is not _AGREES and _could_be_the_cast(comparison, errors) else result


def _in_float32(comparison: Comparison, errors: Tensor) -> Result:
    baseline, measures = comparison.baseline, comparison.observation.measures
    tolerance = baseline.tolerances.outputs
    if not any(measure.exceeds(tolerance) for measure in measures):
        return _AGREES
    # The weights and the config have checks of their own, which fail the folder if they are the cause.
    if baseline.fingerprints and errors.max() <= 100 * tolerance:
        return _unknown(_ONLY_OUTPUTS_DIFFER)
    tie = divergence_at_tie(measures, baseline.tokens, tolerance)
    return _unknown(tie) if tie else _DIFFERS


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


def _unknown(reason: str) -> Result:
    return Result(Aspect.OUTPUTS, Outcome.UNKNOWN, reason=reason)
