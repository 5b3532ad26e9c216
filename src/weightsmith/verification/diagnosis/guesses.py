"""With no config in the golden, tries the values that a RoPE base, epsilon or window usually has."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from weightsmith.checkpoint.config import CONFIG_NAME
from weightsmith.reference.mistakes import Mistake
from weightsmith.reference.programs.program import Emitted
from weightsmith.reference.subject import Subject
from weightsmith.support.errors import InputError
from weightsmith.verification.baseline import Baseline
from weightsmith.verification.comparison import Comparison
from weightsmith.verification.diagnosis.faults import Fault
from weightsmith.verification.observation import Measure
from weightsmith.verification.report import Finding
from weightsmith.verification.running import Pass

_BASES = (1e4, 1e6, 5e5, 1e5, 5e4, 5e6, 1e3)
_EPSILONS = (1e-6, 1e-5)
_WORK = 1e12
"""In multiplications, for all guesses together."""


class _StillWrongError(Exception):
    """Ends a pass at the first block that is over the tolerance."""


def guess_config(comparison: Comparison) -> Fault | None:
    subject, baseline, measures = comparison.subject, comparison.baseline, comparison.observation.measures
    tolerance, used = baseline.tolerances.outputs, subject.binding.config.used
    count, first = next((count, each) for count, each in enumerate(measures, 1) if each.exceeds(tolerance))
    assert first.errors is not None
    position = int((first.errors > tolerance).any(0).int().argmax())
    sizes = (w.copies * w.rows * w.columns for measure in measures[:count] for w in measure.block.weights)
    cost = sum(sizes) * baseline.tokens.numel()
    for tried, (key, value) in enumerate(_guesses(used, position)):
        if tried * cost > _WORK:
            break
        try:
            error = _worst_error(
                comparison.loader.under(subject, subject.checkpoint.config.assuming({key: value})), baseline
            )
        except (InputError, _StillWrongError):
            continue
        explanation = f"{key} is {used[key]}, where the golden was computed with {value}"
        finding = Finding(CONFIG_NAME, Mistake.CONFIG, explanation, True, first.block.layer, first.block.name)
        return Fault(replace(finding, error=first.worst, repaired_error=error, repair="with that value"), first=True)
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


def _worst_error(subject: Subject, baseline: Baseline) -> float:
    found = [0.0]

    def observe(emitted: Emitted) -> None:
        measure = Measure.of(emitted, baseline)
        if measure.exceeds(baseline.tolerances.outputs):
            raise _StillWrongError
        found.append(measure.worst or 0)

    Pass(subject, baseline.programs(subject), baseline.inputs).run(subject.reader, observe)
    return max(found)
