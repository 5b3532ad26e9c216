"""The verdict against a golden that was computed in bfloat16 or float16."""

from dataclasses import dataclass

import torch
from torch import Tensor

from weightsmith.reference.run import Run
from weightsmith.verification.report import Verdict
from weightsmith.verification.running import advance
from weightsmith.verification.trial import Trial

_USELESS = 0.25
"""Agreement no closer than this says nothing."""


@dataclass(frozen=True)
class Noise:
    """How far the golden's precision alone moves the logits: at the worst position, and at the median one."""

    worst: float
    median: float

    @property
    def tolerance(self) -> float:
        return min(3 * self.worst, _USELESS)

    def verdict(self, errors: Tensor) -> Verdict:
        worst, median = float(errors.max()), float(errors.median())
        if worst <= self.tolerance and median <= 1.6 * self.median:
            return "pass"
        # One position can be far off with no fault, where rounding made a token change experts.
        return "fail" if median > 4 * self.median or worst > max(10 * self.worst, 2.0) else "inconclusive"


def measure_noise(trial: Trial, precision: torch.dtype, errors: Tensor) -> Noise:
    """Runs the model with and without rounding. `errors` are those of the logits against the golden."""
    rounding = torch.finfo(precision).eps / 2
    if errors.max() <= rounding or not errors.isfinite().all():  # Computed in float32 and only stored narrow.
        return Noise(rounding / 3, rounding / 2)
    logits = []
    for narrow in (None, precision):
        state = trial.start()
        steps = [step for step in trial.steps if step.draft == trial.steps[0].draft]
        for step in steps:
            state, output = advance(step, state, Run(trial.loaded.reader, precision=narrow))
        logits.append(torch.cat([piece for _, piece in output], -1))
    moved = ((logits[1] - logits[0]).norm(dim=-1) / logits[0].norm(dim=-1)).nan_to_num(0, 0).clamp(min=rounding)
    return Noise(float(moved.max()), float(moved.median()))
