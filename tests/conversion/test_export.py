"""`--to hf` on an `hf` source: any architecture, with no recipe. transformers judges the result."""

import json

import pytest
import torch
import torch.distributed.checkpoint as dcp
import transformers
from folder_tools import assert_same_bits, config_of, load, rewrite, save, source_of, variant, write_recipe

from weightsmith import InputError, convert, record_golden, verify

SIZES = {"vocab_size": 64, "hidden_size": 32, "num_hidden_layers": 2}
ATTENTION = {"num_attention_heads": 2, "intermediate_size": 24}
MODELS = {
    "BertModel": SIZES | ATTENTION,
    "Mamba2ForCausalLM": SIZES | {"num_heads": 4, "head_dim": 16, "n_groups": 1, "state_size": 8, "chunk_size": 4},
    "Glm4MoeForCausalLM": SIZES
    | ATTENTION
    | {"num_key_value_heads": 1, "n_routed_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 8},
}
IDS = torch.arange(3, 15)[None]


def trained(architecture, folder):
    """A float32 model as a trainer's master copy has it: no value lies on the bfloat16 grid."""
    torch.manual_seed(0)
    kind = getattr(transformers, architecture)
    model = kind(kind.config_class(**MODELS[architecture])).eval()
    for value in model.state_dict().values():
        value += 0.05 * torch.randn_like(value) if value.is_floating_point() else 0
    model.save_pretrained(folder)
    return model


@pytest.mark.parametrize("architecture", MODELS)
def test_any_model_is_resharded_and_loses_its_wrappers(tmp_path, architecture):
    model = trained(architecture, tmp_path / "source")
    clean = load(tmp_path / "source")
    wrapped = {
        "module._orig_mod." + name.replace(".0.", ".0._checkpoint_wrapped_module."): t for name, t in clean.items()
    }
    save(tmp_path / "source", wrapped | {"optimizer.state.0.exp_avg": torch.ones(3)})
    (tmp_path / "source/optimizer.pt").write_bytes(b"x")
    done = convert(tmp_path / "source", tmp_path / "out", to="hf", max_shard_size="20KB")
    assert len(done.files) > 1 and not (done.out / "optimizer.pt").exists()
    assert done.dropped == {"training state is not part of the model": ["optimizer.state.0.exp_avg"]}
    assert_same_bits(load(done.out), clean)
    loaded, info = type(model).from_pretrained(done.out, output_loading_info=True)
    assert not any(info.values()) and torch.equal(loaded(IDS)[0], model(IDS)[0])


@pytest.mark.parametrize(
    ("architecture", "kept"),
    [("Mamba2ForCausalLM", {"A_log", "dt_bias"}), ("Glm4MoeForCausalLM", {"e_score_correction_bias"})],
)
def test_what_must_stay_in_float32_escapes_a_cast_and_still_verifies(tmp_path, architecture, kept):
    trained(architecture, tmp_path / "source")
    done = convert(tmp_path / "source", tmp_path / "out", to="hf", dtype="bfloat16")
    source = load(tmp_path / "source")
    assert_same_bits(
        load(done.out), {n: t if n.rpartition(".")[2] in kept else t.bfloat16() for n, t in source.items()}
    )
    assert any("kept in float32" in note and min(kept) in note for note in done.notes)
    assert config_of(done.out)["dtype"] == "bfloat16" and verify(done.out, tokens=12).verdict == "pass"
    name = next(name for name in source if name.endswith(min(kept)))
    rewrite(done.out / "model.safetensors", lambda t: t[name].mul_(1.001))  # Less than bfloat16 would round away.
    assert verify(done.out, tokens=12).suspects[0]["tensor"].endswith(min(kept))


def test_float32_in_a_narrow_model_is_on_purpose_whatever_its_name(tmp_path):
    name = "model.layers.0.input_layernorm.weight"
    source = variant("llama", tmp_path / "source", lambda t: t.update({name: t[name].float() + 1e-4}))
    out = convert(source, tmp_path / "out", to="hf", dtype="float16").out
    assert {n for n, tensor in load(out).items() if tensor.dtype != torch.float16} == {name}
    assert verify(out, tokens=8).verdict == "pass"


@pytest.mark.parametrize("case", ["mimo", "step3p5", "aliceai", "step3p5-fp8", "step3p5-nvfp4"])
def test_draft_layers_codes_and_scales_all_stay(tmp_path, case):
    out = convert(source_of(case), tmp_path / "out", to="hf", dtype="bfloat16").out
    assert_same_bits(load(out), load(source_of(case)))
    assert config_of(out).keys() == config_of(source_of(case)).keys()


@pytest.mark.filterwarnings("ignore:torch.distributed is")
@pytest.mark.parametrize("holder", ["model", "state_dict"])
@pytest.mark.parametrize("how", ["pickle", "distributed"])
def test_the_dict_that_a_trainer_put_around_the_model_is_removed(tmp_path, holder, how):
    """The model's own names all start with `model.` too, and keep it."""
    weights, source = load(source_of("llama")), tmp_path / "source"
    state = {holder: weights, "opt": {"state": {0: {"exp_avg": torch.ones(2), "step": torch.ones(())}}}, "epoch": 3}
    source.mkdir()
    torch.save(state, source / "last.pt") if how == "pickle" else dcp.save(state, checkpoint_id=source, no_dist=True)
    (source / "config.json").write_text(json.dumps({"architectures": ["UnknownForCausalLM"]}))
    assert_same_bits(load(convert(source, tmp_path / "out", to="hf").out), weights)


def test_each_part_of_a_nested_config_gets_the_dtype_and_its_conflicts_do_no_harm(tmp_path):
    config = {"hidden_size": 1, "text_config": {"hidden_size": 2, "torch_dtype": "float32"}}
    config |= {"vision_config": {"dtype": "float32"}, "rope_scaling": {"type": "banana"}}
    source = save(tmp_path / "source", {"w": torch.ones(2, 2), "steps": torch.ones(2, dtype=torch.int64)}, config)
    out = convert(source, tmp_path / "out", to="hf", dtype="bf16").out
    config["text_config"]["torch_dtype"] = config["vision_config"]["dtype"] = "bfloat16"
    assert config_of(out) == config and load(out)["steps"].dtype == torch.int64


@pytest.mark.parametrize(
    ("tensors", "config", "message"),
    [
        ({"a": [2], "_orig_mod.a": [2]}, {}, "holds both"),
        ({"a.weight": [0], "b.weight": [2]}, {}, "ZeRO-3"),
        ({"optimizer.step": [1]}, {}, "no model"),
        ({"a.scales": [2]}, {"quantization_config": {"quant_method": "hqq"}}, "quant_method 'hqq'"),
    ],
)
def test_what_would_come_out_wrong_is_refused(tmp_path, tensors, config, message):
    source = save(tmp_path / "source", {name: torch.ones(shape) for name, shape in tensors.items()}, config)
    with pytest.raises(InputError, match=message):
        convert(source, tmp_path / "out", to="hf", dtype="bfloat16")
    assert not (tmp_path / "out").exists()


def test_another_layout_is_not_passed_off_as_hf(tmp_path):
    titan = convert(source_of("llama"), tmp_path / "titan", to="torchtitan").out
    (titan / "weightsmith.json").unlink()
    with pytest.raises(InputError, match="Add --from torchtitan"):
        convert(titan, to="hf", dry_run=True)
    assert convert(titan, to="hf", from_layout="hf", dry_run=True).tensors == len(load(titan))


def test_codes_that_no_codec_takes_are_not_left_in_a_dequantised_folder(tmp_path):
    codes = torch.ones(2, 4, 4).to(torch.float8_e4m3fn)
    source = variant("step3p5-fp8", tmp_path / "source", lambda t: t.update({"experts.w13": codes}))
    with pytest.raises(InputError, match=r"experts.w13: holds codes"):
        convert(source, to="hf", dequantize=True, dry_run=True)


def test_a_recipe_from_hf_to_hf_runs_alone_and_on_the_way_to_an_engine(tmp_path):
    weights = load(source_of("llama"))
    old = {name.replace("model.norm", "final"): tensor for name, tensor in weights.items()}
    rules = [
        {"from": was, "shape": list(t.shape), "to": name} for was, (name, t) in zip(old, weights.items(), strict=True)
    ]
    source, recipe = save(tmp_path / "source", old, config_of(source_of("llama"))), tmp_path / "r.yaml"
    write_recipe(recipe, rules, to="hf")
    assert_same_bits(load(convert(source, tmp_path / "out", recipe=recipe).out), weights)
    direct = convert(source_of("llama"), tmp_path / "direct").out
    assert_same_bits(load(convert(source, tmp_path / "chained", recipe=recipe, to="vllm").out), load(direct))


@pytest.mark.parametrize("leftover", ["model.layers.0.self_attn.masked_bias", "ema.x", "scheduler.last_lr"])
def test_a_leftover_both_converts_and_verifies(tmp_path, leftover):
    source = variant("llama", tmp_path / "source", lambda t: t.update({leftover: torch.ones(1)}))
    assert list(convert(source, dry_run=True).dropped.values()) == [[leftover]]
    assert verify(source, golden=source_of("llama").with_name("expected.safetensors")).verdict == "pass"


def test_a_stored_mask_does_not_stop_a_cast_to_float16(tmp_path):
    name = "model.layers.0.self_attn.masked_bias"
    source = variant("llama", tmp_path / "source", lambda t: t.update({name: torch.tensor(-1e9).bfloat16()}))
    done = convert(source, tmp_path / "out", to="hf", dtype="float16")
    assert {n for n, tensor in load(done.out).items() if tensor.dtype != torch.float16} == {name}
    assert any(name in note and "mask" in note for note in done.notes)


def test_a_kept_tensor_that_is_rounded_after_all_fails_and_a_golden_can_be_recorded_for_the_export(tmp_path):
    source, name = tmp_path / "source", "model.layers.1.mlp.gate.e_score_correction_bias"
    trained("Glm4MoeForCausalLM", source)
    out = convert(source, tmp_path / "out", to="hf", dtype="bfloat16").out
    for layout in ("vllm", "hf"):  # The first is for other roundings, and so needs the source.
        record_golden(source, tmp_path / layout, dtype="bfloat16", to=layout, tokens=12)
        assert verify(out, golden=tmp_path / layout).verdict == "pass"
    rewrite(out / "model.safetensors", lambda t: t.update({name: t[name].bfloat16()}))
    for report in (verify(out, tokens=12), verify(out, golden=tmp_path / "hf")):
        assert (report.verdict, report.suspects[0]["tensor"]) == ("fail", name)


def test_a_bundled_family_under_unknown_names_is_not_passed_off_as_hf(tmp_path):
    renamed = {name.replace("model.layers", "blocks"): t for name, t in load(source_of("qwen2")).items()}
    with pytest.raises(InputError, match="has other names than Qwen2ForCausalLM"):
        convert(save(tmp_path / "source", renamed, config_of(source_of("qwen2"))), to="hf", dry_run=True)


def test_a_wrapper_called_model_goes_where_the_head_is_inside_it(tmp_path):
    whole = {"transformer.wte.weight": torch.ones(2), "lm_head.weight": torch.ones(2)}
    body = {"model.transformer.wte.weight": torch.ones(2)}  # As OLMo's own code names it.
    for saved, expected in (({f"model.{name}": t for name, t in whole.items()}, whole), (body, body)):
        out = convert(save(tmp_path / "source", saved, {}), tmp_path / "out", to="hf", overwrite=True).out
        assert load(out).keys() == expected.keys()


def test_an_optimizer_by_parameter_name_is_left_and_does_not_decide_the_dtype(tmp_path):
    weights = load(source_of("qwen2")) | {"model.norm.weight": torch.rand(config_of(source_of("qwen2"))["hidden_size"])}
    moments = {
        name: {"exp_avg": t.float(), "exp_avg_sq": t.float(), "step": torch.ones(())} for name, t in weights.items()
    }
    state = {"app": {"model": weights, "optim": {"state": moments}}, "loss": torch.ones(()), "extra": torch.ones(2)}
    torch.save(state, tmp_path / "last.pt")
    done = convert(tmp_path / "last.pt", tmp_path / "out", to="hf", dtype="bfloat16")
    assert_same_bits(load(done.out), weights | {"extra": torch.ones(2)})
    assert any("outside 'app.model.'" in note and "extra" in note for note in done.notes)


def test_a_scheme_in_a_file_of_its_own_is_carried_and_stops_a_cast(tmp_path):
    source = save(tmp_path / "source", {"w.weight": torch.ones(2, 2).byte(), "w.weight_scale": torch.ones(1)}, {})
    (source / "hf_quant_config.json").write_text("{}")
    assert (convert(source, tmp_path / "out", to="hf").out / "hf_quant_config.json").exists()
    with pytest.raises(InputError, match="its config does not say how"):
        convert(source, to="hf", dtype="float16", dry_run=True)
