"""Measures how far bfloat16 or float16 arithmetic alone moves a model's logits."""

from dataclasses import replace

import torch
from torch import Tensor

from weightsmith.reference.programs.program import Emitted
from weightsmith.reference.subject import Subject
from weightsmith.verification.baseline import Baseline
from weightsmith.verification.running import Pass
from weightsmith.verification.tolerances import Noise

_FEW = 16


def measure_noise(subject: Subject, baseline: Baseline, precision: torch.dtype, errors: Tensor) -> Noise:
    """Runs the model with and without rounding. `errors` are those of the logits against the golden."""
    rounding = torch.finfo(precision).eps / 2
    if errors.max() <= rounding or not errors.isfinite().all():  # Computed in float32 and only stored narrow.
        return Noise(rounding / 3, rounding / 2)
    program, logits = baseline.programs(subject)[0], []

    def keep_logits(emitted: Emitted) -> None:
        if emitted.block is program.blocks[-1]:
            logits.append(
                torch.cat([piece for _, piece in emitted.outputs.get(baseline.output or "", emitted).output], -1)
            )

    for narrow in (None, precision):
        conditions = replace(baseline.conditions, precision=narrow)
        Pass(subject, [program], baseline.inputs, conditions).run(subject.reader, keep_logits)
    moved = ((logits[1] - logits[0]).norm(dim=-1) / logits[0].norm(dim=-1)).nan_to_num(0, 0).clamp(min=rounding)
    return Noise(float(moved.max()), float(moved.median()), is_rough=logits[0].numel() < _FEW)
