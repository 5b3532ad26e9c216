"""Quantised folders in the forms that their makers publish, and faults that a rule for matrices alone would miss."""

import json
import re
import shutil

import pytest
import torch
from folder_tools import GOLDEN, config_of, load, rewrite, save

from weightsmith import record_golden, verify

CASES = GOLDEN / "quantized"
SOURCE = CASES / "source"


def changed(copy, folder, edit=lambda tensors: None, **config):
    shutil.copytree(CASES / copy, folder)
    rewrite(folder / "model.safetensors", edit)
    values = {key: value for key, value in (config_of(folder) | config).items() if value is not None}
    (folder / "config.json").write_text(json.dumps(values))
    return folder


def int8(folder, tensors, config, modules=r"_proj$", coarser=1):
    """Rounded with one scale for each matrix."""
    stored = dict(tensors)
    for name in [name for name in tensors if re.search(modules, name.removesuffix(".weight"))]:
        scale = tensors[name].float().abs().max().view(1) / 127 * coarser
        stored |= {name: (tensors[name] / scale).round().to(torch.int8), f"{name}_scale": scale}
    group = {"targets": [f"re:.*({modules})"], "weights": {"num_bits": 8, "type": "int", "strategy": "tensor"}}
    scheme = {"quant_method": "compressed-tensors", "format": "int-quantized", "config_groups": {"group_0": group}}
    return save(folder, stored, config | {"quantization_config": scheme})


@pytest.mark.parametrize(("factor", "fault"), [(-1, "unknown"), (torch.nan, "nan"), (torch.inf, "nan")])
def test_a_value_of_a_smoothed_norm_that_no_factor_explains_is_named(tmp_path, factor, fault):
    """The value is the one that smoothing changed least, so its readers' columns do not give it away."""
    copy, name = "ct-w4a16-awq-asym", "model.layers.1.input_layernorm.weight"
    place = (load(CASES / copy)[name] / load(SOURCE)[name]).log().abs().argmin()
    report = verify(changed(copy, tmp_path / "copy", lambda t: t[name][place].mul_(factor)), source=SOURCE)
    assert (report.verdict, report.findings[0].tensor, report.findings[0].fault) == ("fail", name, fault)


@pytest.mark.parametrize("coarser", [30, 1000])
def test_the_nearest_codes_on_far_too_coarse_a_grid_fail(tmp_path, coarser):
    copy = int8(tmp_path / "copy", load(SOURCE), config_of(SOURCE), r"1\.mlp\.up_proj$", coarser)
    report = verify(copy, source=SOURCE)
    assert report.verdict == "fail" and report.findings[0].tensor.startswith("model.layers.1.mlp.up_proj")


def test_a_float16_copy_that_states_its_scheme_in_a_file_alone_passes(tmp_path):
    copy = changed("gptq-autoround", tmp_path / "copy", quantization_config=None, dtype="float16")
    scheme = {"bits": 4, "group_size": config_of(CASES / "gptq-autoround")["quantization_config"]["group_size"]}
    (copy / "quantize_config.json").write_text(json.dumps(scheme))
    assert verify(copy, source=SOURCE).verdict == "pass"
    record_golden(copy, golden := tmp_path / "golden.safetensors")
    assert verify(copy, golden=golden).verdict == "pass"
    rewrite(copy / "model.safetensors", lambda tensors: tensors["model.layers.1.mlp.up_proj.scales"].mul_(2))
    report = verify(copy, golden=golden)
    assert report.verdict == "fail" and report.findings[0].tensor.startswith("model.layers.1.mlp.up_proj")


@pytest.mark.parametrize(("factor", "verdict"), [(1, "pass"), (1.5, "fail")])
def test_a_tied_head_may_be_untied_and_quantised(tmp_path, factor, verdict):
    tensors = {name: tensor for name, tensor in load(SOURCE).items() if name != "lm_head.weight"}
    source = save(tmp_path / "source", tensors, config_of(SOURCE) | {"tie_word_embeddings": True})
    tensors["lm_head.weight"] = factor * tensors["model.embed_tokens.weight"]
    report = verify(int8(tmp_path / "copy", tensors, config_of(SOURCE), "lm_head$"), source=source)
    assert (report.verdict, [each.tensor for each in report.findings]) == (
        verdict,
        ["lm_head.weight_scale"] * (factor > 1),
    )


def test_early_modelopt_lists_no_modules_and_has_one_scale_for_the_cache(tmp_path):
    scales = {f"model.layers.{layer}.self_attn.kv_scale": torch.tensor(0.1) for layer in (0, 1)}
    copy = changed("modelopt-fp8", tmp_path / "copy", lambda tensors: tensors.update(scales), quantization_config=None)
    settings = {"quantization": {"quant_algo": "FP8", "kv_cache_quant_algo": "FP8"}}
    (copy / "hf_quant_config.json").write_text(json.dumps(settings))
    assert verify(copy, source=SOURCE).verdict == "pass"


def test_a_dynamic_rule_with_no_settings_changes_nothing(tmp_path):
    scheme = config_of(CASES / "gptq-autoround")["quantization_config"] | {"dynamic": {"+:.*up_proj": None}}
    copy = changed("gptq-autoround", tmp_path / "copy", quantization_config=scheme)
    assert verify(copy, source=SOURCE).verdict == "pass"


@pytest.mark.parametrize("family", ["llama4-text", "qwen3-vl-moe"])
def test_a_stack_of_experts_may_be_split_into_modules(tmp_path, family):
    """Both publish [experts, inputs, outputs], with gate before up."""
    source = GOLDEN / "families" / family / "source"
    tensors = load(source)
    for name in [name for name in tensors if name.endswith(("experts.gate_up_proj", "experts.down_proj"))]:
        at, members = name.rpartition(".")[0], ("down",) if name.endswith("down_proj") else ("gate", "up")
        for expert, matrix in enumerate(tensors.pop(name)):
            parts = zip(members, matrix.T.chunk(len(members)), strict=True)
            tensors |= {f"{at}.{expert}.{member}_proj.weight": part for member, part in parts}
    copy = int8(tmp_path / "copy", tensors, config_of(source), r"experts\.\d+\.\w+_proj$")
    assert verify(copy, source=source).verdict == "pass"
    rewrite(copy / "model.safetensors", lambda tensors: tensors[f"{at}.3.up_proj.weight_scale"].mul_(1.1))
    report = verify(copy, source=source)
    assert (report.verdict, report.findings[0].tensor) == ("fail", f"{at}.3.up_proj.weight_scale")


@pytest.mark.parametrize(("place", "change"), [((1, 3), 1.0), (1, 0.05)], ids=["one value", "one row"])
def test_a_plain_router_that_was_smoothed_has_no_room_for_noise(tmp_path, place, change):
    """`change` is in units of the router's own deviation."""
    original, at = GOLDEN / "gguf/qwen3-moe/source", "model.layers.1."
    source = save(tmp_path / "source", tensors := load(original), config_of(original))
    factors = torch.linspace(0.5, 2, config_of(source)["hidden_size"])
    for name in [name for name in tensors if name.startswith(at)]:
        if name.endswith("post_attention_layernorm.weight"):
            tensors[name] = tensors[name] / factors
        elif name.endswith(("gate.weight", "gate_proj.weight", "up_proj.weight")):
            tensors[name] = tensors[name] * factors
    router = tensors[f"{at}mlp.gate.weight"]
    router[place] += change * router.std()
    report = verify(int8(tmp_path / "copy", tensors, config_of(source)), source=source)
    assert (report.verdict, [each.tensor for each in report.findings]) == ("fail", [f"{at}mlp.gate.weight"])


def test_a_calibrated_copy_may_not_fill_a_row_that_is_zeros_in_the_source(tmp_path):
    tensors, name = load(SOURCE), "model.layers.1.mlp.up_proj"
    tensors[f"{name}.weight"][3] = 0
    report = verify(CASES / "ct-w4a16-gptq", source=save(tmp_path / "source", tensors, config_of(SOURCE)))
    assert report.verdict == "fail" and report.findings[0].tensor.startswith(name)
