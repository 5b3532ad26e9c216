"""Error by block on a log axis, against the tolerance, as inline SVG."""

import math
from collections.abc import Iterator
from html import escape

from weightsmith.reports.wording import number, place
from weightsmith.support.text import visible
from weightsmith.verification.report import BlockError, Report

WIDTH, HEIGHT = 880, 346
LEFT, RIGHT, TOP, BOTTOM = 56, 868, 26, 282
LABEL_GAP = 10
CHARACTER_WIDTH = 7


class LogScale:
    """Whole decades around the values. Zero gets a line of its own below them; NaN and infinity sit on the top."""

    def __init__(self, values: list[float]) -> None:
        logs = [math.log10(value) for value in values if 0 < value < math.inf] or [0.0]
        self.has_zero = 0 in values
        self.low, self.high = math.floor(min(logs) - 0.3) - self.has_zero, math.ceil(max(logs) + 0.3)

    def of_log(self, log: float) -> float:
        return BOTTOM - (BOTTOM - TOP) * (log - self.low) / (self.high - self.low)

    def __call__(self, value: float) -> float:
        if not math.isfinite(value):
            return TOP
        return self.of_log(math.log10(value)) if value > 0 else BOTTOM


def render_chart(report: Report) -> str:
    """Styled by the page's classes. Needs at least one block."""
    scale = LogScale([report.tolerance, *(block.error for block in report.blocks)])
    pitch = (RIGHT - LEFT) / len(report.blocks)
    points = [(LEFT + pitch * (index + 0.5), block) for index, block in enumerate(report.blocks)]
    limit = scale(report.tolerance)
    path = " ".join(f"{x:.1f},{scale(block.error):.1f}" for x, block in points)
    radius = min(4.5, max(2.0, pitch / 3))
    parts = [
        f'<svg viewBox="0 0 {WIDTH} {HEIGHT}" role="img" aria-label="Relative error of each block">',
        f'<rect class="over" x="{LEFT}" y="{TOP}" width="{RIGHT - LEFT}" height="{limit - TOP:.1f}"/>',
        *decades(scale),
        *_layer_labels(points),
        f'<line class="limit" x1="{LEFT}" x2="{RIGHT}" y1="{limit:.1f}" y2="{limit:.1f}"/>',
        f'<text class="limit" x="{LEFT + 6}" y="{limit - 6:.1f}">tolerance {number(report.tolerance)}</text>',
        f'<polyline class="trace" points="{path}"/>',
        *(_marker(x, scale(block.error), radius, block, report.tolerance) for x, block in points),
        f'<text x="{LEFT}" y="{TOP - 12}">relative error</text>',
        f'<text x="{(LEFT + RIGHT) // 2}" y="{HEIGHT - 6}" text-anchor="middle">layer</text>',
        "</svg>",
    ]
    return "\n".join(parts)


def decades(scale: LogScale) -> Iterator[str]:
    for decade in range(scale.low, scale.high + 1, math.ceil((scale.high - scale.low) / 12)):
        y = scale.of_log(decade)
        label = "0" if scale.has_zero and decade == scale.low else f"1e{decade}"
        yield f'<line class="grid" x1="{LEFT}" x2="{RIGHT}" y1="{y:.1f}" y2="{y:.1f}"/>'
        yield f'<text x="{LEFT - 8}" y="{y + 4:.1f}" text-anchor="end">{label}</text>'


def _layer_labels(points: list[tuple[float, BlockError]]) -> Iterator[str]:
    """One label under each layer's blocks, leaving out those that would overlap."""
    groups: dict[str, list[float]] = {}
    for x, block in points:
        groups.setdefault(visible(block.block) if block.layer is None else str(block.layer), []).append(x)
    taken_until = {20: 0.0, 38: 0.0}  # by row: layer numbers, and below them the blocks outside the layers
    for label, xs in groups.items():
        reach = CHARACTER_WIDTH * len(label) / 2
        x = min(sum(xs) / len(xs), WIDTH - reach)
        row = 20 if label.isdigit() else 38
        if x - reach >= taken_until[row]:
            taken_until[row] = x + reach + LABEL_GAP
            yield f'<text x="{x:.1f}" y="{BOTTOM + row}" text-anchor="middle">{escape(label)}</text>'


def _marker(x: float, y: float, radius: float, block: BlockError, tolerance: float) -> str:
    """A dot within the tolerance and a diamond above it, so that colour is not the only cue."""
    title = f"<title>{escape(visible(place(block.layer, block.block)))}: {number(block.error)}</title>"
    if block.error <= tolerance:
        return f'<circle class="good" cx="{x:.1f}" cy="{y:.1f}" r="{radius:.1f}">{title}</circle>'
    return f'<path class="bad" d="M{x:.1f} {y - 7:.1f}l7 7-7 7-7-7z">{title}</path>'
