"""Goldens and folders on which a careless comparison has nothing to compare, and so would pass."""

import pytest
import torch
from folder_tools import GOLDEN, source_of, variant
from safetensors.torch import load_file, save_file

from weightsmith import InputError, convert, record_golden, verify


def edited_golden(case, tmp_path, edit):
    tensors = {name: tensor.clone() for name, tensor in load_file(GOLDEN / case / "expected.safetensors").items()}
    edit(tensors)
    save_file({name: tensor.contiguous() for name, tensor in tensors.items()}, tmp_path / "golden.safetensors")
    return tmp_path / "golden.safetensors"


def scaled(name, factor):
    return lambda tensors: tensors.update({name: tensors[name] * factor})


def as_logprobs(tensors):
    tensors["logprobs"] = tensors.pop("logits").log_softmax(-1)


def with_a_masked_token(tensors):
    tensors["logits"][..., -1] = torch.finfo(torch.float32).min
    del tensors["hidden.0"], tensors["hidden.1"]


def with_the_last_position_only(tensors):
    tensors["logits"][:, :-1] = -torch.inf


@pytest.mark.usefixtures("verdict_only")
@pytest.mark.parametrize(
    ("case", "edit", "fault"),
    [
        ("qwen2", as_logprobs, scaled("model.norm.weight", 1e25)),
        ("qwen2", with_a_masked_token, scaled("model.layers.0.mlp.down_proj.weight", 0)),
        ("qwen3-moe", with_the_last_position_only, scaled("model.layers.2.mlp.experts.0.down_proj.weight", -1)),
        ("mimo", lambda _: None, lambda tensors: [tensors.pop(name) for name in list(tensors) if "mtp" in name]),
    ],
)
def test_the_right_folder_passes_and_the_wrong_one_fails(tmp_path, case, edit, fault):
    golden = edited_golden(case, tmp_path, edit)
    assert verify(source_of(case), golden=golden).verdict == "pass"
    assert verify(variant(case, tmp_path / "wrong", fault), golden=golden).verdict == "fail"


def test_a_golden_of_one_token_is_refused(tmp_path):
    golden = edited_golden("llama", tmp_path, lambda tensors: tensors.update({k: v[:, :1] for k, v in tensors.items()}))
    with pytest.raises(InputError, match="queries and keys would go untested"):
        verify(source_of("llama"), golden=golden)


def test_a_misspelt_architecture_does_not_switch_checks_off(tmp_path):
    record_golden(source_of("llama"), tmp_path / "golden.safetensors", tokens=8)
    folder = variant("llama", tmp_path / "wrong", architectures=["LLaMAForCausalLM"])
    report = verify(folder, golden=tmp_path / "golden.safetensors")
    assert (report.verdict, report.suspects[0]["tensor"]) == ("fail", "config.json")


def test_a_folder_converted_back_verifies_against_the_original(tmp_path):
    convert(convert(source_of("llama"), tmp_path / "out").out, tmp_path / "back", to="hf")
    assert verify(tmp_path / "back", source=source_of("llama"), tokens=8).verdict == "pass"
