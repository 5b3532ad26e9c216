"""What a report says of a quantised file: in words, and as a plot of each tensor's error."""

import math
from collections.abc import Iterator
from html import escape
from statistics import median

from weightsmith.reports.chart import BOTTOM, HEIGHT, LEFT, RIGHT, TOP, WIDTH, LogScale, decades
from weightsmith.reports.wording import counted
from weightsmith.support.text import visible
from weightsmith.verification.report import QuantizationLoss, TensorError


def by_type(quantization: QuantizationLoss) -> Iterator[tuple[str, str]]:
    """Each type, the commonest first, with what its tensors' errors are."""
    for name, tensors in _grouped(quantization).items():
        errors = [each.error for each in tensors if each.error is not None]
        figures = f"median error {median(errors):.2g}, largest {max(errors):.2g}" if errors else "not decoded"
        yield name, f"{counted(len(tensors), 'tensor')}, {figures}"


def predictions(quantization: QuantizationLoss) -> str:
    if quantization.kl is None or quantization.top1 is None:
        return "The quantised weights were not run."
    return (
        f"Quantising moves the predictions by a KL of {quantization.kl:.2g}, and the top token stays at "
        f"{quantization.top1:.0%} of positions. These inform, and do not decide."
    )


def render_errors(quantization: QuantizationLoss) -> str:
    """Tensors of one type stand together, in the order of the forward pass."""
    groups = {name: [t for t in own if t.error is not None] for name, own in _grouped(quantization).items()}
    tensors = [tensor for own in groups.values() for tensor in own]
    scale, pitch = LogScale([tensor.error or 0 for tensor in tensors]), (RIGHT - LEFT) / (len(tensors) or 1)
    parts = [f'<svg viewBox="0 0 {WIDTH} {HEIGHT}" role="img" aria-label="Relative error of each tensor">']
    parts += [*decades(scale), f'<text x="{LEFT}" y="{TOP - 12}">relative error of each tensor</text>']
    done = 0
    for row, (name, own) in enumerate(groups.items()):
        x, y = min(LEFT + pitch * (done + len(own) / 2), WIDTH - 26), BOTTOM + 20 + 16 * (row % 3)
        parts.append(f'<text x="{x:.1f}" y="{y}" text-anchor="middle">{escape(name)}</text>')
        done += len(own)
    parts += [_mark(LEFT + pitch * (index + 0.5), scale, tensor) for index, tensor in enumerate(tensors)]
    return "\n".join([*parts, "</svg>"])


def figure(error: float | None) -> str:
    return "not decoded" if error is None else f"{error:.2g}" if math.isfinite(error) else "not finite"


def _mark(x: float, scale: LogScale, tensor: TensorError) -> str:
    y, title = scale(tensor.error or 0), f"<title>{escape(visible(tensor.tensor))}: {figure(tensor.error)}</title>"
    if tensor.verdict == "fail":
        return f'<path class="bad" d="M{x:.1f} {y - 7:.1f}l7 7-7 7-7-7z">{title}</path>'
    return f'<circle class="good" cx="{x:.1f}" cy="{y:.1f}" r="2.5">{title}</circle>'


def _grouped(quantization: QuantizationLoss) -> dict[str, list[TensorError]]:
    groups: dict[str, list[TensorError]] = {}
    for tensor in quantization.tensors:
        groups.setdefault(tensor.type, []).append(tensor)
    return dict(sorted(groups.items(), key=lambda group: -len(group[1])))
