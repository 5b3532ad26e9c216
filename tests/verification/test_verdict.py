"""The verdict comes from the checks' results, and a diagnosis can only explain it."""

import itertools

import pytest

from weightsmith.verification import judge
from weightsmith.verification.diagnosis.engine import Diagnosis
from weightsmith.verification.verdict import Aspect, Outcome, Result, decide

AGREES = Result(Aspect.OUTPUTS, Outcome.AGREES)


@pytest.mark.parametrize("aspect", Aspect)
def test_a_difference_fails_and_a_doubt_never_passes_in_any_order(aspect):
    differs, unknown = Result(aspect, Outcome.DIFFERS), Result(aspect, Outcome.UNKNOWN)
    assert {decide(order) for order in itertools.permutations([AGREES, differs, unknown])} == {"fail"}
    assert {decide(order) for order in itertools.permutations([AGREES, unknown])} == {"inconclusive"}


def test_a_pass_needs_outputs_that_agree():
    assert decide([]) == decide([Result(Aspect.WEIGHTS, Outcome.AGREES)]) == "inconclusive"
    assert decide([AGREES]) == "pass"


@pytest.mark.parametrize("golden", ["recorded", "logits"])
def test_a_diagnosis_that_finds_nothing_changes_no_verdict(workshop, monkeypatch, golden):
    calls = []
    monkeypatch.setattr(judge, "diagnose", lambda *arguments: calls.append(arguments) or Diagnosis((), ()))
    assert workshop.verify("llama", golden=golden).verdict == "pass" and not calls
    report = workshop.verify("llama", lambda t: t["model.norm.weight"].mul_(2), golden=golden)
    assert (report.verdict, report.findings, len(calls)) == ("fail", (), 1)


def test_a_findings_fault_is_plain_text(workshop):
    assert type(workshop.verify("llama", lambda t: t["model.norm.weight"].mul_(2)).findings[0].fault) is str
