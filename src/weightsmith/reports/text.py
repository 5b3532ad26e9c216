"""A report for the terminal. The result is plain text: print it with markup off."""

from collections.abc import Iterable

from weightsmith.reports.causes import by_cause
from weightsmith.reports.quantization import by_type, predictions
from weightsmith.reports.wording import counted, evidence, headline, measures, outcome, statement
from weightsmith.support.folding import fold
from weightsmith.support.text import visible
from weightsmith.verification.report import Report

MOST_FINDINGS = 20


def render_text(report: Report) -> str:
    label = report.verdict.upper()
    lines: list[str] = []
    causes = by_cause(report.findings)
    for finding in causes[:MOST_FINDINGS]:
        lines += labelled(label, [headline(finding, report), statement(finding), *evidence(finding)])
    if (hidden := len(causes) - MOST_FINDINGS) > 0:
        lines += labelled(label, [f"and {counted(hidden, 'more finding')}: see --json or --html"])
    if not report.findings:
        lines += labelled(label, [outcome(report), report.reason or report.proves or ""])
    elif report.reason:
        lines += labelled(label, [report.reason])

    lines += ["", visible(f"Checked {report.folder} (layout {report.layout}).")]
    lines += [visible(f"{name}: {text}") for name, text in measures(report).items()]
    if report.weights_only and report.findings:
        lines.append("Weights only: no forward pass ran.")
    elif report.relative_error is not None:
        run = f"Ran {ran_on(report)} on {report.device} with {report.reference}"
        lines.append(visible(f"{run}; {outcome(report)}." if report.findings else f"{run}."))
    if report.quantization:
        lines += [f"{name}: {errors}." for name, errors in by_type(report.quantization)]
        lines.append(predictions(report.quantization))
    lines += [visible(f"Waived: {text}") for text in waived(report)]
    lines += [visible(f"Warning: {warning}") for warning in report.warnings]
    lines += [visible(f"Not exercised: {gap}") for gap in report.unexercised]
    return "\n".join(lines)


def ran_on(report: Report) -> str:
    others = [name for name in report.inputs if name != "input_ids"]
    return ", ".join([counted(report.tokens, "token"), *others] if report.tokens or not others else others)


def waived(report: Report) -> list[str]:
    return [text for text, _ in fold(map(statement, report.waived))]


def labelled(label: str, texts: Iterable[str]) -> list[str]:
    """The non-empty texts, the first after `label` and the rest aligned under it."""
    first, *rest = [visible(text) for text in texts if text]
    return [f"{label}  {first}", *(" " * (len(label) + 2) + text for text in rest)]
