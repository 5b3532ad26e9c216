"""The gate's result for a terminal, a CI job summary and a JUnit reader."""

import re
from collections.abc import Iterable, Iterator, Sequence
from textwrap import indent
from xml.etree import ElementTree

from weightsmith.gate.results import CaseResult, CheckResult, Mutant
from weightsmith.reports import text as report_text
from weightsmith.reports.wording import counted, number, outcome, statement
from weightsmith.support.folding import fold, summary
from weightsmith.support.text import visible

MOST_DIFFERENCES = 20


def render_text(result: CheckResult) -> str:
    """Plain text: print it with markup off."""
    lines = []
    width = max((len(visible(case.name)) for case in result.cases), default=0)
    for case in result.cases:
        lines.append(f"{case.status.upper():5}  {visible(case.name):{width}}  {_gist(case)}")
        if case.status != "pass":
            lines.append(indent(_details(case), " " * 7))
    return "\n".join([*lines, *_caveats(result.cases), "", _totals(result)])


def render_markdown(result: CheckResult) -> str:
    lines = [f"## weightsmith check: {result.status.upper()}", "", _totals(result), ""]
    lines += ["| status | case | result |", "|---|---|---|"]
    for case in result.cases:
        status = "pass" if case.status == "pass" else f"**{case.status.upper()}**"
        lines.append(f"| {status} | {_literal(visible(case.name))} | {_literal(_gist(case))} |")
    for case in result.cases:
        if case.status != "pass":
            lines += ["", f"### {_literal(visible(case.name))}", "", _fenced(_details(case))]
    if caveats := _caveats(result.cases):
        lines += ["", "### Warnings", "", _fenced("\n".join(caveats))]
    return "\n".join([*lines, ""])


def render_junit(result: CheckResult) -> str:
    """Write the result as UTF-8."""
    counts = {
        "tests": str(len(result.cases)),
        "failures": str(result.count("fail")),
        "errors": str(result.count("error")),
        "time": f"{sum(case.seconds for case in result.cases):.3f}",
    }
    root = ElementTree.Element("testsuites", counts)
    suite = ElementTree.SubElement(root, "testsuite", counts, name=visible(result.path))
    for case in result.cases:
        names = {"classname": "weightsmith", "name": visible(case.name), "time": f"{case.seconds:.3f}"}
        test = ElementTree.SubElement(suite, "testcase", names)
        if case.status == "pass":
            ElementTree.SubElement(test, "system-out").text = "\n".join([_gist(case), *_caveats([case])])
        else:
            tag = "failure" if case.status == "fail" else "error"
            ElementTree.SubElement(test, tag, message=_gist(case)).text = _details(case)
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(root, "unicode")}\n'


def _totals(result: CheckResult) -> str:
    tally = f"{result.count('pass')} passed, {result.count('fail')} failed"
    unjudged = f", {result.count('error')} could not be judged" if result.count("error") else ""
    mutants = [mutant for case in result.cases for mutant in case.mutants]
    power = f"; {_power(mutants)}" if mutants else ""
    return f"{counted(len(result.cases), 'case')}: {tally}{unjudged}{power}."


def _power(mutants: Sequence[Mutant]) -> str:
    caught, named = sum(mutant.caught for mutant in mutants), sum(mutant.named for mutant in mutants)
    return f"caught {caught} of {counted(len(mutants), 'planted fault')}, named {named}"


def _gist(case: CaseResult) -> str:
    """One line."""
    for report in case.reports:
        if report.verdict == "fail":
            return visible(statement(report.findings[0]) if report.findings else outcome(report))
    if case.differences:
        return visible(f"{counted(len(case.differences), 'difference')} from the parameters of {case.engine}")
    if case.exceeds_max_kl:
        return f"quantising moves the predictions by a KL of {case.kl:.3g}, and max_kl is {case.max_kl:g}"
    if case.error is not None or any(report.verdict != "pass" for report in case.reports):
        return "could not be judged"
    worst = max((report.relative_error or 0.0 for report in case.reports), default=0.0)
    parts = [
        f"error {number(worst)}",
        case.kl is not None and f"KL {case.kl:.2g}",
        case.engine and f"equals {case.engine}",
        case.mutants and _power(case.mutants),
    ]
    return visible("; ".join(str(part) for part in parts if part))


def _details(case: CaseResult) -> str:
    """Why a case did not pass."""
    reports = [report_text.render_text(report) for report in case.reports if report.verdict != "pass"]
    return "\n".join([*reports, *map(visible, _problems(case))])


def _problems(case: CaseResult) -> Iterator[str]:
    differences = [text for text, _ in fold(case.differences)]
    yield from differences[:MOST_DIFFERENCES]
    if len(differences) > MOST_DIFFERENCES:
        yield f"and {len(differences) - MOST_DIFFERENCES} more: see --json"
    if case.error is not None:
        yield from case.error.split("\n")
    for mutant in case.missed:
        yield f"Missed ({mutant.verdict}): {mutant.fault}, in {summary(mutant.planted_in)}"


def _caveats(cases: Iterable[CaseResult]) -> list[str]:
    """What a pass does not promise, each said once with the cases that it concerns."""
    concerned: dict[str, list[str]] = {}
    for case in cases:
        passed = [report for report in case.reports if report.verdict == "pass"]
        texts = [*case.notes, *(warning for report in passed for warning in report.warnings)]
        texts += [f"waived: {text}" for report in passed for text in report_text.waived(report)]
        if passed:  # the last golden is the fullest
            texts += [f"not exercised: {gap}" for gap in passed[-1].unexercised]
        for text in dict.fromkeys(texts):
            concerned.setdefault(text, []).append(case.name)
    return [visible(f"Warning ({', '.join(names)}): {text}") for text, names in concerned.items()]


def _literal(text: str) -> str:
    """Inline Markdown that shows as `text`."""
    return re.sub(r"[\\`*_\[\]<>|&~#!$:@]", r"\\\g<0>", text)


def _fenced(text: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}text\n{text}\n{fence}"
