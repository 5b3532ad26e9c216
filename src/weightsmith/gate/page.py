"""The gate's result as one self-contained HTML page."""

from collections.abc import Iterator

from weightsmith.gate.rendering import caveats, gist, held_to, problems, totals
from weightsmith.gate.results import CaseResult, CheckResult
from weightsmith.reports.markup import document, element, section, text
from weightsmith.reports.page import report_body


def render_html(result: CheckResult) -> str:
    """Write the result as UTF-8."""
    body = [
        f"<h1><b>{result.status.upper()}</b> {text(totals(result))}</h1>",
        f"<table><tr><th>Status</th><th>Case</th><th>Result</th></tr>{''.join(_rows(result))}</table>",
        *section("Warnings", (element("p", line) for line in caveats(result.cases))),
        *section("Cases", (_case(number, case) for number, case in enumerate(result.cases))),
    ]
    return document(result.status, result.path, body)


def _rows(result: CheckResult) -> Iterator[str]:
    for number, case in enumerate(result.cases):
        status = f'<th class="status {case.status}">{case.status.upper()}</th>'
        yield f'<tr>{status}<td><a href="#case-{number}">{text(case.name)}</a></td>{element("td", gist(case))}</tr>'


def _case(number: int, case: CaseResult) -> str:
    parts = [element("summary", f"{case.status.upper()}: {case.name}")]
    parts += [element("p", line) for line in (held_to(case), *problems(case)) if line]
    parts += [f'<div class="{each.verdict}">{"".join(report_body(each))}</div>' for each in case.reports]
    opened = "" if case.status == "pass" else " open"
    return f'<details class="case" id="case-{number}"{opened}>{"".join(parts)}</details>'
