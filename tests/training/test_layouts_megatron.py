"""Megatron's variants, held to the logits of Megatron's own forward pass, and the settings that must stop a run."""

import pytest
import torch
import yaml

from tests.folder_tools import config_of, load
from tests.training.layout_tools import (
    RUNS,
    assert_gives_logits,
    megatron_run,
    save_arguments,
    save_distributed,
    save_megatron,
)
from weightsmith import InputError, convert, inspect, verify

_CENTRED = "layernorm_zero_centered_gamma"
_GELU = {"activation_func": {"_target_": "torch._C._nn.gelu"}}


@pytest.mark.parametrize("run", sorted(file.stem for file in RUNS.glob("*.safetensors")))
def test_transformers_gives_megatrons_logits(run, tmp_path):
    tensors, args, golden = megatron_run(run)
    done = convert(save_megatron(tmp_path / "source", tensors, args), tmp_path / "out", to="hf")
    assert_gives_logits(done.out, golden)
    assert verify(done.out).verdict == "pass"


@pytest.mark.parametrize("run", ["qwen3-interleaved", "deepseek"])
def test_the_layouts_flags_hold_under_a_given_config(run, tmp_path, verdict_only):
    tensors, args, golden = megatron_run(run)
    plain = convert(save_megatron(tmp_path / "plain", tensors, args), tmp_path / "first", to="hf").out
    centred = {name: tensor - 1 if "norm" in name else tensor for name, tensor in tensors.items()}
    for part in ("q", "kv") if run == "deepseek" else ():  # As Transformer Engine names them.
        fused = f"linear_{part}_up_proj.layer_norm_weight"
        centred = {name.replace(f"{part}_layernorm.weight", fused): tensor for name, tensor in centred.items()}
    source = save_megatron(tmp_path / "source", centred, args | {"layernorm_zero_centered_gamma": True})
    done = convert(source, tmp_path / "out", to="hf", config=plain / "config.json")
    assert not done.warnings
    assert_gives_logits(done.out, golden)
    assert verify(done.out).verdict == "pass"
    save_arguments(source, args | {"layernorm_zero_centered_gamma": run != "deepseek", "rotary_interleaved": False})
    assert verify(done.out, source=source).verdict == "fail"


@pytest.mark.parametrize(("to", "dtype"), [("hf", None), ("hf", "bfloat16"), ("vllm", "bfloat16")])
def test_zero_centred_norms_in_16_bits_verify(to, dtype, tmp_path):
    tensors, args, _ = megatron_run("qwen3-interleaved")
    narrow = {name: (tensor - 1 if "norm" in name else tensor).bfloat16() for name, tensor in tensors.items()}
    source = save_megatron(tmp_path / "source", narrow, args | {"apply_layernorm_1p": True, _CENTRED: None})
    done = convert(source, tmp_path / "out", to=to, dtype=dtype)
    wanted = narrow["decoder.final_layernorm.weight"].float() + 1
    assert load(done.out)["model.norm.weight"].equal(wanted if to == "hf" else wanted.bfloat16())
    assert verify(done.out).verdict == "pass"


def test_megatron_bridge(tmp_path):
    tensors, _, golden = megatron_run("qwen3-moe-alternating")
    state = {"optimizer.state.exp_avg.x": torch.ones(3), "decoder.layers.0.mlp._extra_state": torch.ones(1)}
    source = save_distributed(tmp_path / "iter_0000001", tensors | state)
    model = {
        "_target_": "os.abort",
        "activation_func": {"_call_": False, "_target_": "torch.nn.functional.silu"},
        "num_layers": 3,
        "hidden_size": 24,
        "ffn_hidden_size": 20,
        "kv_channels": 8,
        "seq_length": 64,
        "num_attention_heads": 6,
        "num_query_groups": 2,
        "qk_layernorm": True,
        "rotary_base": 500,
        "num_moe_experts": 4,
        "moe_ffn_hidden_size": 12,
        "moe_router_topk": 2,
        "moe_router_pre_softmax": True,
        "moe_layer_freq": (1, 0, 1),
        "gated_linear_unit": True,
        "share_embeddings_and_output_weights": False,
        "vocab_size": 57,
        "layernorm_epsilon": "1e-05",
    }
    (source / "run_config.yaml").write_text(yaml.dump({"model": model}))
    torch.save({"step": torch.tensor(1)}, source / "train_state.pt")
    done = convert(source, tmp_path / "out", to="hf")
    assert_gives_logits(done.out, golden)
    assert not done.dropped
    for change, message in (({"gated_linear_unit": False}, "gated_linear_unit is false"), (_GELU, "gelu")):
        (source / "run_config.yaml").write_text(yaml.dump({"model": model | change}))
        with pytest.raises(InputError, match=message):
            convert(source, to="hf", dry_run=True)
    for text in ("model: [", "model: 3", "[" * 5000, "model: !!int x"):
        (source / "run_config.yaml").write_text(text)
        with pytest.raises(InputError, match=r"run_config\.yaml"):
            convert(source, to="hf", dry_run=True)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """A run under other arguments, and the config that is right for its own."""
    made = {}

    def with_arguments(run, **changes):
        if run not in made:
            tensors, args, _ = megatron_run(run)
            root = tmp_path_factory.mktemp(run)
            convert(save_megatron(root / "source", tensors, args), root / "out", to="hf")
            made[run] = root, args
        root, args = made[run]
        return save_arguments(root / "source", args | changes), root / "out/config.json"

    return with_arguments


@pytest.mark.parametrize(
    ("run", "name", "value"),
    [
        ("mixtral", "swiglu", False),
        ("mixtral", "normalization", "LayerNorm"),
        ("mixtral", "position_embedding_type", "learned_absolute"),
        ("mixtral", "rotary_percent", 0.5),
        ("mixtral", "rotary_interleaved", "yes"),
        ("mixtral", "attn_logit_softcapping", 50.0),
        ("mixtral", "no_rope_freq", 4),
        ("mixtral", "softmax_scale", 1.0),
        ("mixtral", "add_bias_linear", True),
        ("mixtral", "add_qkv_bias", True),
        ("mixtral", "window_size", (8, 8)),
        ("mixtral", "moe_router_pre_softmax", True),
        ("mixtral", "moe_router_score_function", "sigmoid"),
        ("mixtral", "moe_router_topk_scaling_factor", 2.5),
        ("mixtral", "moe_router_load_balancing_type", ["sinkhorn"]),
        ("mixtral", "moe_shared_expert_intermediate_size", 12),
        ("mixtral", "moe_layer_freq", 2),
        ("mistral-window", "window_attn_skip_freq", 2),
        ("llama3-rope", "rotary_seq_len_interpolation_factor", 2),
        ("deepseek", "moe_router_score_function", "softmax"),
        ("deepseek", "moe_router_group_topk", 1),
        ("deepseek", "moe_shared_expert_gate", True),
        ("deepseek", "moe_layer_freq", [1, 0, 1]),
        ("deepseek", "qk_layernorm", False),
    ],
)
def test_a_setting_that_no_config_can_express_is_refused_by_name(saved, run, name, value):
    source, config = saved(run, **{name: value})
    for given in (None, config):
        with pytest.raises(InputError, match=f"computes the same: .*{name} is"):
            convert(source, to="hf", config=given, dry_run=True)


def test_the_verifier_refuses_it_too_and_inspect_does_not(saved):
    source, config = saved("mixtral", rotary_percent=0.5)
    for given in (None, config):
        with pytest.raises(InputError, match=r"rotary_percent is 0\.5"):
            verify(config.parent, source=source, source_config=given)
    assert "rotary_percent is 0.5" in inspect(source).render()


@pytest.mark.parametrize(
    ("name", "value"),
    [("vocab_size", None), ("rotary_base", None), ("num_layers", "3"), ("mtp_num_layers", 1), ("spec", ["my", "spec"])],
)
def test_what_cannot_be_derived_is_asked_for(saved, name, value):
    source, config = saved("mixtral", **{name: value})
    with pytest.raises(InputError, match=f"cannot be derived: {name} is .*--config"):
        convert(source, to="hf", dry_run=True)
    assert convert(source, to="hf", config=config, dry_run=True).from_layout == "megatron"


@pytest.mark.parametrize(
    ("change", "key"),
    [
        ({"rotary_base": 10_000}, "rope_theta"),
        ({"norm_epsilon": 1e-6, "layernorm_epsilon": None}, "rms_norm_eps"),
        ({"use_rope_scaling": True}, "rope_scaling"),
        ({"window_size": (7, 0)}, "sliding_window"),
        ({"moe_router_topk": 1}, "num_experts_per_tok"),
    ],
)
def test_a_config_that_contradicts_the_arguments_wins_with_a_warning(saved, change, key):
    source, config = saved("mixtral", **change)
    (warning,) = convert(source, to="hf", config=config, dry_run=True).warnings
    assert f"gives {key} =" in warning


def test_an_export_lends_only_what_the_arguments_lack(saved, verdict_only):
    source, config = saved("mixtral", vocab_size=None)
    assert verify(config.parent, source=source).verdict == "pass"
    source, config = saved("mixtral", vocab_size=None, rotary_base=10_000)
    report = verify(config.parent, source=source)
    assert report.verdict == "fail" and "rope_theta is 500" in str(report.to_json())


def test_the_number_of_groups_counts_only_with_its_flag(tmp_path):
    tensors, args, _ = megatron_run("linear-rope")
    tensors["decoder.layers.self_attention.linear_qkv.weight"] = torch.randn(3, 3 * 6 * 8, 24)
    source = save_megatron(tmp_path / "source", tensors, args | {"group_query_attention": False, "num_query_groups": 1})
    assert config_of(convert(source, tmp_path / "out", to="hf").out)["num_key_value_heads"] == 6


def test_without_arguments_a_config_is_needed(saved, tmp_path):
    _, config = saved("mixtral")
    source = save_distributed(tmp_path / "source", megatron_run("mixtral")[0])
    with pytest.raises(InputError, match=r"neither Megatron's args.*--config"):
        convert(source, to="hf", dry_run=True)
    assert "rotary_interleaved" in convert(source, to="hf", config=config, dry_run=True).warnings[0]


def test_a_trained_routing_bias_is_refused(tmp_path):
    tensors, args, _ = megatron_run("mixtral")
    tensors["decoder.layers.mlp.router.expert_bias"] = torch.eye(3, 4)
    with pytest.raises(InputError, match=r"router\.expert_bias is not zero"):
        convert(save_megatron(tmp_path / "source", tensors, args), tmp_path / "out", to="hf")
    assert [path.name for path in tmp_path.iterdir()] == ["source"]
