"""What calibrated quantisers do to other architectures, imitated with torch on the bundled sources."""

import re

import pytest
import torch
from folder_tools import GOLDEN, config_of, load, rewrite, save

from weightsmith import verify

LINEAR = r"\.\d+\..*(_proj|c_attn|c_fc|w[123])\.weight$"


def int8_copy(source, folder, tensors, bits=4, noise=0.0, turned=False, **weights):
    """Rounded by row into compressed-tensors' int8. `noise`, in steps, stands for GPTQ's corrections."""
    stored, half = dict(tensors), 2 ** (bits - 1)
    modules = [name.removesuffix(".weight") for name in tensors if re.search(LINEAR, name)]
    for module in modules:
        weight = tensors[f"{module}.weight"].float()
        weight = weight.T if turned else weight
        scale = weight.abs().amax(1, keepdim=True) / (half - 0.5)
        codes = (weight / scale + noise * torch.randn_like(weight) * (weight != 0)).round().clamp(-half, half - 1)
        stored |= {f"{module}.weight": codes.to(torch.int8), f"{module}.weight_scale": scale}
    group = {"targets": modules, "weights": {"num_bits": bits, "type": "int", "strategy": "channel"} | weights}
    scheme = {"quant_method": "compressed-tensors", "format": "int-quantized", "config_groups": {"group_0": group}}
    return save(folder, stored, config_of(source) | {"quantization_config": scheme})


@pytest.fixture
def bare(tmp_path):
    """A bundled source with no side files, and its tensors."""

    def make(case):
        torch.manual_seed(0)
        tensors = load(GOLDEN / case / "source")
        return save(tmp_path / "source", tensors, config_of(GOLDEN / case / "source")), tensors

    return make


def smooth(tensors, feeder, readers, offset=0, rows=slice(None), spread=lambda factors: factors):
    """In each layer, divides what `feeder` gives by random factors, and multiplies the readers' columns."""
    for name in [name for name in tensors if name.endswith(f"{feeder}.weight")]:
        weight, layer = tensors[name].float(), re.match(r".*?\.\d+\.", name)[0]
        factors = torch.randn(len(weight[rows])).mul(0.3).exp()
        weight[rows] = (weight[rows] + offset) / (factors if weight.ndim == 1 else factors[:, None]) - offset
        tensors[name] = weight.to(tensors[name].dtype)
        if (bias := name.removesuffix("weight") + "bias") in tensors:
            tensors[bias] = (tensors[bias] / factors).to(tensors[bias].dtype)
        for reader in [other for other in tensors if other.startswith(layer) and re.search(readers, other)]:
            tensors[reader] = (tensors[reader] * spread(factors)).to(tensors[reader].dtype)


def test_values_smoothed_into_shared_heads_pass_and_need_their_bias(bare, tmp_path):
    source, tensors = bare("qwen2")
    config, original = config_of(source), dict(tensors)
    heads, shared = config["num_key_value_heads"], config["num_attention_heads"] // config["num_key_value_heads"]
    smooth(tensors, "input_layernorm", r"[qkv]_proj\.weight")
    smooth(
        tensors, "v_proj", r"o_proj\.weight", spread=lambda f: f.view(heads, -1).repeat_interleave(shared, 0).flatten()
    )
    assert verify(int8_copy(source, tmp_path / "whole", tensors), source=source).verdict == "pass"
    bias = "model.layers.1.self_attn.v_proj.bias"
    report = verify(int8_copy(source, tmp_path / "half", tensors | {bias: original[bias]}), source=source)
    assert (report.verdict, report.findings[0].tensor, report.findings[0].fault) == ("fail", bias, "smoothing")


def test_a_fused_up_smoothed_into_down_passes(bare, tmp_path):
    source, tensors = bare("gguf/phi3")
    smooth(tensors, "gate_up_proj", r"down_proj\.weight", rows=slice(config_of(source)["intermediate_size"], None))
    assert verify(int8_copy(source, tmp_path / "copy", tensors, noise=0.4), source=source).verdict == "pass"


def test_factors_that_pass_through_an_activation_fail(bare, tmp_path):
    """Each matrix follows the rule, and the factors are each other's inverse. Only running the model shows it."""
    source, tensors = bare("llama")
    smooth(tensors, "gate_proj", r"down_proj\.weight")
    report = verify(int8_copy(source, tmp_path / "copy", tensors), source=source)
    assert (report.verdict, report.findings[0].fault, report.findings[0].layer) == ("fail", "smoothing", 0)


@pytest.mark.parametrize(("offset", "verdict"), [(1, "pass"), (0, "fail")])
def test_a_norm_that_adds_one_must_be_smoothed_with_it(bare, tmp_path, offset, verdict):
    source, tensors = bare("gguf/gemma2")
    smooth(tensors, "pre_feedforward_layernorm", r"(gate|up)_proj\.weight", offset)
    assert verify(int8_copy(source, tmp_path / "copy", tensors, bits=8), source=source).verdict == verdict


def test_norms_that_were_rounded_with_their_one_pass(bare, tmp_path):
    source, tensors = bare("gguf/gemma2")
    norms = {name: tensor + 1 - 1 for name, tensor in tensors.items() if name.endswith("norm.weight")}
    assert not any(norm.equal(tensors[name]) for name, norm in norms.items())
    assert verify(int8_copy(source, tmp_path / "copy", tensors | norms), source=source).verdict == "pass"


@pytest.mark.parametrize(
    ("readers", "verdict"), [(r"(gate|gate_proj|up_proj)\.weight", "pass"), (r"(gate|up)_proj", "fail")]
)
def test_a_router_must_take_the_smoothing_too(bare, tmp_path, readers, verdict):
    source, tensors = bare("gguf/qwen3-moe")
    smooth(tensors, "post_attention_layernorm", readers)
    report = verify(int8_copy(source, tmp_path / "copy", tensors), source=source)
    assert (report.verdict, [each.fault for each in report.findings]) == (verdict, ["smoothing"] * (verdict == "fail"))


def test_layers_that_store_their_weights_transposed_pass(bare, tmp_path):
    source, tensors = bare("families/gpt2")
    assert verify(int8_copy(source, tmp_path / "copy", tensors, turned=True), source=source).verdict == "pass"


@pytest.mark.parametrize(("columns", "verdict"), [(slice(None, None, 5), "pass"), (slice(0, 20), "fail")])
def test_scattered_columns_of_zeros_are_idle_inputs(bare, tmp_path, columns, verdict):
    source, tensors = bare("llama")
    tensors["model.layers.1.mlp.down_proj.weight"][:, columns] = 0
    report = verify(int8_copy(source, tmp_path / "copy", tensors, noise=0.4, actorder="weight"), source=source)
    assert report.verdict == verdict
    assert any("whole columns" in warning for warning in report.warnings) == (verdict == "pass")


@pytest.mark.parametrize(("outlier", "verdict"), [(20, "pass"), (1, "fail")])
def test_only_a_row_with_an_outlier_may_drown_in_noise(bare, tmp_path, outlier, verdict):
    _, tensors = bare("llama")
    name = "model.layers.1.mlp.down_proj.weight"
    tensors[name][3, 0] = outlier * tensors[name][3].abs().max()
    source = save(tmp_path / "source", tensors, config_of(tmp_path / "source"))
    tensors[name][3] = torch.empty_like(tensors[name][3]).uniform_(-1, 1) * tensors[name][3, 0]
    copy = int8_copy(source, tmp_path / "copy", tensors, noise=0.4, actorder="weight")
    assert verify(copy, source=source).verdict == verdict


def test_one_matrix_of_another_fine_tune_fails_a_rounded_copy(bare, tmp_path):
    source, tensors = bare("llama")
    name = "model.layers.1.self_attn.o_proj.weight"
    tensors[name] = tensors[name] + 0.05 * tensors[name].float().std() * torch.randn(tensors[name].shape)
    report = verify(int8_copy(source, tmp_path / "copy", tensors), source=source)
    assert (report.verdict, report.findings[0].tensor, report.findings[0].fault) == ("fail", name, "small_change")


def test_a_copy_of_a_quantised_source_is_judged_by_its_values(bare, tmp_path):
    source, tensors = bare("llama")
    wide = int8_copy(source, tmp_path / "wide", tensors, bits=8)
    held = load(wide)
    values = {name: held[name] * held.get(f"{name}_scale", 1) for name in tensors}
    report = verify(int8_copy(source, tmp_path / "narrow", values), source=wide)
    assert (report.verdict, report.quantization.rule) == ("pass", "rounding")


def test_one_value_of_a_smoothed_norm_doubled_fails(bare, tmp_path):
    source, tensors = bare("llama")
    smooth(tensors, "input_layernorm", r"[qkv]_proj\.weight")
    tensors["model.layers.1.input_layernorm.weight"][5] *= 2
    copy = int8_copy(source, tmp_path / "copy", tensors, noise=0.3, actorder="weight")
    assert verify(copy, source=source).verdict == "fail"


def test_codes_off_by_one_fail_at_8_bits(bare, tmp_path):
    source, tensors = bare("llama")
    copy, name = int8_copy(source, tmp_path / "copy", tensors, bits=8), "model.layers.1.mlp.up_proj.weight"
    rewrite(copy / "model.safetensors", lambda held: held[name].clamp_(max=126).add_(1))
    report = verify(copy, source=source)
    assert (report.verdict, report.findings[0].tensor, report.findings[0].fault) == ("fail", name, "zero_points")
