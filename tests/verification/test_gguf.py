"""A GGUF's keys and tensors. Our files stand in for the official converter's, which other tests hold them equal to."""

import json
import shutil
from functools import cache

import numpy as np
import pytest
from gguf import GGMLQuantizationType as Type
from gguf import GGUFValueType as Kind
from gguf_tools import CASES, File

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


@pytest.mark.parametrize("case", ["llama", "gemma3", "deepseek-v3", "step3p5"])
def test_a_file_is_the_source_of_the_folder_made_from_it(made, tmp_path, case):
    convert(made(case).write(tmp_path / "in.gguf"), tmp_path / "back", to="hf")
    assert verify(tmp_path / "back").verdict == "pass"
    config = json.loads((tmp_path / "back/config.json").read_text())
    (tmp_path / "back/config.json").write_text(json.dumps(config | {"rms_norm_eps": 1e-4}))
    assert first(verify(tmp_path / "back")).key == "rms_norm_eps"


def test_an_unknown_architecture_is_refused(made, judge):
    file = made("llama")
    file.keys["general.architecture"] = "falcon", [Kind.STRING]
    with pytest.raises(InputError, match="falcon, and the reference knows"):
        judge(file, "llama")
