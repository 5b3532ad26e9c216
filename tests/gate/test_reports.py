import math
import re
from dataclasses import replace
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest

from weightsmith.reports.chart import render_chart
from weightsmith.reports.page import render_html
from weightsmith.reports.text import render_text
from weightsmith.reports.wording import number
from weightsmith.verification.report import BlockError, Finding, Report

SWAP = Finding(
    "model.layers.17.mlp.gate_up_proj.weight",
    "parts_swapped",
    "the two halves are swapped",
    confirmed=True,
    layer=17,
    block="mlp",
    error=0.12,
    repaired_error=8e-7,
    repair="with them swapped back",
    written_by="recipes/pieces/gated_mlp.yaml:4",
)
FAILED = Report("fail", "out", "vllm", "transformers", 0.2, 1e-4, 7e-7, (SWAP,), tokens=256)
MARKUP = "</pre><script>x</script>&amp;[red]日本語\x1b[2J\x00\r\nPASS\u202e\udc80"
SHOWN = r"</pre><script>x</script>&amp;[red]日本語\x1b[2J\x00\r\nPASS\u202e\udc80"
ODD = Report(
    "inconclusive",
    *[MARKUP] * 3,
    math.nan,
    1e-4,
    findings=(Finding(*[MARKUP] * 3, block=MARKUP, repair=MARKUP, written_by=MARKUP, also=(MARKUP,)),),
    blocks=(BlockError(None, MARKUP, math.nan),),
    warnings=(MARKUP,),
    unexercised=(MARKUP,),
    reason=MARKUP,
    reference=MARKUP,
    prompt=MARKUP,
    source=MARKUP,
    golden=MARKUP,
)


def test_a_confirmed_fault_reads_as_documented():
    assert render_text(FAILED).splitlines()[:4] == [
        "FAIL  layer 17, mlp: error 1.2e-1 (noise 7e-7, tolerance 1e-4)",
        "      model.layers.17.mlp.gate_up_proj.weight: the two halves are swapped.",
        "      Confirmed: with them swapped back, the error is 8e-7.",
        "      Written by recipes/pieces/gated_mlp.yaml:4",
    ]


def test_an_unconfirmed_repair_is_not_called_confirmed():
    text = render_text(replace(FAILED, findings=(replace(SWAP, confirmed=False, alternatives=("other",)),)))
    assert "Confirmed" not in text
    assert "It could also be: other." in text


def test_repeats_are_folded_and_long_lists_are_cut():
    repeated = replace(SWAP, also=tuple(f"model.layers.{i}.mlp.weight" for i in range(18, 30)))
    text = render_text(replace(FAILED, findings=tuple(replace(repeated, explanation=f"{i}") for i in range(23))))
    assert "12 more: model.layers.{18-29}.mlp.weight" in text
    assert "and 3 more findings" in text


def test_a_pass_keeps_its_caveats():
    passed = Report("pass", "out", "vllm", "x", 7e-7, 1e-4, warnings=("weaker",), unexercised=("3 experts",))
    lines = render_text(passed).splitlines()
    assert lines[0] == "PASS  logits: error 7e-7 (tolerance 1e-4)"
    assert lines[-2:] == ["Warning: weaker", "Not exercised: 3 experts"]


@pytest.mark.parametrize(("value", "text"), [(0, "0"), (9.96e-5, "1e-4"), (12.3, "1.2e1"), (math.inf, "not finite")])
def test_numbers(value, text):
    assert number(value) == text


def test_users_text_cannot_steer_a_terminal():
    lines = render_text(ODD).split("\n")
    assert all(line.isprintable() and not line.startswith("PASS") for line in lines)
    assert f"Warning: {SHOWN}" in lines


def test_users_text_stays_text_in_the_page():
    tags, texts = set(), []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.add(tag)
    parser.handle_data = texts.append
    page = render_html(ODD).encode().decode()
    parser.feed(page)
    assert "script" not in tags
    assert SHOWN in texts
    assert not re.search(r"src=|href=|url\(|@import|[\x00\x1b\r]", page)


def test_the_chart_is_logarithmic_and_marks_what_exceeds_the_tolerance():
    errors = [1e-7, 1e-6, 1e-5, 1e-4, 0.0, 1e-2, math.inf, math.nan]
    blocks = tuple(BlockError(layer, "mlp", error) for layer, error in enumerate(errors))
    chart = ElementTree.fromstring(render_chart(replace(FAILED, blocks=blocks)))
    ys = [float(dot.get("cy")) for dot in chart.iter("circle")]
    assert ys[0] - ys[1] == pytest.approx(ys[1] - ys[2], abs=0.2)
    assert ys[4] > ys[0] > ys[1]
    assert chart.findtext("text") == "0"
    assert ys[3] == float(chart.find("line[@class='limit']").get("y1"))
    assert [mark.findtext("title")[:7] for mark in chart.iter("path")] == ["layer 5", "layer 6", "layer 7"]


@pytest.mark.parametrize("render", [render_text, render_html])
def test_a_report_says_what_was_shown_and_against_what(render):
    exact = Report("pass", "out", "hf", "vLLM", 0.0, 1e-4, source="the/source", golden="the.golden")
    text = render(exact)
    assert "error 0" not in text and "logits: no difference" in text
    assert "the/source" in text and "the.golden, from vLLM" in text
    assert "recorded for this run" in render(replace(exact, golden=None))
    for report in (exact, FAILED):
        unrun = render(replace(report, relative_error=None, golden=None, weights_only=True))
        assert "no forward pass ran" in unrun and "recorded" not in unrun and "token" not in unrun


def test_one_cause_reads_as_one_finding():
    lost = [Finding(f"layers.1.{part}.weight", "missing", "is missing", layer=1) for part in "qkvoudg"]
    others = (SWAP, replace(SWAP, tensor="unconfirmed", confirmed=False))
    report = replace(FAILED, findings=(*lost[:3], *others, *lost[3:]))
    text, page = render_text(report), render_html(report)
    assert text.count("FAIL") == page.count("<article>") == 3 and "The same in 6 more" in text
    assert all(finding.tensor in page for finding in lost) and len(report.suspects) == 9
