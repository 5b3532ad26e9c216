"""Config branches that only vLLM computes, against its own logits and parameters."""

from pathlib import Path

import pytest
import transformers
from config_branches import ABSENT, BRANCHES, TOKENS, digest, write_source
from folder_tools import config_of, load
from releases import as_of_5_27
from safetensors import safe_open
from safetensors.torch import save_file

from weightsmith import convert, record_golden, verify


def recorded(branch, work):
    """A golden of vLLM's logits, and the digest of its parameters."""
    with safe_open(Path(__file__).with_name("vllm_branches") / f"{branch.partition('-')[0]}.safetensors", "pt") as file:
        save_file({"input_ids": TOKENS, "logits": file.get_tensor(branch)}, work / "golden.safetensors")
        return work / "golden.safetensors", file.metadata()[branch]


def outcome(folder, **evidence):
    report = verify(folder, **evidence)
    return report.verdict, report.findings


@pytest.mark.parametrize("branch", BRANCHES)
def test_the_recipe_gives_vllms_parameters_and_the_reference_its_logits(tmp_path, branch):
    golden, parameters = recorded(branch, tmp_path)
    out = convert(write_source(tmp_path / "source", branch), tmp_path / "out").out
    assert digest(load(out)) == parameters
    assert outcome(out, golden=golden) == ("pass", ())


@pytest.mark.parametrize(("listed", "branch"), [(ABSENT, "step-all-scaled"), ([], "step-unscaled")])
def test_step_scales_every_layer_without_yarn_only_types_and_none_with_an_empty_list(tmp_path, listed, branch):
    source = write_source(tmp_path / "source", "step", yarn_only_types=listed)
    assert outcome(source, golden=recorded(branch, tmp_path)[0]) == ("pass", ())
    assert any("full_attention layers alone" in warning for warning in convert(source, dry_run=True).warnings)


def test_step_as_transformers_saves_it_is_the_same_model(tmp_path):
    golden, parameters = recorded("step", tmp_path)
    saved = write_source(tmp_path / "saved", "step")
    transformers.AutoConfig.from_pretrained(saved).save_pretrained(saved)
    assert not config_of(saved).keys() & {"moe_layers_enum", "num_attention_groups", "attention_other_setting"}
    done = convert(saved, tmp_path / "out")
    assert digest(load(done.out)) == parameters
    assert outcome(done.out, golden=golden) == ("pass", ())
    assert outcome(done.out, source=write_source(tmp_path / "source", "step")) == ("pass", ())


@as_of_5_27
def test_step_reads_moe_layer_freq_as_transformers_does(tmp_path):
    source = write_source(tmp_path / "source", "step", moe_layers_enum=ABSENT, moe_layer_freq=[0, 1, 0, 1])
    assert transformers.AutoConfig.from_pretrained(source).mlp_layer_types == ["dense", "sparse"] * 2
    assert outcome(convert(source, tmp_path / "out").out, golden=recorded("step", tmp_path)[0]) == ("pass", ())


def test_a_head_that_a_tied_plamo_skips_is_named(tmp_path):
    source = write_source(tmp_path / "source", "plamo-tied-beside-a-head")
    report = verify(source, golden=recorded("plamo-tied-beside-a-head", tmp_path)[0])
    assert report.verdict == "pass" and any("lm_head.weight differs" in warning for warning in report.warnings)
    assert ["lm_head.weight"] in map(list, convert(source, dry_run=True).dropped.values())


@pytest.fixture(scope="module")
def step_golden(tmp_path_factory):
    work = tmp_path_factory.mktemp("step")
    record_golden(write_source(work / "source", "step"), work / "golden.safetensors", tokens=4)
    return work / "golden.safetensors"


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("mlp_layer_types", ["dense", "dense", "sparse", "sparse"]),
        ("use_rope_layers", [True, True, False, True]),
        ("norm_expert_weight", False),
        ("yarn_only_types", []),
    ],
)
def test_a_step_folder_that_gains_a_branch_fails_naming_the_key(tmp_path, step_golden, key, value):
    verdict, findings = outcome(write_source(tmp_path / "changed", "step", **{key: value}), golden=step_golden)
    assert verdict == "fail" and any(finding.explanation.startswith(key) for finding in findings)
