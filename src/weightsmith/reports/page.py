"""A report as one self-contained HTML page: no script, and nothing to fetch."""

from collections.abc import Iterable, Iterator
from html import escape
from importlib.resources import files

from weightsmith.reports.chart import render_chart
from weightsmith.reports.quantization import by_type, figure, predictions, render_errors
from weightsmith.reports.text import ran_on, waived
from weightsmith.reports.wording import evidence, headline, number, outcome, place, statement
from weightsmith.support.text import visible
from weightsmith.verification.report import Finding, Report
from weightsmith.version import __version__

_POLICY = "default-src 'none'; style-src 'unsafe-inline'"


def render_html(report: Report) -> str:
    """Write the result as UTF-8."""
    verdict = report.verdict.upper()
    style = files("weightsmith.reports").joinpath("page.css").read_text("utf-8")
    parts = [
        '<!doctype html>\n<html lang="en">\n<head>\n<meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">',
        _element("title", f"{verdict}: {report.folder}"),
        f'<style>\n{style}</style>\n</head>\n<body class="{report.verdict}">',
        f"<h1><b>{verdict}</b> {_text(outcome(report))}</h1>",
        _element("p", report.reason) if report.reason else "",
        _element("p", report.proves) if report.proves else "",
        *_section("Findings", (_finding(finding, report) for finding in report.findings)),
        *_section("Quantisation", _quantization(report)),
        *_section("Error by layer", _blocks(report)),
        *_section("Waived", (_element("p", text) for text in waived(report))),
        *_section("Warnings", (_element("p", warning) for warning in report.warnings)),
        *_section("Not exercised", (_element("p", gap) for gap in report.unexercised)),
        *_section("This run", _run(report)),
        "</body>\n</html>\n",
    ]
    return "\n".join(filter(None, parts))


def _section(title: str, contents: Iterable[str]) -> list[str]:
    body = list(contents)
    return [_element("h2", title), *body] if body else []


def _finding(finding: Finding, report: Report) -> str:
    title = headline(finding, report)
    explanation = statement(finding).removeprefix(finding.tensor)
    parts = [
        _element("h3", title) if title else "",
        f"<p>{_element('code', finding.tensor)}{_text(explanation)}</p>",
        *(_element("p", sentence) for sentence in evidence(finding)),
    ]
    return f"<article>{''.join(parts)}</article>"


def _quantization(report: Report) -> Iterator[str]:
    if not (found := report.quantization):
        return
    yield _element("p", predictions(found))
    if found.top1 is not None:
        yield f'<p class="note">Same top token <meter value="{found.top1:.3f}">{found.top1:.0%}</meter></p>'
    yield f"<figure>{render_errors(found)}</figure>"
    yield _table(by_type(found))
    rows = ((each.tensor, f"{each.type}, {figure(each.error)}, {each.verdict}") for each in found.tensors)
    yield f"<details><summary>Every tensor</summary>{_table(rows)}</details>"


def _blocks(report: Report) -> Iterator[str]:
    if not report.blocks:
        return
    yield f"<figure>{render_chart(report)}</figure>"
    yield (
        '<p class="note">Each mark is one block at its worst position. '
        "Where a fault could be repaired in memory, later blocks are measured with the repair in place.</p>"
    )
    rows = ((place(block.layer, block.block), number(block.error)) for block in report.blocks)
    yield f"<details><summary>The same as a table</summary>{_table(rows)}</details>"


def _run(report: Report) -> Iterator[str]:
    facts = {
        "Folder": report.folder,
        "Layout": report.layout,
        "Golden from": report.oracle,
        "Run with": f"{report.reference}, on {report.device}",
        "Input": ran_on(report),
        "Written by": f"weightsmith {__version__}",
    }
    yield _table(facts.items())
    if report.prompt is not None:
        prompt = escape(visible(report.prompt, keep="\n\t"))
        yield f"<details><summary>Prompt</summary><pre>\n{prompt}</pre></details>"


def _table(rows: Iterable[tuple[str, str]]) -> str:
    cells = (f"<tr>{_element('th', name)}{_element('td', value)}</tr>" for name, value in rows)
    return f"<table>{''.join(cells)}</table>"


def _element(tag: str, text: str) -> str:
    return f"<{tag}>{_text(text)}</{tag}>"


def _text(text: str) -> str:
    return escape(visible(text))
