"""FP8 where a rule does more than join: each output, decoded by torch, must be what the plain twin converts to."""

import pytest
import torch
from folder_tools import GOLDEN, assert_same_bits, config_of, load, save
from quantized_tools import fp8, random_module

from weightsmith import InputError, convert, synth

BLOCK = 8
LINEAR = ("_proj.weight", "_proj", "query_key_value.weight", "_mqa.weight", "in_proj_qkv.weight", "in_proj_z.weight")
EXPERTS = {"moe_intermediate_size": 32}
LATENTS = EXPERTS | {"q_lora_rank": 24, "kv_lora_rank": 16, "qk_nope_head_dim": 8, "num_attention_heads": 4}
DELTA_NET = {"linear_value_head_dim": 8, "intermediate_size": 64}


def twins(tmp_path, case, sizes, forms=(), block=(BLOCK, BLOCK)):
    """A quantised source, and the float32 one that it stands for."""
    config = config_of(GOLDEN / "families" / case / "source")
    config.get("text_config", config).update(sizes)
    plain = load(synth(save(tmp_path / "config", {}, config), tmp_path / "random", forms=forms, dtype="float32").out)
    torch.manual_seed(0)
    settings, stored = fp8(block), dict(plain)
    for name in plain:
        if name.endswith(LINEAR) and not any(word in name for word in ("visual", "eh_proj")):
            parts, plain[name] = random_module(settings, tuple(plain[name].shape))
            stored |= {name + suffix.removeprefix("weight"): part for suffix, part in parts.items()}
    quantized = save(tmp_path / "source", stored, config | {"quantization_config": settings})
    return quantized, save(tmp_path / "plain", plain, config)


def decoded(tensors):
    plain = {name: tensor for name, tensor in tensors.items() if not name.endswith(("_scale", "_scale_inv"))}
    for name, codes in plain.items():
        if (scales := tensors.get(f"{name}_scale_inv")) is not None:
            spread = scales.repeat_interleave(BLOCK, -2).repeat_interleave(BLOCK, -1)
            plain[name] = codes.float() * spread[..., : codes.shape[-2], : codes.shape[-1]]
    return plain


@pytest.mark.parametrize(
    ("case", "sizes", "forms", "options"),
    [
        ("deepseek-v3", LATENTS, (), {}),  # kv_a_proj_with_mqa ends on half a block.
        ("deepseek-v3", LATENTS, ["packed"], {"to": "vllm-mtp", "ep": True}),
        ("qwen3-vl-moe", EXPERTS, (), {}),
        ("llama4-text", {"head_dim": 8, "intermediate_size": 32, "intermediate_size_mlp": 64}, (), {}),
        ("falcon", {}, (), {}),
        ("gemma4-text", {"attention_k_eq_v": True, "intermediate_size": 64}, (), {}),
    ],
)
def test_scales_follow_their_codes(tmp_path, case, sizes, forms, options):
    source, plain = twins(tmp_path, case, {"intermediate_size": 64} | sizes, forms)
    done = convert(source, tmp_path / "out", tp=2, **options)
    expected = convert(plain, tmp_path / "expected", tp=2, **options).out
    for rank in ("*rank-0*", "*rank-1*"):
        assert_same_bits(decoded(load(done.out, rank)), decoded(load(expected, rank)))
    dropped = {name for names in done.dropped.values() for name in names}
    kept = {name: tensor for name, tensor in load(source).items() if name not in dropped}
    assert_same_bits(load(convert(done.out, tmp_path / "back", to="hf").out), kept)
    dequantized = convert(source, tmp_path / "dequantized", to="hf", dequantize=True, dtype="float32")
    assert_same_bits(load(dequantized.out), load(plain))


@pytest.mark.parametrize(
    ("case", "sizes", "forms", "block", "message"),
    [
        ("deepseek-v3", LATENTS | {"q_lora_rank": 20}, (), (8, 8), "q_a_proj.weight has 20 rows"),
        ("deepseek-v3", LATENTS | {"moe_intermediate_size": 20}, ["packed"], (8, 8), "a part of 20 rows"),
        ("llama4-text", {"intermediate_size": 32}, (), (8, 8), "rows move in runs of 1"),
        ("qwen3-vl-moe", EXPERTS, (), (8, 16), "does more than join"),
    ],
)
def test_blocks_that_do_not_allow_it_are_refused(tmp_path, case, sizes, forms, block, message):
    with pytest.raises(InputError, match=f"{message}.*--dequantize"):
        convert(twins(tmp_path, case, sizes, forms, block)[0], dry_run=True)


def test_one_scale_for_a_source_of_several_parts_is_repeated_for_each(tmp_path):
    source, _ = twins(tmp_path, "qwen3.5", DELTA_NET, block=None)
    given, out = load(source), load(convert(source, tmp_path / "out").out)
    parts = [given[f"model.language_model.layers.0.linear_attn.in_proj_{name}.weight_scale"] for name in ("qkv", "z")]
    found = out["language_model.model.layers.0.linear_attn.in_proj_qkvz.weight_scale"]
    assert found.tolist() == [parts[0].item()] * 3 + [parts[1].item()]
