"""The gate's result for a terminal, a CI job summary and a JUnit reader."""

import os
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
        lines.append(f"{case.status.upper():5}  {visible(case.name):{width}}  {gist(case)}")
        lines.append(indent(held_to(case) if case.status == "pass" else _details(case), " " * 7))
    return "\n".join([*filter(None, lines), *caveats(result.cases), "", totals(result)])


def render_markdown(result: CheckResult) -> str:
    lines = [f"## weightsmith check: {result.status.upper()}", "", totals(result), ""]
    lines += ["| status | case | result | source | golden |", "|---|---|---|---|---|"]
    for case in result.cases:
        status = "pass" if case.status == "pass" else f"**{case.status.upper()}**"
        cells = (case.name, gist(case), _short(case.source), _short(case.golden))
        lines.append(f"| {status} | {' | '.join(_literal(visible(cell)) for cell in cells)} |")
    for case in result.cases:
        if case.status != "pass":
            lines += ["", f"### {_literal(visible(case.name))}", "", _fenced(_details(case))]
    if warnings := caveats(result.cases):
        lines += ["", "### Warnings", "", _fenced("\n".join(warnings))]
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
            ElementTree.SubElement(test, "system-out").text = "\n".join([gist(case), held_to(case), *caveats([case])])
        else:
            tag = "failure" if case.status == "fail" else "error"
            ElementTree.SubElement(test, tag, message=gist(case)).text = _details(case)
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(root, "unicode")}\n'


def totals(result: CheckResult) -> str:
    tally = f"{result.count('pass')} passed, {result.count('fail')} failed"
    unjudged = f", {result.count('error')} could not be judged" if result.count("error") else ""
    mutants = [mutant for case in result.cases for mutant in case.mutants]
    power = f"; {_power(mutants)}" if mutants else ""
    return f"{counted(len(result.cases), 'case')}: {tally}{unjudged}{power}."


def _power(mutants: Sequence[Mutant]) -> str:
    caught, named = sum(mutant.caught for mutant in mutants), sum(mutant.named for mutant in mutants)
    return f"caught {caught} of {counted(len(mutants), 'planted fault')}, named {named}"


def gist(case: CaseResult) -> str:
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
    errors = [report.relative_error for report in case.reports if report.relative_error is not None]
    parts = [
        any(report.bit_identical for report in case.reports) and "bit-identical weights",
        _logits(max(errors)) if errors else "no forward pass ran",
        case.kl is not None and f"KL {case.kl:.2g}",
        case.engine and f"equals {case.engine}",
        case.mutants and _power(case.mutants),
    ]
    return visible("; ".join(str(part) for part in parts if part))


def _logits(error: float) -> str:
    return f"logits within {number(error)}" if error else "the same logits"


def held_to(case: CaseResult) -> str:
    named = {"source": case.source, "golden": case.golden}
    return visible("; ".join(f"{kind}: {_short(place)}" for kind, place in named.items() if place))


def _short(place: str | None) -> str:
    return (place or "").removeprefix(os.path.join(os.getcwd(), ""))


def _details(case: CaseResult) -> str:
    """Why a case did not pass."""
    reports = [report_text.render_text(report) for report in case.reports if report.verdict != "pass"]
    named = reports or filter(None, [held_to(case)])  # A report names its own.
    return "\n".join([*named, *map(visible, problems(case))])


def problems(case: CaseResult) -> Iterator[str]:
    differences = [text for text, _ in fold(case.differences)]
    yield from differences[:MOST_DIFFERENCES]
    if len(differences) > MOST_DIFFERENCES:
        yield f"and {len(differences) - MOST_DIFFERENCES} more: see --json"
    if case.error is not None:
        yield from case.error.split("\n")
    for mutant in case.missed:
        yield f"Missed ({mutant.verdict}): {mutant.fault}, in {summary(mutant.planted_in)}"


def caveats(cases: Iterable[CaseResult]) -> list[str]:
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
