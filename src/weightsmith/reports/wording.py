"""The phrases that every form of a report shares."""

import math
import os
from collections.abc import Iterator

from weightsmith.support.folding import summary
from weightsmith.verification.report import Finding, Report

MOST_NAMES = 4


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
    noise = f"noise {number(report.noise)}, " if report.noise else ""
    return f"error {number(error)} ({noise}tolerance {number(report.tolerance)})"


def outcome(report: Report) -> str:
    """What became of the logits, as a headline."""
    if report.weights_only:
        return "weights only: no forward pass ran"
    if report.relative_error is None:
        return "the model was not run"
    which = "logits with the weights unrounded" if report.quantization else "logits"
    return f"{which}: {measured(report.relative_error, report) if report.relative_error else 'no difference'}"


def measures(report: Report) -> dict[str, str]:
    """What the folder was held to."""
    found = {"Source": report.source} if report.source else {}
    if report.golden:
        names_no_author = report.oracle.endswith(os.path.basename(report.golden))
        found["Golden"] = report.golden if names_no_author else f"{report.golden}, from {report.oracle}"
    elif not report.weights_only:
        found["Golden"] = f"recorded for this run, from {report.oracle}"
    return found


def headline(finding: Finding, report: Report) -> str:
    """Where a finding is and how large; empty if it was not found by running a block."""
    error = measured(finding.error, report) if finding.error else ""
    return ": ".join(filter(None, [place(finding.layer, finding.block), error]))


def statement(finding: Finding) -> str:
    return f"{finding.tensor}: {_sentence(finding.explanation)}"


def evidence(finding: Finding) -> Iterator[str]:
    """The sentences that follow a finding's statement."""
    if finding.also:
        yield f"The same in {len(finding.also)} more: {summary(finding.also, MOST_NAMES)}."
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
