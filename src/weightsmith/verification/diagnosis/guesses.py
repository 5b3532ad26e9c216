"""With no config in the golden, tries the values that a RoPE base, epsilon or window usually has."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

from weightsmith.checkpoint.config import CONFIG_NAME
from weightsmith.reference.mistakes import Mistake
from weightsmith.reference.programs.program import Emitted
from weightsmith.reference.subject import Subject
from weightsmith.support.errors import InputError
from weightsmith.verification.baseline import Baseline
from weightsmith.verification.comparison import Comparison
from weightsmith.verification.diagnosis.faults import FINGERPRINTS, Fault
from weightsmith.verification.diagnosis.stretches import OVERHEAD
from weightsmith.verification.observation import Measure
from weightsmith.verification.report import Finding
from weightsmith.verification.running import Pass

_BASES = (1e4, 1e6, 5e5, 1e5, 5e4, 5e6, 1e3)
_EPSILONS = (1e-6, 1e-5, 1e-8, 1e-12, 1e-4)
_EPSILON_KEYS = ("eps", "epsilon")
_CLEAR = 3
"""How many times the error of the best value that of any other must be, for it to be confirmed."""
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
    # Each guess also opens the folder anew, which in a deep and narrow model is most of the work.
    cost = sum(sizes) * baseline.tokens.numel() + 20 * OVERHEAD * len(subject.weights)
    fitting: dict[str, list[tuple[float, float]]] = {}
    for tried, (key, value, changes) in enumerate(_guesses(used, position)):
        if tried * cost > _WORK or (fitting and key not in fitting):
            break
        config = subject.checkpoint.config
        config = replace(config.assuming(changes), raw={**config.raw, **changes})  # transformers reads `raw`.
        with suppress(InputError, _StillWrongError):
            error = _worst_error(comparison.loader.under(subject, config), baseline)
            fitting.setdefault(key, []).append((error, value))
    if not fitting:
        return None
    ((key, fits),) = fitting.items()
    (error, value), *others = sorted(fits)
    before = max(measure.worst or 0 for measure in measures)
    sure = _CLEAR**2 * error <= before and all(other > _CLEAR * error for other, _ in others)
    explanation = f"{key} is {_flat(used)[key]}, where the golden was computed with {value}"
    finding = Finding(CONFIG_NAME, Mistake.CONFIG, explanation, sure, first.block.layer, first.block.name, key=key)
    finding = replace(finding, error=first.worst, repaired_error=error, repair="with that value")
    return Fault(finding, first=True, settled_by=None if sure else FINGERPRINTS)


def _guesses(used: dict[str, Any], position: int) -> Iterator[tuple[str, float, dict[str, Any]]]:
    """(key, value, the changes that set it). `position` is the first wrong one, where a window first drops a key."""
    for key, value in sorted(_flat(used).items(), key=lambda item: item[0].endswith(_EPSILON_KEYS)):
        options: tuple[float, ...] = ()
        if position and key.endswith(("window", "window_size")) and isinstance(value, int | None):
            options = (position, position - 1, *((value + 1, 2 * value) if value else ()))
        elif position and key.endswith("theta") and isinstance(value, int | float):
            options = (*_BASES, value * 10, value / 10, value * 2, value / 2)
        elif key.endswith(_EPSILON_KEYS) and isinstance(value, float):
            options = (*_EPSILONS, *(float(f"{each:.6g}") for each in (value * 10, value / 10)))
        section, _, inner = key.rpartition(".")
        for option in (option for option in dict.fromkeys(options) if option != value):
            yield key, option, {section: {**used[section], inner: option}} if section else {key: option}


def _flat(used: dict[str, Any]) -> dict[str, Any]:
    """The top-level values, and those of a section that is held whole, as transformers holds its RoPE's."""
    sections = {key: value for key, value in used.items() if isinstance(value, dict)}
    nested = {f"{key}.{inner}": value for key, section in sections.items() for inner, value in section.items()}
    return {key: value for key, value in (used | nested).items() if key.count(".") == (key in nested)}


def _worst_error(subject: Subject, baseline: Baseline) -> float:
    found = [0.0]

    def observe(emitted: Emitted) -> None:
        measure = Measure.of(emitted, baseline)
        if measure.exceeds(baseline.tolerances.outputs):
            raise _StillWrongError
        found.append(measure.worst or 0)

    Pass(subject, baseline.programs(subject), baseline.inputs).run(subject.reader, observe)
    return max(found)
