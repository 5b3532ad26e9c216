"""A report as one self-contained HTML page."""

import os
from collections.abc import Iterator
from html import escape

from weightsmith.reports.causes import by_cause
from weightsmith.reports.chart import render_chart
from weightsmith.reports.markup import document, element, section, table, text
from weightsmith.reports.quantization import by_type, figure, predictions, render_errors
from weightsmith.reports.text import ran_on, waived
from weightsmith.reports.wording import MOST_NAMES, evidence, headline, measures, number, outcome, place, statement
from weightsmith.support.folding import fold
from weightsmith.support.text import visible
from weightsmith.verification.report import Finding, Report
from weightsmith.version import __version__


def render_html(report: Report) -> str:
    """Write the result as UTF-8."""
    return document(report.verdict, _shareable(report.folder), report_body(report))


def report_body(report: Report) -> list[str]:
    return [
        f"<h1><b>{report.verdict.upper()}</b> {text(outcome(report))}</h1>",
        element("p", report.reason) if report.reason else "",
        element("p", report.proves) if report.proves else "",
        *section("Findings", (_finding(finding, report) for finding in by_cause(report.findings))),
        *section("Quantisation", _quantization(report)),
        *section("Error by layer", _blocks(report)),
        *section("Waived", (element("p", line) for line in waived(report))),
        *section("Warnings", (element("p", warning) for warning in report.warnings)),
        *section("Not exercised", (element("p", gap) for gap in report.unexercised)),
        *section("This run", _run(report)),
    ]


def _finding(finding: Finding, report: Report) -> str:
    title = headline(finding, report)
    explanation = statement(finding).removeprefix(finding.tensor)
    parts = [
        element("h3", title) if title else "",
        f"<p>{element('code', finding.tensor)}{text(explanation)}</p>",
        *(element("p", sentence) for sentence in evidence(finding)),
        *_every_tensor(finding),
    ]
    return f"<article>{''.join(parts)}</article>"


def _every_tensor(finding: Finding) -> Iterator[str]:
    if len(names := fold(finding.also)) > MOST_NAMES:
        yield f"<details><summary>All of them</summary>{''.join(element('p', name) for name, _ in names)}</details>"


def _quantization(report: Report) -> Iterator[str]:
    if not (found := report.quantization):
        return
    yield element("p", predictions(found))
    if found.top1 is not None:
        yield f'<p class="note">Same top token <meter value="{found.top1:.3f}">{found.top1:.0%}</meter></p>'
    yield f"<figure>{render_errors(found)}</figure>"
    yield table(by_type(found))
    rows = ((each.tensor, f"{each.type}, {figure(each.error)}, {each.verdict}") for each in found.tensors)
    yield f"<details><summary>Every tensor</summary>{table(rows)}</details>"


def _blocks(report: Report) -> Iterator[str]:
    if not report.blocks:
        return
    yield f"<figure>{render_chart(report)}</figure>"
    yield (
        '<p class="note">Each mark is one block at its worst position. '
        "Where a fault could be repaired in memory, later blocks are measured with the repair in place.</p>"
    )
    rows = ((place(block.layer, block.block), number(block.error)) for block in report.blocks)
    yield f"<details><summary>The same as a table</summary>{table(rows)}</details>"


def _run(report: Report) -> Iterator[str]:
    run = {"Run with": f"{report.reference}, on {report.device}", "Input": ran_on(report)}
    facts = {
        "Folder": _shareable(report.folder),
        "Layout": report.layout,
        **{name: _shareable(text) for name, text in measures(report).items()},
        **(run if report.relative_error is not None else {"Forward pass": "none"}),
        "Written by": f"weightsmith {__version__}",
    }
    yield table(facts.items())
    if report.prompt is not None:
        prompt = escape(visible(report.prompt, keep="\n\t"))
        yield f"<details><summary>Prompt</summary><pre>\n{prompt}</pre></details>"


def _shareable(path: str) -> str:
    """Pages are passed around, so what lies in the working folder is named from there."""
    return path.removeprefix(os.getcwd().rstrip(os.sep) + os.sep) if os.path.basename(os.getcwd()) else path
