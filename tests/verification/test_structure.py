"""A folder that an engine would refuse, or load wrongly, fails even where the maths would not notice."""

import json

import pytest
import torch
from folder_tools import config_of, source_of

from weightsmith import verify
from weightsmith.conversion.api import convert
from weightsmith.support.errors import InputError

NORM, DOWN = "model.layers.0.input_layernorm.weight", "model.layers.1.mlp.down_proj.weight"
QKV, BUFFER = "model.layers.0.self_attn.qkv_proj.weight", "model.layers.1.self_attn.attn._k_scale"
HEAD, EXPERTS = "lm_head.weight", "model.layers.2.moe.experts.routed_experts."
BIAS, GLOBAL = f"{EXPERTS}e_score_correction_bias", f"{EXPERTS}w13_weight_global_scale"


@pytest.mark.parametrize("golden", ["recorded", "logits"])
@pytest.mark.parametrize(
    ("case", "ranks", "edit", "tensor", "fault"),
    [
        ("llama", 1, lambda t: t.pop(DOWN), DOWN, "missing"),
        (
            "llama",
            1,
            lambda t: t.update({"model.embed_tokens.weight": t[HEAD].clone()}),
            "model.embed_tokens.weight",
            "extra",
        ),
        ("llama", 1, lambda t: t.update({"down": t.pop(DOWN)}), "down", "misnamed"),
        ("llama", 1, lambda t: t.update({DOWN: t[DOWN][:-1].clone()}), DOWN, "shape"),
        ("llama", 1, lambda t: t.update({NORM: t[NORM].int()}), NORM, "dtype"),
        ("llama", 1, lambda t: t.update({HEAD: t[HEAD][:300].clone()}), HEAD, "padding"),
        ("llama", 2, lambda t: t[HEAD][-1].fill_(1), HEAD, "padding"),
        ("llama", 1, lambda t: t.pop(BUFFER), BUFFER, "missing"),
        ("llama", 1, lambda t: t.update({BUFFER: torch.ones(1)}), BUFFER, "shape"),
        ("llama", 1, lambda t: t[BUFFER].zero_(), BUFFER, "buffer"),
        ("llama", 2, lambda t: t[NORM][3].add_(1), NORM, "replicas_differ"),
        ("llama", 4, lambda t: t[QKV][-1].zero_(), QKV, "replicas_differ"),
        ("step3p5", 1, lambda t: t.update({BIAS: t[BIAS].bfloat16()}), BIAS, "narrowed"),
        ("step3p5-nvfp4", 1, lambda t: t[GLOBAL][:, 1].mul_(2), GLOBAL, "unequal_scales"),
    ],
)
def test_broken_rules_fail_with_the_tensor_named(workshop, golden, case, ranks, edit, tensor, fault):
    report = workshop.verify(case, edit, golden=golden, tp=ranks, rank=ranks - 1)
    assert (report.verdict, report.findings[0].tensor, report.findings[0].fault) == ("fail", tensor, fault)


def test_one_rank_of_two_is_not_a_model(workshop):
    folder = workshop.copy("qwen2", tp=2)
    next(folder.glob("model-rank-1-*")).unlink()
    report = verify(folder, golden=workshop.golden("qwen2"), layout="vllm")
    assert (report.verdict, report.findings[0].fault, report.relative_error) == ("fail", "shape", None)


def test_a_stale_quantization_config_is_the_only_finding(workshop):
    config = {"quantization_config": {"quant_method": "fp8", "weight_block_size": [128, 128]}}
    assert [f.fault for f in workshop.verify("llama", config=config, golden="logits").findings] == ["stale_config"]


def test_dequantising_and_keeping_a_quantization_config_fails(tmp_path, workshop):
    convert(source := source_of("step3p5-nvfp4"), tmp_path / "out", dequantize=True)
    assert verify(tmp_path / "out", tokens=4).verdict == "pass"
    for scheme in (config_of(source)["quantization_config"], {"quant_method": "fp8", "weight_block_size": [128, 128]}):
        (tmp_path / "out/config.json").write_text(json.dumps(config_of(source) | {"quantization_config": scheme}))
        assert [finding.fault for finding in verify(tmp_path / "out", tokens=4).findings] == ["stale_config"]
    lost = workshop.verify("step3p5-nvfp4", config={"quantization_config": None})
    assert lost.suspects == [{"tensor": "config.json", "fault": "config", "confirmed": True}]


def test_unfilled_input_scales_may_hold_anything(workshop):
    report = workshop.verify("step3p5-nvfp4", lambda t: t[f"{EXPERTS}w2_input_global_scale"].fill_(torch.nan))
    assert report.verdict == "pass"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "--layout vllm"),
        ({"layout": "onnx"}, "cannot judge.*--plugin"),
        ({"layout": "gguf"}, "is no GGUF file"),
        ({"layout": "vllm", "golden": None}, "--golden FILE or --source"),
        ({"layout": "vllm", "prompt": "hello"}, "own input"),
        ({"layout": "vllm", "device": "tpu"}, "unknown device"),
    ],
)
def test_what_cannot_be_judged_says_how_to_proceed(workshop, options, message):
    with pytest.raises(InputError, match=message):
        verify(workshop.copy("llama"), **{"golden": workshop.golden("llama")} | options)


def test_cuda_without_a_gpu(workshop, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(InputError, match="no usable GPU"):
        verify(workshop.converted("llama", "vllm", 1), device="cuda")
