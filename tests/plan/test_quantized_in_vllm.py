"""Where vLLM holds scales otherwise than the source. The shapes and orders here are those of its own parameters."""

import pytest
import torch
from folder_tools import assert_same_bits, config_of, load, rewrite, source_of
from quantized_tools import CACHE, compressed, fp8, quantized, resized

from weightsmith import InputError, convert, verify

EXPERTS = "model.layers.1.moe.experts.routed_experts."


def assert_passes_and_comes_back(source, out):
    report = verify(out, tokens=8)
    assert (report.verdict, report.findings) == ("pass", ())
    back, stored = load(convert(out, out.with_name("back"), to="hf").out), load(source)
    computed = {name: back[name] for name in stored if name.endswith(("A_log", "norm.weight"))}  # They may be rounded.
    assert_same_bits(back, stored | computed)
    return report


def blamed(out):
    report = verify(out, tokens=8)
    assert report.verdict == "fail"
    return report.findings[0].tensor


def test_an_experts_gate_and_up_share_one_input_scale(tmp_path):
    source, _ = quantized(source_of("step3p5-per-expert"), tmp_path / "source", fp8(static=True), r"\.experts\.")
    name = "model.layers.1.moe.experts.{}.{}_proj.input_scale".format
    rewrite(source / "model.safetensors", lambda t: [t[name(3, part)].fill_(2) for part in ("gate", "up")])
    out, stored = convert(source, tmp_path / "out").out, load(source)
    expected = torch.cat([stored[name(e, "up")] for e in range(config_of(source)["moe_num_experts"])])
    assert torch.equal(load(out)[EXPERTS + "w13_input_scale"], expected.float())
    assert_passes_and_comes_back(source, out)

    apart = {EXPERTS + "w13_input_scale": expected.float()[:, None].repeat(1, 2)}
    rewrite(next(out.glob("*.safetensors")), lambda t: t.update(apart))
    assert blamed(out) == EXPERTS + "w13_input_scale"
    assert_same_bits(load(convert(out, tmp_path / "older", to="hf").out), stored)

    rewrite(source / "model.safetensors", lambda t: t[name(3, "up")].fill_(3))
    with pytest.raises(InputError, match="input scales of an expert's fused parts must be equal"):
        convert(source, tmp_path / "unequal")


@pytest.mark.parametrize(("ranks", "side"), [(4, 64), (8, 32)])
def test_blocks_that_ranks_would_cut_are_refined(tmp_path, ranks, side):
    sizes = {"hidden_size": 128, "moe_num_experts": 8, "num_attention_heads": 8, "attention_other_setting": None}
    plain = resized("step3p5-fp8", tmp_path / "model", **sizes)
    source, _ = quantized(plain, tmp_path / "source", fp8(block=(128, 128)), r"moe\..*_proj")
    out, stored, last = convert(source, tmp_path / "out", tp=ranks).out, load(source), f"model-rank-{ranks - 1}-*"
    gate, up, down = (
        torch.kron(stored[f"model.layers.1.moe.{part}_proj.weight_scale_inv"], torch.ones(1, 128 // side, 128 // side))
        for part in ("gate", "up", "down")
    )
    assert torch.equal(load(out, last)[EXPERTS + "w13_weight_scale_inv"], torch.cat([gate[:, -1:], up[:, -1:]], 1))
    assert torch.equal(load(out, last)[EXPERTS + "w2_weight_scale_inv"], down[..., -1:])
    assert_passes_and_comes_back(source, out)
    rewrite(next(out.glob(last)), lambda t: t[EXPERTS + "w2_weight_scale_inv"][5, -1].mul_(2))
    assert blamed(out) == EXPERTS + "w2_weight_scale_inv"


def test_a_partial_block_between_parts_is_joined_with_a_warning(tmp_path):
    plain = resized("aliceai", tmp_path / "model", num_hidden_layers=1, layer_types=["linear_attention"])
    source, _ = quantized(plain, tmp_path / "source", fp8(block=(32, 16)), r"linear_attn\.\w+_proj")
    result, stored, at = convert(source, tmp_path / "out"), load(source), "model.layers.0.linear_attn."
    joined = torch.cat([stored[f"{at}{part}_proj.weight_scale_inv"] for part in ("q", "k", "v", "b", "f_a")])
    assert torch.equal(load(result.out)[at + "in_proj_qkvgfab.weight_scale_inv"], joined)
    assert any("b_proj has 6 rows" in warning for warning in result.warnings)
    assert any("after a partial block" in w for w in assert_passes_and_comes_back(source, result.out).warnings)
    with pytest.raises(InputError, match=r"can take are 1$"):
        convert(source, tmp_path / "split", tp=2)


@pytest.mark.parametrize("settings", [fp8(block=(32, 16)), compressed("channel"), compressed("tensor", static=True)])
def test_plamo2s_scales_follow_the_rows_of_in_proj(tmp_path, settings):
    """A block of 32 rows also spans B and C in bcdt_proj, which have 16 each."""
    source, plain = quantized(source_of("plamo2"), tmp_path / "source", settings, r"(in|bcdt|qkv)_proj")
    out, at = convert(source, tmp_path / "out", tp=2).out, "model.layers.layers.0.mixer."
    rank = load(out, "model-rank-1-*")
    scale = rank.get(at + "in_proj.weight_scale_inv", rank.get(at + "in_proj.weight_scale"))
    scale = scale.view(len(scale), -1)
    spread = torch.kron(scale, torch.ones(192 // len(scale), 80 // scale.shape[1]))
    gates_then_inputs = plain[at + "in_proj.weight"].view(6, 2, 32, 80)[3:].transpose(0, 1).reshape(192, 80)
    assert torch.equal(rank[at + "in_proj.weight"].float() * spread, gates_then_inputs)
    assert {name.rpartition(".")[2][0] for name in rank if ".attn." in name} == {"_"}
    assert_passes_and_comes_back(source, out)


def test_blocks_that_mix_a_heads_gate_and_input_can_only_be_dequantised(tmp_path):
    source, plain = quantized(source_of("plamo2"), tmp_path / "source", fp8(block=(48, 16)), r"\.in_proj")
    with pytest.raises(InputError, match="runs of 32, which are not whole blocks of 48"):
        convert(source, tmp_path / "out")
    out = convert(source, tmp_path / "out", to="hf", dequantize=True).out
    assert_same_bits(load(out), plain)
    assert verify(out, tokens=8).verdict == "pass"


@pytest.mark.parametrize(
    ("settings", "shape"), [(compressed("channel", kv_cache_scheme=CACHE), (1,)), (fp8(kv_cache_scheme="static"), ())]
)
def test_cache_scales_are_carried_and_compared(tmp_path, settings, shape):
    source, plain = quantized(source_of("llama"), tmp_path / "source", settings)
    out, at = convert(source, tmp_path / "out", pp=2).out, "model.layers.0.self_attn."
    assert torch.equal(load(out)[at + "attn.v_scale"], load(source)[at + "v_scale"].float().view(shape))
    assert_passes_and_comes_back(source, out)
    rewrite(min(out.glob("*.safetensors")), lambda t: t[at + "attn.v_scale"].fill_(1))
    assert blamed(out) == at + "attn.v_scale"
    dequantized = convert(source, tmp_path / "plain", to="hf", dequantize=True).out
    assert load(dequantized).keys() == plain.keys()
    assert verify(dequantized, tokens=8).verdict == "pass"


def test_a_note_of_sparsity_is_left_out_for_vllm_alone(tmp_path):
    settings = compressed("channel", sparsity_config={"format": "dense", "targets": ["Linear"]})
    source, _ = quantized(source_of("llama"), tmp_path / "source", settings)
    assert "sparsity_config" in config_of(convert(source, tmp_path / "hf", to="hf").out)["quantization_config"]
    assert "sparsity_config" not in config_of(convert(source, tmp_path / "out").out)["quantization_config"]
    assert verify(tmp_path / "out", tokens=8).verdict == "pass"


def test_only_plain_experts_of_an_odd_width_need_another_kernel(tmp_path):
    def needs_triton(source, **options):
        result = convert(source, tmp_path / "out", overwrite=True, **options)
        warned = any("multiple of 128" in warning for warning in result.warnings)
        assert result.serve.endswith(" --moe-backend triton") == warned
        return warned

    attention_only, _ = quantized(source_of("qwen3-moe"), tmp_path / "source", fp8(), r"attn\.\w_proj")
    assert needs_triton(source_of("qwen3-moe"))
    assert needs_triton(attention_only)
    assert not needs_triton(source_of("step3p5-fp8"), dequantize=True, tp=2)
    assert not needs_triton(source_of("step3p5-nvfp4"))
    assert not any("multiple of 128" in warning for warning in verify(tmp_path / "out", tokens=8).warnings)
