"""Measures how far float32's own rounding moves each block of a model. Some inputs amplify it past the tolerance."""

from collections.abc import Mapping

from torch import Tensor

from weightsmith.reference.programs.program import Conditions, Emitted
from weightsmith.reference.seeded import multipliers
from weightsmith.reference.subject import Subject
from weightsmith.verification.baseline import Baseline
from weightsmith.verification.evidence.expectations import LOGITS_SKETCH, Sketch, errors
from weightsmith.verification.running import Pass

_JITTER = 1e-6
"""About what one block's sums differ by, between two processors."""


def float32_noise(subject: Subject, baseline: Baseline) -> Mapping[str, float]:
    """By block: the worst change so far, when the first weight that is read moves by float32's noise."""
    programs, reader = baseline.programs(subject), subject.reader
    first = next(weight for block in programs[0].blocks for weight in block.weights)
    sketches: dict[str, Sketch] = {}
    moved = {"": 0.0}

    def jittered(expert: int, start: int, stop: int) -> Tensor:
        return reader.rows(first, expert, start, stop) * (1 + _JITTER * multipliers(first.columns, 30, reader.device))

    def keep(emitted: Emitted) -> None:
        sketches[emitted.block.key] = Sketch.of(emitted.output, LOGITS_SKETCH)

    def measure(emitted: Emitted) -> None:
        change = float(errors(sketches[emitted.block.key].residual(emitted.output)).max())
        moved[emitted.block.key] = max(change, *moved.values())

    run = Pass(subject, programs, baseline.inputs, Conditions(baseline.chosen))
    run.run(reader, keep)
    run.run(reader.patched({first.name: jittered}), measure)
    return moved
