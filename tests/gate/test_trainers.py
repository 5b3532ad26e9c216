"""The gate on adapters and on what trainers saved."""

import json
import shutil
from pathlib import Path

import pytest
from folder_tools import GOLDEN, rewrite

from weightsmith import InputError, check, convert
from weightsmith.gate.faults import kinds
from weightsmith.gate.release import read_release

CASES = Path(__file__).parents[1] / "training/cases"
REFUSED = {"zero3-frozen-left-out", "lora-pissa"}


def listed(folder, *cases):
    (folder / "release.yaml").write_text(json.dumps({"format": 1, "cases": cases}, default=str))
    return folder / "release.yaml"


def statuses(result):
    return {case.name.rpartition("/")[2]: case.status for case in result.cases}


def test_a_case_folder_judges_their_merge_and_ours(tmp_path):
    case = shutil.copytree(CASES / "lora-tied-head", tmp_path / "case")
    assert statuses(check(case)) == {"expected": "pass", "hf": "pass"}
    shutil.rmtree(case / "expected")
    (case / "peft-merged").rename(case / "expected")
    (case / "logits.safetensors").unlink()  # So that only the source can tell.
    assert statuses(check(case, html=tmp_path / "page")) == {"expected": "fail", "hf": "pass"}
    assert "<title>FAIL" in (tmp_path / "page").read_text("utf-8")


def test_a_source_with_no_config_borrows_the_exports_and_says_so(tmp_path):
    case = shutil.copytree(CASES / "titan-llama3", tmp_path / "case")
    rewrite(case / "expected/model.safetensors", lambda tensors: tensors["model.norm.weight"].neg_())
    result = check(case)
    assert statuses(result) == {"expected": "fail", "hf": "pass"}
    assert "taken on trust" in result.cases[0].notes[0]
    assert result.cases[0].reports[0].suspects[0]["tensor"] == "model.norm.weight"


def test_a_quantised_case_takes_a_source_that_needs_describing(tmp_path):
    source = convert(GOLDEN / "gguf/llama/source", tmp_path / "source", to="torchtitan").out
    (source / "weightsmith.json").unlink()
    (source / "config.json").rename(tmp_path / "config.json")
    described = {"source": source, "source_layout": "torchtitan", "source_config": "config.json"}
    [case] = check(listed(tmp_path, described | {"to": "gguf", "quantize": "q8_0"})).cases
    assert (case.status, case.source) == ("pass", str(source)) and case.kl


def test_a_base_and_a_config_may_be_hub_ids(tmp_path):
    [case] = read_release(listed(tmp_path, {"source": ".", "base": "owner/base", "config": "owner/other"}))
    assert (case.base, case.config) == ("owner/base", "owner/other")


def test_two_reports_cannot_share_a_file(tmp_path):
    with pytest.raises(InputError, match="two reports"):
        check(CASES / "zero2", junit=tmp_path / "report", html=tmp_path / "report")


def test_no_fault_is_planted_that_a_right_merge_may_have(tmp_path, monkeypatch):
    wanted = ("one last bit flipped", "a side file left out", "a small low-rank update left out")
    monkeypatch.setattr(kinds, "FAULTS", [fault for fault in kinds.FAULTS if fault.description in wanted])
    entry = {"source": CASES / "lora-plain/source", "base": CASES / "lora-plain/base", "to": "hf"}
    [case] = check(listed(tmp_path, entry), mutate=True).cases
    assert [(mutant.fault, mutant.caught) for mutant in case.mutants] == [(wanted[2], True)]


@pytest.mark.sweep(keep=lambda name: name == "verl-lora")
@pytest.mark.parametrize("name", sorted({case.name for case in CASES.iterdir() if case.is_dir()} - REFUSED))
def test_every_case_passes(name):
    assert statuses(check(CASES / name)) == {"expected": "pass", "hf": "pass"}
