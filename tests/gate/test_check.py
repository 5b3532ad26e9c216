import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from safetensors.torch import load_file, save_file

from weightsmith.conversion.api import convert
from weightsmith.gate import mutation, runner
from weightsmith.gate.api import check
from weightsmith.gate.faults.kinds import FAULTS
from weightsmith.gate.release import read_release
from weightsmith.recipe.library import show_recipe
from weightsmith.support.errors import InputError

GOLDEN = Path(__file__).parents[2] / "golden"


def copy_case(name, to, keep=()):
    """A golden case with only the targets in `keep`, or with no targets file."""
    shutil.copytree(GOLDEN / name, to, ignore=shutil.ignore_patterns("targets.json"))
    if keep:
        targets = json.loads((GOLDEN / name / "targets.json").read_text())["targets"]
        (to / "targets.json").write_text(json.dumps({"format": 1, "targets": {k: targets[k] for k in keep}}))
    return to


def edit_parameters(case, target, change):
    data = json.loads((case / "targets.json").read_text())
    change(data["targets"][target]["ranks"][-1])
    (case / "targets.json").write_text(json.dumps(data))


def scale_tensor(file, name, factor):
    tensors = {key: value.clone() for key, value in load_file(file).items()}
    tensors[name] *= factor
    save_file(tensors, file)


def test_the_recipe_may_give_the_sources_layout(tmp_path):
    source = convert(GOLDEN / "llama/source", tmp_path / "source", to="torchtitan").out
    (source / "weightsmith.json").unlink()
    (tmp_path / "recipe.yaml").write_text(next(iter(show_recipe("llama-torchtitan").values())))
    (tmp_path / "release.yaml").write_text("{format: 1, cases: [{source: source, recipe: recipe.yaml}]}")
    assert check(tmp_path / "release.yaml").exit_code == 0


def test_a_bad_case_does_not_stop_the_others(tmp_path):
    (copy_case("llama", tmp_path / "a") / "source/model.safetensors").write_bytes(b"")
    wrong = copy_case("llama", tmp_path / "b")
    scale_tensor(wrong / "source/model.safetensors", "model.layers.1.mlp.down_proj.weight", 1.02)
    copy_case("llama", tmp_path / "nested/c", keep=["vllm", "vllm-tp4"])
    result = check(tmp_path)
    assert {case.name: case.status for case in result.cases} == {
        "a/vllm": "error",
        "b/vllm": "fail",
        "nested/c/vllm": "pass",
        "nested/c/vllm-tp4": "pass",
    }
    assert result.exit_code == 1
    assert "model.safetensors" in result.cases[0].error


def test_every_kind_of_difference_from_the_engine_is_listed(tmp_path):
    def change(parameters):
        parameters["lm_head.weight"]["xxh3_128"] = "0" * 32
        parameters["model.norm.weight"]["dtype"] = "F32"
        parameters["renamed"] = parameters.pop("model.layers.0.input_layernorm.weight")

    case = copy_case("llama", tmp_path / "llama", keep=["vllm-tp2"])
    edit_parameters(case, "vllm-tp2", change)
    [result] = check(case).cases
    assert result.status == "fail"
    assert result.differences == [
        "rank 1: lm_head.weight: the values differ from those in vLLM 0.35.0",
        "rank 1: model.layers.0.input_layernorm.weight: written, but vLLM 0.35.0 has no such parameter",
        "rank 1: model.norm.weight: BF16 [96], but vLLM 0.35.0 has F32 [96]",
        "rank 1: renamed: missing, but vLLM 0.35.0 has it",
    ]


def test_values_may_differ_in_the_last_bit_only(tmp_path):
    case = copy_case("plamo2", tmp_path / "plamo2", keep=["vllm"])
    convert(case / "source", tmp_path / "out")
    written = load_file(next((tmp_path / "out").glob("*.safetensors")))

    def change(parameters):
        for layer, bits in ((0, 1), (2, 2)):
            name = f"model.layers.layers.{layer}.mixer.A"
            parameters[name]["values"] = (written[name].numpy().view(np.int32) + bits).view(np.float32).tolist()

    edit_parameters(case, "vllm", change)
    assert [text.partition(":")[0] for text in check(case).cases[0].differences] == ["model.layers.layers.2.mixer.A"]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ([], "holds no case"),
        (["a/source/config.json"], "has no expected.safetensors"),
        (["a/expected.safetensors"], "has no source"),
        (["source/config.json", "expected.safetensors", "targets.json"], "not a targets file"),
    ],
)
def test_nothing_to_check_is_never_a_pass(tmp_path, files, message):
    for file in files:
        (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / file).write_text('{"format": 1, "targets": {}}')
    with pytest.raises(InputError, match=message):
        check(tmp_path)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("format: 2\ncases: []", ":1: expected `format: 1`"),
        ("format: 1\ncases: []", ":2: `cases` lists nothing"),
        ("format: 1\ncases:", ":2: `cases` lists nothing"),
        ("format: 1\ncase:\n- source: .", ":2: unknown key `case`; did you mean `cases`"),
        ("format: 1\ncases:\n- here", ":2: expected entries like"),
        ("format: 1\ncases:\n- source: .\n  goldn: g", ":4: unknown key `goldn`; did you mean `golden`"),
        ("format: 1\ncases:\n- source: .\n  golden:", ":4: Expected `str`, got `null`"),
        ("format: 1\ncases:\n- source: .\n  golden: gone", "gone does not exist"),
        ("format: 1\ncases:\n- source: .\n  tp: 0", ":4: Expected `int` >= 1"),
        ("format: 1\ncases:\n- converted: .", ":3: give `source`, or `converted` with `golden`"),
        ("format: 1\ncases:\n- converted: .\n  source: .\n  tp: 2", ":5: `tp` has no effect"),
        ("format: 1\ncases:\n- {converted: ., golden: ., base: .}", "`base` describes a source"),
        ("format: 1\ncases:\n- {source: ., from: hf, source_layout: hf}", "mean the same"),
        ("format: 1\ncases:\n- {source: ., converted: ., ray: local}", "Add `weights_only: true`"),
        ("format: 1\ncases:\n- {source: ., weights_only: true, max_kl: 1}", "a KL takes a forward pass"),
        ("format: 1\ncases:\n- {source: ., config: gone/config.json}", "config.json does not exist"),
        ("format: 1\ncases:\n- source: .\n- source: .", ":4: a case is already called"),
    ],
)
def test_a_malformed_release_list_is_refused_at_its_line(tmp_path, text, message):
    (tmp_path / "release.yaml").write_text(text)
    with pytest.raises(InputError, match=re.escape(message)):
        check(tmp_path / "release.yaml")


def test_sources_are_paths_beside_the_list_or_hub_ids(tmp_path):
    (tmp_path / "models/chat").mkdir(parents=True)
    text = "\ufeffformat: 1\r\ncases:\r\n- source: models/chat\r\n- source: owner/chat\r\n"
    (tmp_path / "release.yaml").write_bytes(text.encode())
    sources = [job.source for job in read_release(tmp_path / "release.yaml")]
    assert sources == [str(tmp_path / "models/chat"), "owner/chat"]


def test_the_source_covers_what_a_logits_only_golden_misses(tmp_path):
    source, golden = GOLDEN / "qwen2/source", GOLDEN / "qwen2/expected.safetensors"
    convert(source, tmp_path / "shipped")
    unused = min(set(range(320)) - set(load_file(golden)["input_ids"].flatten().tolist()))
    part = next((tmp_path / "shipped").glob("*.safetensors"))
    tensors = {key: value.clone() for key, value in load_file(part).items()}
    tensors["model.embed_tokens.weight"][unused] = 0
    save_file(tensors, part)
    (tmp_path / "shipped/weightsmith.json").unlink()
    entry = {"converted": "shipped", "to": "vllm", "golden": str(golden), "source": str(source)}
    (tmp_path / "release.yaml").write_text(json.dumps({"format": 1, "cases": [entry]}))
    [case] = check(tmp_path / "release.yaml").cases
    assert [report.verdict for report in case.reports] == ["pass", "fail"]


@pytest.mark.parametrize(
    "entry",
    [
        {"source": "plamo2", "dtype": "bfloat16"},
        {"source": "step3p5-nvfp4", "dequantize": True},
        {"source": "mimo", "to": "vllm-mtp"},
    ],
)
def test_conversion_options_need_no_golden(tmp_path, entry):
    entry = entry | {"source": str(GOLDEN / entry["source"] / "source")}
    (tmp_path / "release.yaml").write_text(json.dumps({"format": 1, "cases": [entry]}))
    assert check(tmp_path / "release.yaml").exit_code == 0


def test_mutate_catches_one_fault_of_each_kind(tmp_path, monkeypatch):
    monkeypatch.setattr(mutation, "FAULTS", list({fault.kind: fault for fault in FAULTS[::-1]}.values()))
    result = check(copy_case("llama", tmp_path / "llama"), mutate=True)
    [case] = result.cases
    assert case.missed == []
    assert len(case.mutants) > 10
    assert [mutant for mutant in case.mutants if not mutant.named] == []
    assert result.exit_code == 0


def test_mutate_reports_what_a_weak_golden_misses(tmp_path, monkeypatch):
    monkeypatch.setattr(runner, "FORMAT_1_FAULTS", [fault for fault in FAULTS if fault.kind == "one row"])
    convert(GOLDEN / "qwen2/source", tmp_path / "shipped")
    entry = {"converted": "shipped", "golden": str(GOLDEN / "qwen2/expected.safetensors")}
    (tmp_path / "release.yaml").write_text(json.dumps({"format": 1, "cases": [entry]}))
    result = check(tmp_path / "release.yaml", mutate=True)
    assert [mutant.planted_in for mutant in result.cases[0].missed] == [("model.embed_tokens.weight",)]
    assert result.exit_code == 1
