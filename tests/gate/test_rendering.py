import json
from dataclasses import replace
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

from weightsmith.gate.page import render_html
from weightsmith.gate.rendering import render_junit, render_markdown, render_text
from weightsmith.gate.results import CaseResult, CheckResult, Mutant
from weightsmith.verification.report import Finding, Report

NAME = "a|b <img src=x> *c* [d](e) ``` &amp; ]]> \\| 日本\x00\x1b\n"
SHOWN = r"a|b <img src=x> *c* [d](e) ``` &amp; ]]> \| 日本\x00\x1b\n"


def report(verdict, **fields):
    return Report(verdict, "out", "vllm", "transformers", 1e-6, 1e-4, **fields)


PASSED = CaseResult("passed", reports=[report("pass", warnings=(NAME,))], source=NAME, golden="the.golden")
FAILED = CaseResult(NAME, reports=[report("fail", findings=(Finding(NAME, "zeros", "it is all zeros"),))])
DIFFERS = CaseResult("differs", reports=[report("pass")], engine="vLLM", differences=["w: the values differ"])
UNSURE = CaseResult("unsure", reports=[report("pass"), report("inconclusive", reason="a near-tie")])
BROKEN = CaseResult("broken", reports=[report("pass")], error="no room\n```\n# heading")
MISSED = CaseResult("missed", reports=[report("pass")], mutants=[Mutant("k", "a swap", ("w",), "inconclusive")])
EVERYTHING = CheckResult(NAME, (PASSED, FAILED, DIFFERS, UNSURE, BROKEN, MISSED))


@pytest.mark.parametrize(
    ("cases", "code"),
    [
        ([PASSED], 0),
        ([PASSED, FAILED], 1),
        ([DIFFERS], 1),
        ([MISSED], 1),
        ([BROKEN, FAILED], 1),
        ([PASSED, UNSURE], 2),
        ([BROKEN], 2),
        ([CaseResult("never verified")], 2),
        ([], 2),
    ],
)
def test_exit_codes(cases, code):
    assert CheckResult("cases", tuple(cases)).exit_code == code


def test_text_and_json():
    lines = render_text(EVERYTHING).split("\n")
    assert all(line.isprintable() for line in lines)
    assert lines[-1] == "6 cases: 1 passed, 3 failed, 2 could not be judged; caught 0 of 1 planted fault, named 0."
    assert "       Missed (inconclusive): a swap, in w" in lines
    data = json.loads(json.dumps(EVERYTHING.to_json(), allow_nan=False))
    assert [case["status"] for case in data["cases"]] == ["pass", "fail", "fail", "error", "error", "fail"]


def test_junit():
    suite = ElementTree.fromstring(render_junit(EVERYTHING).encode()).find("testsuite")
    assert [suite.get(key) for key in ("name", "tests", "failures", "errors")] == [SHOWN, "6", "3", "2"]
    assert [test[0].tag for test in suite] == [
        "system-out",
        "failure",
        "failure",
        "error",
        "error",
        "failure",
    ]
    assert suite[1].get("name") == SHOWN
    assert suite[1][0].get("message") == f"{SHOWN}: it is all zeros."
    assert "a near-tie" in suite[3][0].text


def test_markdown_shows_users_text_as_typed():
    tokens = MarkdownIt("commonmark").enable("table").parse(render_markdown(EVERYTHING))
    inline = [token.children for token in tokens if token.type == "inline"]
    assert {child.type for children in inline for child in children} == {
        "text",
        "strong_open",
        "strong_close",
    }
    texts = ["".join(child.content for child in children) for children in inline]
    assert texts.count(SHOWN) == 3  # in the table as a name and as a source, and as a heading
    assert "heading" not in texts
    assert sum(token.type == "td_open" for token in tokens) == 5 * 6


def test_the_page_shows_users_text_as_typed_and_opens_what_did_not_pass():
    tags, texts, parser = [], [], HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda *tag: tags.append(tag), texts.append
    parser.feed(render_html(EVERYTHING))
    assert SHOWN in texts and "a near-tie" in texts and "img" not in dict(tags)
    assert ["open" in dict(each) for _, each in tags if ("class", "case") in each] == [False, *[True] * 5]


@pytest.mark.parametrize("render", [render_text, render_markdown, render_junit, render_html])
def test_a_pass_says_what_was_shown_and_against_what(render):
    exact = replace(report("pass", bit_identical=True), relative_error=0.0)
    text = render(CheckResult("cases", (CaseResult("a", reports=[exact], source="the/source", golden="the.golden"),)))
    assert "bit-identical weights; the same logits" in text and "error 0" not in text
    assert "the/source" in text and "the.golden" in text
    unrun = replace(exact, relative_error=None, weights_only=True)
    assert "no forward pass ran" in render(CheckResult("cases", (CaseResult("a", reports=[unrun]),)))
