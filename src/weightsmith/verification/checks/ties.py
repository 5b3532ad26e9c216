"""Routing is discontinuous: at a near-tie, two correct implementations may choose different experts."""

from collections.abc import Sequence

from torch import Tensor

from weightsmith.verification.observation import Measure


def divergence_at_tie(measures: Sequence[Measure], tokens: Tensor, tolerance: float) -> str | None:
    """Why nothing can be said, if each sequence first goes wrong at a token whose experts were nearly tied."""
    tied: dict[int | None, Tensor] = {}
    for measure in measures:
        if measure.ties is not None and measure.ties.any() and len(measure.ties) % len(tokens) == 0:
            tied[measure.block.layer] = measure.ties.cpu().view(len(tokens), -1)
        if measure.errors is None or not (bad := measure.errors > tolerance).any():
            continue
        starts = [(row, int(bad[row].int().argmax())) for row in range(len(bad)) if bad[row].any()]
        layers = [
            next((layer for layer, ties in tied.items() if ties.shape == bad.shape and ties[start]), None)
            for start in starts
        ]
        if None in layers or not measure.errors.isfinite().all():
            return None
        return (
            f"the outputs part at position {starts[0][1]}, where layer {layers[0]} has a near-tie between "
            "experts that float32 noise may settle either way. Use another input, or a golden from "
            "`golden record`, which stores the choice."
        )
    return None
