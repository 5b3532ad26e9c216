"""Quantised dense layers, built and dequantised here with torch. The golden cases cover packed experts."""

from contextlib import nullcontext

import pytest
import quantized_tools
import torch
from folder_tools import assert_same_bits, config_of, load, save, source_of, variant
from quantized_tools import compressed, fp8, random_module

from weightsmith import InputError, convert, verify

MLP = "model.layers.0.mlp."
SCHEMES = {
    "block": fp8(block=(8, 40)),
    "whole": fp8(static=True),
    "channel": compressed("channel"),
    "tensor": compressed("tensor", static=True),
    "nvfp4": compressed("tensor_group"),
}


def quantized(folder, scheme, case="llama", modules=r"_proj$"):
    return quantized_tools.quantized(source_of(case), folder, SCHEMES[scheme], modules)


@pytest.mark.parametrize("scheme", SCHEMES)
def test_codes_and_scales_move_together_and_come_back(tmp_path, scheme):
    source, _ = quantized(tmp_path / "source", scheme)
    convert(source, tmp_path / "out")
    stored, out = load(source), load(tmp_path / "out")
    for suffix in {name.rpartition(".")[2] for name in stored if "gate_proj" in name}:
        joined = torch.cat([stored[f"{MLP}{part}_proj.{suffix}"] for part in ("gate", "up")])
        joined = joined.float() if joined.dtype == torch.bfloat16 else joined
        assert_same_bits({suffix: out[f"{MLP}gate_up_proj.{suffix}"]}, {suffix: joined})
    assert verify(tmp_path / "out", tokens=12).verdict == "pass"
    convert(tmp_path / "out", tmp_path / "back", to="hf")
    assert_same_bits(load(tmp_path / "back"), stored)


@pytest.mark.parametrize("scheme", SCHEMES)
def test_dequantize_writes_plain_weights_and_a_config_to_match(tmp_path, scheme):
    source, plain = quantized(tmp_path / "source", scheme)
    convert(source, tmp_path / "hf", to="hf", dequantize=True, dtype="float32")
    assert_same_bits(load(tmp_path / "hf"), {name: tensor.float() for name, tensor in plain.items()})
    assert config_of(tmp_path / "hf") == config_of(source_of("llama")) | {"torch_dtype": "float32"}
    rounded = {name: tensor.bfloat16() for name, tensor in plain.items()}
    convert(source, tmp_path / "direct", dequantize=True)
    convert(save(tmp_path / "plain", rounded, config_of(source_of("llama"))), tmp_path / "expected")
    assert_same_bits(load(tmp_path / "direct"), load(tmp_path / "expected"))
    assert verify(tmp_path / "direct", tokens=12).verdict == "pass"
    convert(source, tmp_path / "titan", to="torchtitan", dequantize=True)
    assert torch.equal(load(tmp_path / "titan")["layers.0.feed_forward.w3.weight"], rounded[MLP + "up_proj.weight"])
    convert(source, tmp_path / "coded")
    convert(tmp_path / "coded", tmp_path / "back", to="hf", dequantize=True)
    assert_same_bits(load(tmp_path / "back"), rounded)


@pytest.mark.parametrize("scheme", ["channel", "tensor", "nvfp4"])
def test_experts_stored_one_by_one_are_gathered_over_ranks(tmp_path, scheme):
    source, _ = quantized(tmp_path / "source", scheme, "step3p5-per-expert", r"\.experts\.")
    convert(source, tmp_path / "out", tp=2)
    stored, rank = load(source), load(tmp_path / "out", "model-rank-1-*")
    suffix = "weight_global_scale" if scheme == "nvfp4" else "weight_scale"
    gate, up = (stored[f"model.layers.1.moe.experts.10.{part}_proj.{suffix}"].float() for part in ("gate", "up"))
    expected = torch.cat([gate[16:], up[16:]] if scheme == "channel" else [gate, up])
    assert torch.equal(rank[f"model.layers.1.moe.experts.routed_experts.w13_{suffix}"][10], expected)
    assert verify(tmp_path / "out", tokens=12).verdict == "pass"
    convert(tmp_path / "out", tmp_path / "back", to="hf")
    assert_same_bits(load(tmp_path / "back"), stored)


def test_dtype_leaves_codes_and_scales_alone(tmp_path):
    convert(source_of("step3p5-fp8"), tmp_path / "out", dtype="float16")
    out, prefix = load(tmp_path / "out"), "model.layers.1.moe.experts.routed_experts.w13_weight"
    assert (out[prefix].dtype, out[prefix + "_scale_inv"].dtype) == (torch.float8_e4m3fn, torch.float32)
    assert out["lm_head.weight"].dtype == torch.float16


def make_plain(tensors):
    del tensors[MLP + "up_proj.weight_scale_inv"]
    tensors[MLP + "up_proj.weight"] = torch.ones(176, 96)


@pytest.mark.parametrize(
    ("scheme", "edit", "settings", "options", "message"),
    [
        ("block", lambda t: t.pop(MLP + "up_proj.weight_scale_inv"), {}, {}, "missing: .*up_proj.weight_scale_inv"),
        ("block", lambda t: t.pop(MLP + "up_proj.weight_scale_inv"), {}, {"dequantize": True}, "scale_inv is missing"),
        ("block", make_plain, {}, {}, "gate_proj.weight is fp8 and .*up_proj.weight is plain"),
        ("block", None, {"weight_block_size": [32, 40]}, {}, "176 rows, which is not whole blocks of 32"),
        ("block", None, {}, {"tp": 2}, "can take are 1$"),
        ("block", None, {"quant_method": "hqq"}, {}, "quant_method 'hqq' is not supported"),
        (
            "channel",
            None,
            {"sparsity_config": {"format": "sparse-24-bitmask"}},
            {},
            "format 'sparse-24-bitmask' is not",
        ),
        ("channel", None, {"kv_cache_scheme": {"type": "float", "strategy": "attn_head"}}, {}, "'attn_head' is not"),
        ("block", None, None, {}, "codes need a scheme in quantization_config"),
        ("nvfp4", lambda t: t[MLP + "up_proj.weight_global_scale"].mul_(2), {}, {}, "must be equal.*requantising"),
    ],
)
def test_what_cannot_be_exact_is_refused_by_name(tmp_path, scheme, edit, settings, options, message):
    source, _ = quantized(tmp_path / "whole", scheme)
    tensors = {name: tensor.clone() for name, tensor in load(source).items()}
    if edit:
        edit(tensors)
    config = config_of(source) | {"quantization_config": None if settings is None else SCHEMES[scheme] | settings}
    with pytest.raises(InputError, match=message):
        convert(save(tmp_path / "source", tensors, config), tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


def test_a_stale_quantization_config_is_refused(tmp_path):
    with pytest.raises(InputError, match="no weight is quantised"):
        convert(variant("llama", tmp_path / "source", quantization_config=SCHEMES["block"]), dry_run=True)


def test_a_fused_sources_one_scale_fills_the_slot_of_each_part(tmp_path):
    source, _ = quantized(tmp_path / "source", "tensor", "plamo2", "qkv_proj")
    name = "model.layers.layers.1.mixer.qkv_proj.weight_scale"
    out = convert(source, tmp_path / "out", tp=2).out
    assert torch.equal(load(out, "model-rank-1-*")[name], load(source)[name].float().repeat(3))
    assert verify(out, tokens=12).verdict == "pass"


@pytest.mark.parametrize(
    ("parts", "rows", "accepted"),
    [("[{size: 16}, {size: 16}]", 32, True), ("[{size: 12}, {size: 16}]", 28, False), ("[{size: 28}]", 28, False)],
)
def test_no_block_is_cut_between_ranks(tmp_path, parts, rows, accepted):
    """Blocks have 8 rows. In the second case one spans two parts, and in the third the last is partial."""
    stored, _ = random_module(SCHEMES["block"], (rows, 40))
    source = save(
        tmp_path / "source", {f"w.{k}": t for k, t in stored.items()}, {"quantization_config": SCHEMES["block"]}
    )
    rule = f"{{from: w.weight, shape: [{rows}, 40], shard: {{axis: 0, parts: {parts}}}}}"
    (tmp_path / "r.yaml").write_text(
        f"format: 2\nfrom: hf\nto: x\nfiles: ranks\ntensor_parallel: true\nrules: [{rule}]"
    )
    with nullcontext() if accepted else pytest.raises(InputError, match=r"can take are 1$"):
        out = convert(source, tmp_path / "out", recipe=tmp_path / "r.yaml", tp=2).out
        assert torch.equal(load(out, "model-rank-1-*")["w.weight_scale_inv"], stored["weight_scale_inv"][[1, 3]])
