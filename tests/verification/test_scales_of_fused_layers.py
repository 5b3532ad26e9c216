"""FP8 in the families that transformers runs, other than by blocks."""

import pytest
from folder_tools import config_of, load, rewrite, save, source_of
from quantized_tools import compressed, fp8, quantized

from weightsmith import convert, verify


def case(name):
    return source_of(f"families/{name}")


@pytest.mark.parametrize(
    ("name", "published", "held", "scales"),
    [  # As many as vLLM 0.35.0 held after its own loader had read such a source.
        ("phi3", "qkv_proj", "model.layers.0.self_attn.qkv_proj", 3),
        ("phi3", "gate_up_proj", "model.layers.0.mlp.gate_up_proj", 1),
        ("glm4", "gate_up_proj", "model.layers.0.mlp.gate_up_proj", 2),
        ("falcon", "query_key_value", "transformer.h.0.self_attention.query_key_value", 3),
        ("nemotron-h", "in_proj", "model.layers.0.mixer.in_proj", 5),
        ("qwen3.5", "in_proj_(qkv|z)", "language_model.model.layers.0.linear_attn.in_proj_qkvz", 4),
    ],
)
def test_one_published_scale_is_held_once_for_each_projection(tmp_path, name, published, held, scales):
    source, _ = quantized(case(name), tmp_path / "source", fp8(static=True), f"{published}$")
    out, scale = convert(source, tmp_path / "out").out, f"{held}.weight_scale"
    assert load(out)[scale].shape == (scales,)
    assert verify(out, tokens=8).verdict == "pass"
    (file,) = out.glob("*.safetensors")
    rewrite(file, lambda tensors: tensors[scale][scales // 2].mul_(2))
    assert verify(out, tokens=8).findings[0].tensor == scale


def test_a_dequantised_folder_may_hold_whole_numbers(tmp_path):
    """vLLM keeps an encoder's `position_ids`."""
    source, _ = quantized(case("bert"), tmp_path / "source", compressed("channel"), r"\d\.output\.dense$")
    assert verify(convert(source, tmp_path / "out", dequantize=True).out, tokens=8).verdict == "pass"


def test_a_wrappers_head_is_listed_as_transformers_names_the_module(tmp_path):
    """It is saved as `language_model.lm_head`, and `named_modules` has it as `lm_head`."""
    source, _ = quantized(case("gemma3"), tmp_path / "source", compressed("channel"), r"mlp\.down_proj$")
    assert "language_model.lm_head" not in config_of(source)["quantization_config"]["ignore"]
    copy = save(tmp_path / "copy", load(source), config_of(source))
    assert verify(copy, source=source, tokens=8).verdict == "pass"
