"""The phrases that every form of a report shares."""

import math
from collections.abc import Iterator

from weightsmith.support.folding import summary
from weightsmith.verification.report import Finding, Report


def number(error: float) -> str:
    """Two digits at most: `1.2e-1`, `7e-7`."""
    if not math.isfinite(error):
        return "not finite"
    digits, exponent = f"{error:.1e}".split("e")
    return f"{digits.removesuffix('.0')}e{int(exponent)}" if error else "0"


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def place(layer: int | None, block: str | None) -> str:
    """`layer 17, mlp`; empty for a fault that belongs to no block."""
    return ", ".join(filter(None, ["" if layer is None else f"layer {layer}", block]))


def measured(error: float, report: Report) -> str:
    noise = "" if report.noise is None else f"noise {number(report.noise)}, "
    return f"error {number(error)} ({noise}tolerance {number(report.tolerance)})"


def outcome(report: Report) -> str:
    """The error of the logits, as a headline."""
    if report.relative_error is None:
        return "the model was not run"
    which = "logits with the weights unrounded" if report.quantization else "logits"
    return f"{which}: {measured(report.relative_error, report)}"


def headline(finding: Finding, report: Report) -> str:
    """Where a finding is and how large; empty if it was not found by running a block."""
    error = "" if finding.error is None else measured(finding.error, report)
    return ": ".join(filter(None, [place(finding.layer, finding.block), error]))


def statement(finding: Finding) -> str:
    return f"{finding.tensor}: {_sentence(finding.explanation)}"


def evidence(finding: Finding) -> Iterator[str]:
    """The sentences that follow a finding's statement."""
    if finding.also:
        yield f"The same in {len(finding.also)} more: {summary(finding.also)}."
    error = "" if finding.repaired_error is None else f"the error is {number(finding.repaired_error)}"
    trial = ", ".join(filter(None, [finding.repair, error]))
    if trial:
        yield f"{'Confirmed' if finding.confirmed else 'Not confirmed'}: {_sentence(trial)}"
    elif finding.confirmed:
        yield "Confirmed."
    if finding.alternatives:
        yield f"It could also be: {summary(finding.alternatives)}."
    if finding.written_by:
        yield f"Written by {finding.written_by}"


def _sentence(clause: str) -> str:
    return clause if clause.endswith(".") else f"{clause}."
