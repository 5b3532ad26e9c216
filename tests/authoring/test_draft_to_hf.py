"""Targets are written by transformers, or by hand from what it wrote."""

import pytest
import torch
import yaml
from folder_tools import config_of, load, save

from weightsmith import convert, draft_recipe, verify


@pytest.fixture(params=["Llama", "Starcoder2"])  # One is bundled.
def target(request, tmp_path):
    import transformers

    torch.manual_seed(0)
    sizes = {"hidden_size": 24, "intermediate_size": 40, "num_attention_heads": 3, "num_key_value_heads": 1}
    config = transformers.AutoConfig.for_model(
        request.param.lower(), **sizes, num_hidden_layers=2, vocab_size=50, bos_token_id=1, eos_token_id=2
    )
    model = transformers.AutoModelForCausalLM.from_config(config)
    for parameter in model.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    model.save_pretrained(tmp_path / "target")
    (tmp_path / "target/generation_config.json").unlink()
    return tmp_path / "target"


def renamed(folder):
    return {name.replace("model.layers", "blocks").replace("_proj", ""): each for name, each in load(folder).items()}


def drafted(source, target):
    draft = draft_recipe(source, target)
    (file := target.parent / "draft.yaml").write_text(draft.recipe)
    return draft, file, tuple(yaml.safe_load(draft.recipe)[key] for key in ("from", "to"))


@pytest.mark.parametrize("config", ["none", "its own", "the target's"])
def test_research_code_to_hf(target, tmp_path, config):
    configs = {"none": None, "its own": {"dim": 24}, "the target's": config_of(target)}
    source = save(tmp_path / "source", renamed(target), configs[config])
    draft, file, ends = drafted(source, target)
    assert (ends, draft.todos, "--config" in draft.recipe) == (("custom", "hf"), (), config != "the target's")
    bare = convert(source, tmp_path / "bare", recipe=file)
    assert any("--config" in text for text in bare.warnings) == (config != "the target's")
    done = convert(source, tmp_path / "out", recipe=file, config=target / "config.json")
    assert done.warnings == () and verify(done.out, source=target).verdict == "pass"


def test_a_trainers_copy_is_hf_already(target, tmp_path):
    source = save(
        tmp_path / "source", {f"module.{name}": each for name, each in load(target).items()}, config_of(target)
    )
    _, file, ends = drafted(source, target)
    assert ends == ("hf", "hf") and verify(convert(source, tmp_path / "out", recipe=file).out).verdict == "pass"


def test_a_config_does_not_make_a_target_hf(target, tmp_path):
    other = save(tmp_path / "other", renamed(target), config_of(target))
    assert drafted(target, other)[2] == ("hf", "custom")
    (other / "model.safetensors").unlink()
    save(other, load(target)).joinpath("model.safetensors").rename(other / "weights.safetensors")
    assert drafted(target, other)[2] == ("hf", "custom")


def test_values_that_change_under_the_same_names_are_pointed_out(target, tmp_path):
    tensors = {name: each.T if "o_proj" in name and each.ndim == 2 else each for name, each in load(target).items()}
    draft, _, ends = drafted(save(tmp_path / "source", tensors, config_of(target)), target)
    assert ends == ("hf", "hf") and "o_proj" in draft.checks[-1]
