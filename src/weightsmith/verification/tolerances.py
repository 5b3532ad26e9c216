"""How far a folder may be from its baseline. Checks and diagnosis read these from the baseline, and nowhere else."""

from dataclasses import dataclass

_USELESS = 0.25
"""Agreement no closer than this says nothing."""


@dataclass(frozen=True)
class Noise:
    """How far a narrow precision alone moves the logits: at the worst position, and at the median one."""

    worst: float
    median: float
    is_rough: bool = False
    """Whether it was measured on so few numbers that another run's rounding may be many times as large."""

    @property
    def tolerance(self) -> float:
        return min(3 * self.worst, _USELESS)

    def covers(self, worst: float, median: float) -> bool:
        return worst <= self.tolerance and median <= 1.6 * self.median

    def rules_out(self, worst: float, median: float) -> bool:
        """One position can be far off with no fault, where rounding made a token change experts."""
        return not self.is_rough and (median > 4 * self.median or worst > max(10 * self.worst, 2.0))


@dataclass(frozen=True)
class Tolerances:
    float32_outputs: float = 1e-4
    """About a hundred times float32 noise, and a tenth of the effect of one wrong row in a small real model."""
    weights: float = 1e-5
    """Float32 sums in another order differ by under a third of this; one wrong row in a block, by about 0.1."""
    noise: Noise | None = None
    """Measured where the golden was computed in a narrow type."""

    @property
    def outputs(self) -> float:
        return self.noise.tolerance if self.noise else self.float32_outputs
