"""With no config in the golden, tries the values that a RoPE base, epsilon or window usually has."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from weightsmith.checkpoint.config import CONFIG_NAME
from weightsmith.reference.loading import Loader
from weightsmith.support.errors import InputError
from weightsmith.verification.diagnosis.faults import Fault
from weightsmith.verification.report import Finding
from weightsmith.verification.trial import TOLERANCE, Measure, Trial

_BASES = (1e4, 1e6, 5e5, 1e5, 5e4, 5e6, 1e3)
_EPSILONS = (1e-6, 1e-5)
_WORK = 1e12
"""In multiplications, for all guesses together."""


def guess_config(loader: Loader, trial: Trial, measures: list[Measure]) -> Fault | None:
    loaded, config = trial.loaded, trial.loaded.checkpoint.config
    first = next(measure for measure in measures if (measure.worst or 0) > TOLERANCE)
    assert first.errors is not None
    position = int((first.errors > TOLERANCE).any(0).int().argmax())
    before = trial.steps[: [step.key for step in trial.steps].index(first.step.key) + 1]
    cost = sum(w.copies * w.rows * w.columns for step in before for w in step.weights) * trial.golden.tokens.numel()
    for count, (key, value) in enumerate(_guesses(loaded.binding.config.used, position)):
        if count * cost > _WORK:
            break
        changed = replace(config, values={**config.values, key: value})
        try:
            other = loader.load(replace(loaded.checkpoint, optional_config=changed), loaded.layout)
        except InputError:
            continue
        error = _worst_error(Trial(other, trial.golden))
        if error <= TOLERANCE:
            explanation = f"{key} is {loaded.binding.config.used[key]}, where the golden was computed with {value}"
            finding = Finding(CONFIG_NAME, "config", explanation, True, first.step.layer, first.step.block)
            return Fault(replace(finding, error=first.worst, repaired_error=error, repair="with that value"), -1)
    return None


def _guesses(used: dict[str, Any], position: int) -> Iterator[tuple[str, Any]]:
    """`position` is the first wrong one, which is where the shorter of two windows first drops a key."""
    for key, value in used.items():
        options: tuple[float, ...] = ()
        if "." in key:
            continue
        if position and key.endswith(("window", "window_size")):
            options = (position, position - 1, *((value + 1, 2 * value) if value else ()))
        elif position and key.endswith("theta") and not isinstance(value, list):
            options = (*_BASES, value * 10, value / 10, value * 2, value / 2)
        elif not position and key.endswith(("eps", "epsilon")):
            options = (*_EPSILONS, value * 10, value / 10)
        yield from ((key, option) for option in dict.fromkeys(options) if option != value)


def _worst_error(trial: Trial) -> float:
    """Stops at the first step that is over the tolerance."""
    state, worst = trial.start(), 0.0
    for step in trial.steps:
        state, measure = trial.measure(step, state, trial.loaded.reader)
        if (worst := max(worst, measure.worst or 0)) > TOLERANCE:
            break
    return worst
