"""Measures how far float32's own rounding moves each block of a model. Some inputs amplify it past the tolerance."""

from collections.abc import Mapping
from functools import partial

from torch import Tensor

from weightsmith.reference.programs.program import Conditions, Emitted
from weightsmith.reference.seeded import multipliers
from weightsmith.reference.subject import Subject
from weightsmith.reference.weight import Weight
from weightsmith.verification.baseline import Baseline
from weightsmith.verification.evidence.expectations import LOGITS_SKETCH, Sketch, errors
from weightsmith.verification.running import Pass

_JITTER = 1e-6
"""About what one block's sums differ by, between two processors."""


def float32_noise(subject: Subject, baseline: Baseline) -> Mapping[str, float]:
    """By block: the worst change so far, when the weights ahead of each stack of layers move by float32's noise."""
    programs, reader = baseline.programs(subject), subject.reader
    starts = {block.stack: block for block in reversed(programs[0].blocks) if block.weights}.values()
    sketches: dict[str, Sketch] = {}
    moved = {"": 0.0}

    def jittered(weight: Weight, *span: int) -> Tensor:
        return reader.rows(weight, *span) * (1 + _JITTER * multipliers(weight.columns, 30, reader.device))

    def keep(emitted: Emitted) -> None:
        sketches[emitted.block.key] = Sketch.of(emitted.output, LOGITS_SKETCH)

    def measure(emitted: Emitted) -> None:
        change = float(errors(sketches[emitted.block.key].residual(emitted.output)).max())
        moved[emitted.block.key] = max(change, *moved.values())

    run = Pass(subject, programs, baseline.inputs, Conditions(baseline.chosen))
    run.run(reader, keep)
    run.run(reader.patched({w.name: partial(jittered, w) for block in starts for w in block.weights}), measure)
    return moved
