"""Measures how far float32's own rounding moves each block of a model. Some inputs amplify it past the tolerance."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from itertools import accumulate

from torch import Tensor

from weightsmith.reference.programs.program import Emitted
from weightsmith.reference.seeded import multipliers
from weightsmith.reference.subject import Subject
from weightsmith.reference.weight import Weight
from weightsmith.verification.baseline import Baseline
from weightsmith.verification.evidence.expectations import LOGITS_SKETCH, Sketch, errors
from weightsmith.verification.running import Pass

_JITTER = 1e-6
"""About what one block's sums differ by, between two processors."""
_TILT = 3 * _JITTER


def float32_noise(subject: Subject, baseline: Baseline) -> Mapping[str, float]:
    """By block: the worst change so far, when the weights ahead of each stack of layers move by float32's noise."""
    programs, reader = baseline.programs(subject), subject.reader
    starts = {block.stack: block for block in reversed(programs[0].blocks) if block.weights}.values()
    sketches: dict[str, list[Sketch]] = {}
    chosen: dict[str, Tensor] = {}
    moved: dict[str, float] = {}

    def jittered(weight: Weight, *span: int) -> Tensor:
        return reader.rows(weight, *span) * (1 + _JITTER * multipliers(weight.columns, 30, reader.device))

    def keep(emitted: Emitted) -> None:
        sketches[emitted.block.key] = [Sketch.of(each.output, LOGITS_SKETCH) for each in _outputs(emitted)]
        if emitted.chosen is not None:  # A near-tie between experts has a rule of its own.
            chosen[emitted.block.key] = emitted.chosen

    def measure(emitted: Emitted) -> None:
        pairs = zip(sketches[emitted.block.key], _outputs(emitted), strict=True)
        change = max(float(errors(sketch.residual(each.output)).max()) for sketch, each in pairs)
        moved[emitted.block.key] = max(change, moved.get(emitted.block.key, 0))

    Pass(subject, programs, baseline.inputs, baseline.conditions).run(reader, keep)
    shaken = reader.patched({w.name: partial(jittered, w) for block in starts for w in block.weights})
    for tilt in (_TILT, -_TILT) if subject.family.streamed else (0.0,):
        conditions = replace(baseline.conditions, follow=chosen, tilt=tilt)
        Pass(subject, programs, baseline.inputs, conditions).run(shaken, measure)
    return dict(zip(moved, accumulate(moved.values(), max), strict=True))


def _outputs(emitted: Emitted) -> list[Emitted]:
    return [*emitted.outputs.values()] or [emitted]
