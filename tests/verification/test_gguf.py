"""A GGUF's keys and tensors. Our files stand in for the official converter's, which other tests hold them equal to."""

import json
import shutil
from functools import cache

import gguf
import numpy as np
import pytest
import torch
from gguf import GGMLQuantizationType as Type
from gguf import GGUFValueType as Kind
from gguf_tools import CASES, File
from safetensors.torch import load_file, save_file

from weightsmith import InputError, convert, record_golden, verify


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gguf")

    @cache
    def path(case):
        convert(CASES / case / "source", folder / f"{case}.gguf")
        return folder / f"{case}.gguf"

    return lambda case: File.read(path(case))


@pytest.fixture
def judge(tmp_path):
    def run(file, case, **options):
        options = options or {"source": CASES / case / "source", "tokens": 32}
        return verify(file.write(tmp_path / "edited.gguf"), **options)

    return run


def first(report):
    assert report.verdict == "fail"
    return report.findings[0]


def test_the_official_file_passes_against_its_source_and_against_logits_alone():
    file = CASES / "llama/bf16.gguf"
    report = verify(file, source=CASES / "llama/source")
    assert (report.verdict, report.layout, report.bit_identical) == ("pass", "gguf", True)
    assert verify(file, golden=CASES / "llama/expected.safetensors").verdict == "pass"


@pytest.mark.parametrize(
    ("case", "name"),
    [
        ("llama", "rope.freq_base"),
        ("gemma3", "rope.freq_base_swa"),
        ("step3p5", "rope.freq_base_swa"),
        ("gemma3", "rope.scaling.factor"),
        ("qwen3-yarn", "rope.scaling.type"),
        ("qwen3-yarn", "rope.scaling.factor"),
        ("qwen3-yarn", "rope.scaling.original_context_length"),
        ("deepseek-v3", "rope.scaling.type"),
        ("deepseek-v3", "rope.scaling.yarn_log_multiplier"),
        ("ministral3", "rope.scaling.yarn_log_multiplier"),
        ("ministral3", "attention.temperature_scale"),
        ("phi3", "rope.scaling.attn_factor"),
        ("phi3", "rope.scaling.original_context_length"),
        ("gemma2", "attention.sliding_window"),
        ("gemma3", "attention.sliding_window"),
        ("gemma2", "attn_logit_softcapping"),
        ("gemma2", "final_logit_softcapping"),
        ("deepseek-v3", "expert_weights_scale"),
        ("deepseek-v3", "expert_weights_norm"),
        ("deepseek-v3", "expert_gating_func"),
        ("deepseek-v3", "expert_group_count"),
        ("step3p5", "expert_weights_scale"),
        ("step3p5", "swiglu_clamp_exp"),
        ("step3p5", "swiglu_clamp_shexp"),
        ("granite", "residual_scale"),
        ("glm4-moe", "rope.dimension_count"),
        # llama.cpp refuses a file without these, even where a default would fit.
        ("llama", "feed_forward_length"),
        ("mixtral", "feed_forward_length"),
        ("llama", "attention.key_length"),
        ("deepseek-v3", "expert_feed_forward_length"),
        ("deepseek-v3", "expert_group_used_count"),
        ("step3p5", "attention.head_count_kv"),
    ],
)
def test_a_key_that_defaults_in_silence_is_named(made, judge, case, name):
    file = made(case)
    del file.keys[file.whole(name)]
    finding = first(judge(file, case))
    assert (finding.tensor, finding.key, finding.fault) == (file.whole(name), file.whole(name), "config")
    assert "is absent" in finding.explanation


@pytest.mark.parametrize(
    ("case", "name", "value", "kinds"),
    [
        ("llama", "attention.layer_norm_rms_epsilon", 1e-6, ()),
        ("llama", "attention.head_count_kv", 3, ()),
        ("llama", "context_length", 512, ()),
        ("llama", "rope.scaling.factor", 2.0, (Kind.FLOAT32,)),
        ("llama", "attention.causal", False, (Kind.BOOL,)),
        ("llama", "block_count", 2, (Kind.INT32,)),
        ("llama", "block_count", 1, ()),
        ("llama", "rope.freq_base", "high", (Kind.STRING,)),
        ("gemma3", "attention.sliding_window_pattern", 3, (Kind.UINT32,)),
        ("mixtral", "expert_used_count", 1, ()),
        ("qwen3-vl", "rope.dimension_sections", [4, 6, 6, 0], ()),
        ("plamo2", "rope.freq_base", 5e5, ()),
        ("llama", "rope.freq_base", 0.0, ()),
        ("phi3", "rope.scaling.attn_factor", 0.0, ()),
        ("ministral3", "rope.scaling.yarn_beta_fast", 0.0, ()),
        ("ministral3", "rope.scaling.attn_factor", 1.5, (Kind.FLOAT32,)),
        ("gemma3", "rope.scaling.type", "none", ()),
        ("gemma3", "rope.dimension_count_swa", 8, (Kind.UINT32,)),
        ("gemma2", "attention.key_length_swa", 8, (Kind.UINT32,)),
        ("qwen3-moe", "attention.head_count_kv", 3, ()),
        ("deepseek-v3", "attention.temperature_scale", 0.1, (Kind.FLOAT32,)),
        ("glm4-moe", "rope.dimension_sections", [4, 2, 2, 0], (Kind.ARRAY, Kind.INT32)),
    ],
)
def test_a_wrong_key_is_named(made, judge, case, name, value, kinds):
    file = made(case)
    file.set(name, value, *kinds)
    assert first(judge(file, case)).key == file.whole(name)


@pytest.mark.parametrize(
    ("case", "name"),
    [
        ("llama", "rope_freqs.weight"),
        ("step3p5", "rope_freqs.weight"),
        ("phi3", "rope_factors_long.weight"),
        ("qwen2", "output.weight"),
        ("qwen2", "blk.1.attn_k.bias"),
    ],
)
def test_a_tensor_that_llama_cpp_does_without_is_named(made, judge, case, name):
    file = made(case)
    del file.tensors[name]
    assert first(judge(file, case)).tensor == name


def test_keys_that_abort_llama_cpp_fail_though_they_describe_the_source(made, judge):
    file = made("glm4-moe")
    for name in ("expert_group_count", "expert_group_used_count"):
        file.set(name, 2, Kind.UINT32)
    assert first(judge(file, "glm4-moe")).key == "glm4moe.expert_group_used_count"


def test_a_list_of_layers_does_not_excuse_a_wrong_interval(made, judge):
    file = made("qwen3.5")
    file.set("attention.recurrent_layers", [True, True, False], Kind.ARRAY, Kind.BOOL)
    file.set("full_attention_interval", 4)
    assert first(judge(file, "qwen3.5")).key == "qwen35.full_attention_interval"


@pytest.mark.parametrize(("case", "verdict"), [("deepseek-v3", "pass"), ("qwen3-moe", "fail")])
def test_joined_experts_pass_only_where_llama_cpp_loads_them(made, judge, case, verdict):
    file, names = made(case), [f"blk.1.ffn_{part}_exps.weight" for part in ("gate", "up")]
    file.put("blk.1.ffn_gate_up_exps.weight", np.concatenate([file.values(name) for name in names], 1), Type.BF16)
    file.tensors = {name: tensor for name, tensor in file.tensors.items() if name not in names}
    assert judge(file, case).verdict == verdict


@pytest.mark.parametrize(("case", "verdict"), [("gemma3", "pass"), ("gemma2", "fail")])
def test_a_copy_of_a_tied_head_passes_only_where_llama_cpp_loads_it(made, judge, case, verdict):
    file = made(case)
    file.tensors["output.weight"] = file.tensors["token_embd.weight"]
    assert judge(file, case).verdict == verdict


@pytest.mark.usefixtures("verdict_only")
def test_a_key_is_run_as_the_file_has_it_where_there_are_only_logits(made, judge):
    file = made("gemma2")
    del file.keys["gemma2.attn_logit_softcapping"]
    assert judge(file, "gemma2", golden=CASES / "gemma2/expected.safetensors").verdict == "fail"


def test_a_key_that_equals_the_default_may_be_absent_and_a_changed_one_may_be_waived(made, judge):
    file = made("gemma3")
    del file.keys["gemma3.rope.scaling.type"]
    file.set("context_length", 512)
    report = judge(file, "gemma3", source=CASES / "gemma3/source", allow=["gemma3.context_length"])
    assert (report.verdict, [each.key for each in report.waived]) == ("pass", ["gemma3.context_length"])


@pytest.mark.parametrize(
    ("case", "change", "key"),
    [
        ("mixtral", {"sliding_window": 512}, "llama.context_length"),
        ("qwen3-moe", {"norm_topk_prob": False}, "norm_topk_prob"),
        ("gemma2", {"query_pre_attn_scalar": 33}, "query_pre_attn_scalar"),
        ("granite", {"hidden_act": "gelu"}, "hidden_act"),
    ],
)
def test_a_source_that_no_key_can_describe_fails(made, judge, tmp_path, case, change, key):
    source = shutil.copytree(CASES / case / "source", tmp_path / "source")
    (source / "config.json").write_text(json.dumps(json.loads((source / "config.json").read_text()) | change))
    assert first(judge(made(case), case, source=source, tokens=32)).key == key


@pytest.mark.parametrize("case", ["gemma3", "step3p5", "qwen3-next"])
def test_a_norm_without_its_one_is_named(made, judge, case):
    file, name = made(case), "blk.1.attn_norm.weight"
    file.put(name, file.values(name) - 1)
    finding = first(judge(file, case))
    assert (finding.tensor, finding.fault, finding.confirmed) == (name, "offset", True)


def test_a_norm_in_16_bits_fails_as_it_aborts_llama_cpp(made, judge):
    file, name = made("llama"), "blk.0.ffn_norm.weight"
    file.put(name, file.values(name), Type.BF16)
    assert first(judge(file, "llama")).tensor == name


def test_a_missed_permutation_is_named_with_its_repair(made, judge):
    file, name = made("llama"), "blk.1.attn_k.weight"
    file.put(name, file.values(name).reshape(2, -1, 2, 96).swapaxes(1, 2).reshape(-1, 96))
    finding = first(judge(file, "llama"))
    assert (finding.tensor, finding.fault, finding.confirmed) == (name, "rope_permutation", True)
    assert "was missed" in finding.explanation


@pytest.mark.parametrize(
    ("case", "name"),
    [
        ("gpt-oss", "blk.1.ffn_up_exps.weight"),
        ("deepseek-v3", "blk.0.attn_v_b.weight"),
        ("qwen3-next", "blk.0.attn_gate.weight"),
    ],
)
def test_the_right_one_of_a_weights_several_tensors_is_named(made, judge, case, name):
    file = made(case)
    file.put(name, np.roll(file.values(name), 1, -2))
    assert first(judge(file, case)).tensor == name


def test_a_float16_file_is_held_to_the_source_rounded(made, judge, tmp_path):
    file, source = made("qwen3"), CASES / "qwen3/source"
    file.quantized(Type.F16)
    assert judge(file, "qwen3").verdict == "pass"
    record_golden(source, tmp_path / "golden.safetensors")
    assert judge(file, "qwen3", golden=tmp_path / "golden.safetensors", source=source).verdict == "pass"
    values = file.values("blk.0.ffn_up.weight")
    values[3, 3] *= 1.01
    file.put("blk.0.ffn_up.weight", values)
    assert first(judge(file, "qwen3")).tensor == "blk.0.ffn_up.weight"


def test_the_official_converters_arithmetic_in_float16_passes_with_a_warning(judge, tmp_path):
    source = shutil.copytree(CASES / "plamo2/source", tmp_path / "source")
    weights = {name: values.half() for name, values in load_file(source / "model.safetensors").items()}
    save_file(weights, source / "model.safetensors")
    file = File.read(convert(source, tmp_path / "ours.gguf").out)
    norm, at = "blk.0.post_attention_norm", "model.layers.layers.0."
    file.put(norm, (weights[f"{at}post_mixer_norm.weight"] + 1 / 5).numpy())
    file.put("blk.0.ssm_a", -weights[f"{at}mixer.A_log"].exp().numpy())
    report = judge(file, "plamo2", source=source, tokens=8)
    assert (report.verdict, report.bit_identical) == ("pass", False)
    assert any(norm in warning for warning in report.warnings)
    file.put(norm, np.nextafter(file.values(norm).astype(np.float16), np.float16(9)))
    assert first(judge(file, "plamo2", source=source, tokens=8)).tensor == norm


@pytest.mark.parametrize("case", ["llama", "gemma3", "deepseek-v3", "step3p5", "plamo2"])
def test_a_file_is_the_source_of_the_folder_made_from_it(made, tmp_path, case):
    convert(made(case).write(tmp_path / "in.gguf"), tmp_path / "back", to="hf")
    assert verify(tmp_path / "back").verdict == "pass"
    config = json.loads((tmp_path / "back/config.json").read_text())
    (tmp_path / "back/config.json").write_text(json.dumps(config | {"rms_norm_eps": 1e-4}))
    assert first(verify(tmp_path / "back")).key == "rms_norm_eps"


def test_a_draft_layer_keeps_its_float32_router(made, judge):
    """As the official converter writes it without --no-mtp."""
    file, weights = made("glm4-moe"), load_file(CASES / "glm4-moe/source/model.safetensors")
    draft = {name.removeprefix("model.layers.2."): w.float() for name, w in weights.items() if ".layers.2." in name}
    for part in ("gate", "up", "down"):
        experts = [draft.pop(f"mlp.experts.{e}.{part}_proj.weight") for e in range(len(draft["mlp.gate.weight"]))]
        draft[f"mlp.experts.{part}_proj.weight"] = torch.stack(experts)
    draft["mlp.gate.e_score_correction.bias"] = draft.pop("mlp.gate.e_score_correction_bias")
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.GLM4_MOE, 3)
    for name, values in draft.items():
        dtype = Type.F32 if values.ndim == 1 or name == "mlp.gate.weight" else Type.BF16
        file.put(names.get_name(f"model.layers.2.{name}", (".weight", ".bias")), values.numpy(), dtype)
    file.set("block_count", 3)
    file.set("nextn_predict_layers", 1, Kind.UINT32)
    report = judge(file, "glm4-moe")
    assert (report.verdict, [text for text in report.warnings if "lacks" in text]) == ("pass", [])
    file.put(name := "blk.2.nextn.enorm.weight", file.values(name) + 1)
    assert first(judge(file, "glm4-moe")).tensor == name


def test_sections_that_leave_a_fast_pair_unturned_fail_though_the_source_has_them(made, judge, tmp_path):
    source = shutil.copytree(CASES / "qwen3-vl/source", tmp_path / "source")
    config = json.loads((source / "config.json").read_text())
    next(v for v in config["text_config"].values() if isinstance(v, dict) and "mrope_section" in v)["mrope_section"] = [
        10,
        3,
        3,
    ]
    (source / "config.json").write_text(json.dumps(config))
    file = made("qwen3-vl")
    file.set("rope.dimension_sections", [10, 3, 3, 0])
    assert "pair 10 unturned" in first(judge(file, "qwen3-vl", source=source, tokens=32)).explanation


def test_an_unknown_architecture_is_refused(made, judge):
    file = made("llama")
    file.keys["general.architecture"] = "falcon", [Kind.STRING]
    with pytest.raises(InputError, match="falcon, and the reference knows"):
        judge(file, "llama")
