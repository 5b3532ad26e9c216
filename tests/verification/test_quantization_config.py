"""A quantization_config is held to the tensors as its loader reads it, with no source to compare it with."""

import json
import shutil

import pytest
import torch
from folder_tools import config_of, rewrite, source_of, variant
from quantized_tools import CACHE, compressed, fp8, quantized
from releases import as_of_5_27
from transformers.quantizers.quantizers_utils import should_convert_module

from weightsmith import InputError, convert, verify
from weightsmith.checkpoint.config import Config
from weightsmith.checkpoint.opening import open_checkpoint
from weightsmith.checkpoint.quantization import in_effect
from weightsmith.reference.loader import Loader
from weightsmith.reference.registry import Registry

BLOCK, KEY = fp8(block=(8, 8)), "quantization_config"
LAYERS = [f"model.layers.{i}" for i in range(config_of(source_of("llama"))["num_hidden_layers"])]
DOWN = [f"{layer}.mlp.down_proj" for layer in LAYERS]
ATTENTION = [f"{layer}.self_attn.{part}_proj" for layer in LAYERS for part in "qkvo"]
FUSED = [f"{layer}.self_attn.{part}_proj" for layer in LAYERS for part in ("qkv", "o")]
TARGETS, INPUTS = "config_groups.group_0.targets", "config_groups.group_0.input_activations"


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    """Llamas of which only the MLP's gate and up are quantised."""
    root, made = tmp_path_factory.mktemp("quantised"), {}
    for name, settings in {
        "block": BLOCK,
        "dynamic": compressed("tensor"),
        "static": compressed("tensor", True),
    }.items():
        made[name, "hf"], _ = quantized(source_of("llama"), root / name, settings, "(gate|up)_proj")
        made[name, "vllm"] = convert(root / name, root / f"{name}-vllm").out
    return made


def read_with(folder, layout, settings, tmp_path):
    """The keys at fault, and the warnings."""
    (tmp_path / "config.json").write_text(json.dumps(config_of(folder) | {KEY: settings}))
    checkpoint = open_checkpoint(folder, config=tmp_path / "config.json")
    subject = Loader(Registry(), torch.device("cpu")).load(checkpoint, layout, None)
    assert {problem.tensor for problem in subject.problems} <= {"config.json"}
    return {problem.key.removeprefix(KEY + ".") for problem in subject.problems}, subject.binding.warnings


@pytest.mark.parametrize(
    "listed",
    [
        ["lm_head", *ATTENTION, *DOWN],
        ["lm_head", *FUSED, *DOWN],
        [*ATTENTION, *DOWN],
        ["lm_head", *ATTENTION, *DOWN[1:]],
        ["lm_head", *ATTENTION, *DOWN, "model.layers.0.mlp"],
        ["head", "model.layers.*.self_attn", "down_proj"],
        ["lm_head", "self_attn", "down_proj"],
        pytest.param(["lm_head", r".*\.(self_attn|down_proj|gate)"], marks=as_of_5_27),
        pytest.param(["lm_head", *(f"{layer}.self_attn." for layer in LAYERS), *DOWN, "model.lay"], marks=as_of_5_27),
    ],
)
def test_a_published_list_means_what_it_means_to_transformers(folders, tmp_path, listed):
    fused = [f"{layer}.mlp.{part}_proj" for layer in LAYERS for part in ("gate", "up")]
    sound = fused == [name for name in ("lm_head", *ATTENTION, *DOWN, *fused) if should_convert_module(name, listed)]
    keys, _ = read_with(folders["block", "hf"], "hf", BLOCK | {"modules_to_not_convert": listed}, tmp_path)
    assert keys == (set() if sound else {"modules_to_not_convert"})


def targeting(*targets, **more):
    return compressed("tensor", targets=targets, **more)


PLAIN = ["re:.*self_attn", "re:.*down_proj"]


@pytest.mark.parametrize(
    ("name", "settings", "in_hf", "in_vllm"),
    [
        ("block", BLOCK | {"ignored_layers": ["lm_head", *ATTENTION, *DOWN]}, None, None),
        ("block", BLOCK | {"ignored_layers": [*FUSED, *DOWN]}, "ignored_layers", None),
        ("block", BLOCK | {"ignored_layers": ["lm_head", ".*self_attn", *DOWN]}, None, "ignored_layers"),
        ("block", BLOCK | {"ignored_layers": ["lm_head", *ATTENTION[1:], *DOWN]}, "ignored_layers", "ignored_layers"),
        ("block", BLOCK | {"ignored_layers": ["(", *FUSED, *DOWN]}, "ignored_layers", None),
        ("block", BLOCK, "modules_to_not_convert", "modules_to_not_convert"),
        ("dynamic", targeting("Linear", ignore=["lm_head", *PLAIN]), None, None),
        ("dynamic", targeting("Linear", ignore=PLAIN), "ignore", None),
        ("dynamic", targeting("Linear", ignore=["lm_head", "re:self_attn", PLAIN[1]]), "ignore", "ignore"),
        ("dynamic", targeting("Linear", ignore=["lm_head", *PLAIN, "re:.*gate_proj"]), "ignore", "ignore"),
        ("dynamic", targeting("Linear", ignore=["re:("]), "ignore", "ignore"),
        ("dynamic", targeting("re:.*(gate|up)_proj"), None, None),
        ("dynamic", targeting("re:.*gate_up_proj"), TARGETS, None),
        ("dynamic", targeting("re:.*mlp"), TARGETS, TARGETS),
        ("dynamic", targeting("re:.*(gate|up)_proj", static=True), INPUTS, INPUTS),
        ("static", targeting("re:.*(gate|up)_proj", static=True), None, None),
        ("static", targeting("re:.*(gate|up)_proj"), INPUTS, INPUTS),
    ],
)
def test_each_loader_reads_the_config_by_its_own_rules(folders, tmp_path, name, settings, in_hf, in_vllm):
    assert read_with(folders[name, "vllm"], "vllm", settings, tmp_path)[0] == {in_vllm} - {None}
    keys, warnings = read_with(folders[name, "hf"], "hf", settings, tmp_path)
    assert keys == {in_hf} - {None}
    assert any("vLLM" in warning for warning in warnings) == bool(in_vllm and not in_hf)


@pytest.mark.parametrize("static", [False, True])
@pytest.mark.parametrize("stored", ["dynamic", "static"])
def test_the_fp8_methods_activation_scheme_is_held_to_the_input_scales(folders, tmp_path, stored, static):
    keys, _ = read_with(folders[stored, "hf"], "hf", fp8(static=static, ignored_layers=[*FUSED, *DOWN]), tmp_path)
    assert keys == (set() if static == (stored == "static") else {"activation_scheme"})


def test_a_list_that_the_source_has_wrong_fails_until_it_is_mended(folders, tmp_path):
    source = shutil.copytree(folders["block", "hf"], tmp_path / "source")
    (source / "config.json").write_text(json.dumps(config_of(source) | {KEY: BLOCK}))
    report = verify(convert(source, tmp_path / "out").out, tokens=8)
    assert report.verdict == "fail"
    assert [(f.tensor, f.key) for f in report.findings] == [("config.json", f"{KEY}.modules_to_not_convert")]
    assert verify(folders["block", "hf"], source=source, tokens=8).verdict == "pass"


def test_waiving_another_key_does_not_hide_a_wrong_list(folders, tmp_path):
    copy = shutil.copytree(folders["block", "hf"], tmp_path / "copy")
    (copy / "config.json").write_text(json.dumps(config_of(copy) | {KEY: BLOCK, "max_position_embeddings": 77}))
    report = verify(copy, source=folders["block", "hf"], tokens=8, allow=["max_position_embeddings"])
    assert [finding.key for finding in report.findings] == [f"{KEY}.modules_to_not_convert"]


@pytest.mark.parametrize("settings", [{"quant_method": "bitsandbytes", "load_in_4bit": True}, compressed("group")])
def test_a_stale_config_of_any_scheme_fails(workshop, settings):
    report = workshop.verify("llama", layout="hf", config={KEY: settings})
    assert [(f.tensor, f.fault, f.key) for f in report.findings] == [("config.json", "stale_config", KEY)]


def test_a_scheme_in_a_side_file_is_stale_or_cannot_be_moved(workshop, folders, tmp_path):
    stated = json.dumps({"producer": {"name": "modelopt"}, "quantization": {"quant_algo": "FP8"}})
    plain, coded = variant("llama", tmp_path / "plain"), shutil.copytree(folders["static", "hf"], tmp_path / "coded")
    shutil.copy(plain / "config.json", coded)
    for folder in (plain, coded):
        (folder / "hf_quant_config.json").write_text(stated)
    findings = verify(plain, golden=workshop.golden("llama")).findings
    assert any(f.key == KEY and "hf_quant_config.json states a ModelOpt" in f.explanation for f in findings)
    with pytest.raises(InputError, match=r"hf_quant_config\.json states modelopt weights.*not supported"):
        convert(coded, tmp_path / "out")


def test_announced_cache_scales_must_be_there(tmp_path):
    source, _ = quantized(source_of("llama"), tmp_path / "source", compressed("channel", kv_cache_scheme=CACHE))
    copy, name = shutil.copytree(source, tmp_path / "copy"), "model.layers.1.self_attn.k_scale"
    rewrite(copy / "model.safetensors", lambda tensors: tensors.pop(name))
    assert [(f.tensor, f.fault) for f in verify(copy, source=source, tokens=8).findings] == [(name, "missing")]


def effect(settings):
    return in_effect(Config.of({KEY: settings}, source_of("llama")))


def test_only_what_takes_effect_tells_two_configs_apart():
    settings = compressed("channel")
    group = settings["config_groups"]["group_0"]
    weights = {key: value for key, value in group["weights"].items() if key != "symmetric"} | {"observer": "mse"}
    resaved = {"config_groups": {"other": group | {"weights": weights, "format": settings["format"]}}, "ignore": []}
    assert effect(settings | resaved | {"version": "9", "kv_cache_scheme": None}) == effect(settings)
    assert effect(fp8(fmt="e4m3", ignored_layers=["a"])) == effect({"quant_method": "fp8"})
    changed = effect(compressed("channel", static=True)).items() - effect(settings).items()
    assert dict(changed) == {f"{INPUTS}.dynamic": False, f"{INPUTS}.strategy": "tensor"}
    assert effect({"quant_method": "awq", "version": "gemm"}) == {"quant_method": "awq", "version": "gemm"}
    assert effect(None) == {}
