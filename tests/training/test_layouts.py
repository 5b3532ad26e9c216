"""The checkpoints that Megatron, Meta's and Mistral's code and torchtitan really wrote."""

import json
import shutil

import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoConfig

from tests.folder_tools import assert_same_bits, config_of, load, rewrite, save, write_recipe
from tests.training.layout_tools import CASES, assert_gives_logits, load_distributed, save_distributed
from weightsmith import InputError, convert, verify

LAYOUTS = {
    "megatron-moe-ep2": "megatron",
    "megatron-qwen2-new": "megatron",
    "megatron-qwen3-tp2": "megatron",
    "meta-llama3": "consolidated",
    "mistral": "consolidated",
    "titan-0.3-llama3": "torchtitan-0.3",
    "titan-deepseek-v3": "torchtitan-0.4",
    "titan-llama3": "torchtitan-0.4",
    "titan-qwen3-moe": "torchtitan-0.4",
}


def config_for(case):
    return CASES / case / "expected/config.json" if case.startswith("titan") else None


def by_meaning(folder):
    values = AutoConfig.from_pretrained(folder).to_dict()
    return {key: value for key, value in values.items() if not key.endswith(("_token_id", "_name_or_path"))}


@pytest.mark.parametrize("case", LAYOUTS)
def test_a_case_becomes_what_is_expected(case, tmp_path):
    source, expected = CASES / case / "source", CASES / case / "expected"
    done = convert(source, tmp_path / "out", to="hf", config=config_for(case))
    assert done.from_layout == LAYOUTS[case]
    assert_same_bits(load(done.out), load(expected))
    assert by_meaning(done.out) == by_meaning(expected)
    assert_gives_logits(done.out, load_file(CASES / case / "logits.safetensors"))
    assert verify(expected, source=source).verdict == "pass"


@pytest.mark.sweep(keep=lambda case, to: (case, to) in {("megatron-moe-ep2", "vllm"), ("meta-llama3", "gguf")})
@pytest.mark.parametrize("to", ["vllm", "gguf", "mlx"])
@pytest.mark.parametrize("case", [case for case in LAYOUTS if "deepseek" not in case])
def test_a_case_goes_straight_to_an_engine(case, to, tmp_path):
    done = convert(CASES / case / "source", tmp_path / f"out.{to}", to=to, config=config_for(case))
    assert verify(done.out).verdict == "pass"


@pytest.mark.sweep(keep=lambda case: case in ("megatron-qwen3-tp2", "titan-llama3"))
@pytest.mark.parametrize("case", [case for case in LAYOUTS if "deepseek" not in case])
def test_a_fault_in_an_export_is_named(case, tmp_path):
    export = shutil.copytree(CASES / case / "expected", tmp_path / "export")
    keys, values = (f"model.layers.1.self_attn.{part}_proj.weight" for part in "kv")
    rewrite(export / "model.safetensors", lambda held: held.update({keys: held[values], values: held[keys]}))
    report = verify(export, source=CASES / case / "source")
    assert report.verdict == "fail" and report.suspects[0]["tensor"] in (keys, values)


@pytest.mark.parametrize("change", [{"rms_norm_eps": 1e-6}, {"norm_topk_prob": False}, {"num_experts_per_tok": 1}])
def test_an_export_is_held_to_what_the_trainer_states(change, tmp_path, verdict_only):
    expected = CASES / "megatron-moe-ep2/expected"
    export = save(tmp_path / "export", load(expected), config_of(expected) | change)
    assert verify(export, source=CASES / "megatron-moe-ep2/source").verdict == "fail"


def test_keys_without_effect_in_a_published_config_raise_no_alarm(tmp_path):
    expected = CASES / "megatron-qwen2-new/expected"
    published = {"sliding_window": 32768, "max_window_layers": 21, "use_mrope": False, "head_dim": 8, "bos_token_id": 7}
    export = save(tmp_path / "export", load(expected), config_of(expected) | published)
    report = verify(export, source=CASES / "megatron-qwen2-new/source")
    assert (report.verdict, report.suspects) == ("pass", [])


def test_torchtitan_asks_for_a_config():
    with pytest.raises(InputError, match=r"torchtitan saves no config.*--config"):
        convert(CASES / "titan-llama3/source", to="hf", dry_run=True)


def as_release(tensors, release, key_heads):
    """torchtitan 0.4's tensors, as the state dict of 0.3 or 0.2 has them."""
    older, new = {}, release == "0.3"
    for name, tensor in tensors.items():
        at = name.removesuffix(".weight").rpartition(".")[0]
        if name.endswith("wqkv.weight"):
            grouped = tensor.view(key_heads, -1, 8, tensor.shape[1])
            parts = {"wq": grouped[:, :-2], "wk": grouped[:, -2], "wv": grouped[:, -1]}
            older |= {f"{at}.{part}.weight": rows.flatten(0, -2) for part, rows in parts.items()}
        elif name.endswith("routed_experts.w13.weight"):
            older |= {f"{at}.inner_experts.w1_EFD": tensor[:, 0], f"{at}.inner_experts.w3_EFD": tensor[:, 1]}
        elif name.endswith("routed_experts.w2.weight"):
            older[f"{at}.inner_experts.w2_EDF"] = tensor
        elif name.endswith("w13.weight"):
            older |= {f"{at}.w1.weight": tensor[0], f"{at}.w3.weight": tensor[1]}
        else:
            older[name.replace("inner_attention.", "")] = tensor
    changes = {f"feed_forward.{part}": f"moe.{part}" for part in ("routed_", "router", "shared_", "expert_bias")}
    if not new:
        changes |= {"routed_experts.inner_": "", "_EFD": "", "_EDF": "", "bias_E": "bias", "qkv_linear.": ""}
        changes["lm_head"] = "output"
    for old, text in changes.items():
        older = {name.replace(old, text): tensor.contiguous() for name, tensor in older.items()}
    return older


@pytest.mark.parametrize(("release", "layout"), [("0.2", "torchtitan"), ("0.3", "torchtitan-0.3")])
@pytest.mark.parametrize("case", ["titan-qwen3-moe", "titan-deepseek-v3"])
def test_older_releases_of_torchtitan(case, release, layout, tmp_path):
    source = save_distributed(tmp_path / "step-5", as_release(load_distributed(CASES / case / "source"), release, 2))
    done = convert(source, tmp_path / "out", to="hf", config=config_for(case))
    assert done.from_layout == layout
    assert_same_bits(load(done.out), load(CASES / case / "expected"))
    assert verify(done.out).verdict == "pass"


def test_a_routing_bias_that_the_model_lacks_is_dropped_only_if_zero(tmp_path):
    case, name = "titan-qwen3-moe", "layers.1.moe.expert_bias_E"
    tensors, expected = as_release(load_distributed(CASES / case / "source"), "0.3", 2), CASES / case / "expected"
    zero = save_distributed(tmp_path / "zero", tensors | {name: torch.zeros(4)})
    done = convert(zero, tmp_path / "out", to="hf", config=config_for(case))
    assert [name] in done.dropped.values() and verify(expected, source=zero).verdict == "pass"
    trained = save_distributed(tmp_path / "trained", tensors | {name: torch.tensor([0, 0, 1e-3, 0])})
    with pytest.raises(InputError, match=f"{name} is not zero, but this architecture has no routing bias"):
        convert(trained, tmp_path / "refused", to="hf", config=config_for(case))
    assert not list(tmp_path.glob("*refused*"))
    with pytest.raises(InputError, match=r"expert_bias_E holds 0\.001"):
        verify(expected, source=trained)


def test_a_tied_head_that_is_stored_twice_beside_a_trainers_state(tmp_path):
    expected = CASES / "titan-llama3/expected"
    tensors = load_distributed(CASES / "titan-llama3/source")
    (config := tmp_path / "tied.json").write_text(json.dumps(config_of(expected) | {"tie_word_embeddings": True}))
    with pytest.raises(InputError, match=r"lm_head\.weight differs"):
        convert(CASES / "titan-llama3/source", tmp_path / "out", to="hf", config=config)
    tensors["lm_head.weight"] = tensors["tok_embeddings.weight"].clone()
    state = {"model": tensors, "optimizer": {"state.norm.weight.exp_avg": torch.ones(32)}}
    done = convert(save_distributed(tmp_path / "source", state), tmp_path / "out", to="hf", config=config)
    assert load(done.out).keys() == load(expected).keys() - {"lm_head.weight"}
    assert verify(done.out).verdict == "pass"


def test_draft_layers_are_listed_as_dropped(tmp_path):
    case, name = "titan-deepseek-v3", "mtp_layers.0.enorm.weight"
    source = save_distributed(tmp_path / "source", load_distributed(CASES / case / "source") | {name: torch.ones(32)})
    done = convert(source, tmp_path / "out", to="hf", config=config_for(case))
    assert [name] in done.dropped.values() and verify(done.out).verdict == "pass"


@pytest.mark.parametrize("ends", [{"from": "research", "to": "mine"}, {"from": "hf", "to": "mine"}])
def test_ones_own_recipe_may_read_the_stored_names(ends, tmp_path):
    source = shutil.copytree(CASES / "mistral/source", tmp_path / "source")
    (source / "params.json").write_text('{"vision_encoder": {"hidden_size": 8}}')
    rules = [{"from": "norm.weight", "shape": [32], "to": "gain"}]
    rules.append({"drop": ["layers.**", "output.*", "tok_embeddings.*"], "why": "unused"})
    done = convert(source, tmp_path / "out", recipe=write_recipe(tmp_path / "mine.yaml", rules, **ends))
    assert list(load(done.out)) == ["gain"]


def test_ones_own_recipe_may_follow_the_trainers_layout(tmp_path):
    rules = [{"from": "model.norm.weight", "shape": [32], "to": "gain"}]
    rules.append({"drop": ["model.layers.**", "lm_head.*", "model.embed_tokens.*"], "why": "unused"})
    done = convert(CASES / "mistral/source", tmp_path / "out", recipe=write_recipe(tmp_path / "mine.yaml", rules))
    assert done.from_layout == "consolidated" and list(load(done.out)) == ["gain"]


def test_a_stated_layout_overrules_the_recognised_one(tmp_path):
    source, expected = CASES / "meta-llama3/source", CASES / "meta-llama3/expected"
    done = convert(source, tmp_path / "out", to="hf", from_layout="torchtitan", config=expected)
    assert_same_bits(load(done.out), load(expected))
    assert "tok_embeddings.weight" in load(convert(source, tmp_path / "kept", to="hf", from_layout="hf").out)
