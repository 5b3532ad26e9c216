"""MLX folders as mlx-lm leaves them: with no manifest, and known by their header."""

import json

import pytest
from folder_tools import GOLDEN, config_of, load, save, source_of, variant
from safetensors.torch import save_file

from weightsmith import InputError, convert, verify

NORM = "model.layers.1.input_layernorm.weight"


def written(folder, tensors, name="model.safetensors"):
    (folder / name).unlink(missing_ok=True)
    save_file({key: tensor.contiguous().clone() for key, tensor in tensors.items()}, folder / name, {"format": "mlx"})
    return folder


def copy(source, folder, edit=None):
    out = convert(source, folder, to="mlx").out
    for name in ("weightsmith.json", "model.safetensors.index.json"):
        (out / name).unlink()
    tensors = load(out)
    if edit:
        edit(tensors)
    return written(out, tensors)


def judged(case, tmp_path, edit=None):
    return verify(copy(source_of(case), tmp_path / "copy", edit), source=source_of(case), tokens=6)


def rounded_norms(tensors):
    tensors.update({name: tensor.bfloat16() for name, tensor in tensors.items() if "norm" in name})


@pytest.mark.parametrize("case", ["gguf/deepseek-v3", "gguf/plamo2", "gguf/gpt-oss", "families/granite4-hybrid"])
def test_our_folders_pass(case, tmp_path):
    report = judged(case, tmp_path)
    assert (report.verdict, report.layout) == ("pass", "mlx")


def test_mlx_lms_quantised_folder_passes():
    assert verify(GOLDEN / "mlx/step3p5-4bit", source=source_of("gguf/step3p5"), tokens=6).verdict == "pass"


def test_an_offset_that_was_added_in_bfloat16_passes_with_a_warning(tmp_path):
    report = judged("gguf/step3p5", tmp_path, rounded_norms)
    assert report.verdict == "pass" and any("hold their offset in bfloat16" in each for each in report.warnings)


def test_a_cast_with_no_record_passes_with_a_warning(tmp_path):
    report = judged("gguf/qwen3", tmp_path, lambda t: t.update({name: each.half() for name, each in t.items()}))
    assert report.verdict == "pass" and any("were cast to float16" in each for each in report.warnings)


def test_a_wrapper_may_lose_its_tower_and_its_vision_config_but_no_other_key(tmp_path):
    source = source_of("gguf/qwen3.5-moe")
    folder = copy(source, tmp_path / "copy", rounded_norms)
    config = {key: value for key, value in config_of(folder).items() if key != "vision_config"}
    (folder / "config.json").write_text(json.dumps(config))
    assert verify(folder, source=source, tokens=6).verdict == "pass"
    config["text_config"]["rms_norm_eps"] = 0.1
    (folder / "config.json").write_text(json.dumps(config))
    assert verify(folder, source=source, tokens=6).findings[0].key == "rms_norm_eps"


def test_a_key_that_mlx_lm_would_miss_is_a_warning(tmp_path):
    source = source_of("gguf/mistral")
    folder = copy(source, tmp_path / "copy")
    assert not any("rope_theta" in each for each in verify(folder, source=source, tokens=6).warnings)
    (folder / "config.json").write_bytes((source / "config.json").read_bytes())
    report = verify(folder, source=source, tokens=6)
    assert report.verdict == "pass" and any("rope_theta: 1000000" in each for each in report.warnings)


def _one_step_off(tensors):
    rounded_norms(tensors)
    tensors[NORM][3] *= 1 + 2**-7


def _experts_exchanged(tensors):
    name = "model.layers.1.mlp.switch_mlp.up_proj.weight"
    tensors[name] = tensors[name].flip(0)


def _keys_not_transposed(tensors):
    name = "model.layers.0.self_attn.embed_q.weight"
    tensors[name] = tensors[name].mT.reshape(tensors[name].shape)


def _published_name_left(tensors):
    """mlx-lm would then add its 1 to every norm a second time."""
    tensors["model.layers.1.moe.router_bias"] = tensors.pop("model.layers.1.mlp.gate.router_bias")


def _router_bias_rounded(tensors):
    rounded_norms(tensors)
    tensors["model.layers.1.mlp.gate.router_bias"] = tensors["model.layers.1.mlp.gate.router_bias"].bfloat16()


@pytest.mark.parametrize(
    ("case", "edit", "tensor"),
    [
        ("step3p5", lambda t: t[NORM].sub_(1), NORM),
        ("step3p5", _one_step_off, NORM),
        ("step3p5", _published_name_left, "model.layers.1.moe.router_bias"),
        ("step3p5", _router_bias_rounded, "model.layers.1.mlp.gate.router_bias"),
        ("gemma2", lambda t: t[NORM].add_(1), NORM),
        ("gemma2", lambda t: t.update({"lm_head.weight": t["model.embed_tokens.weight"]}), "lm_head.weight"),
        (
            "qwen3",
            lambda t: t.update({"lm_head.weight": t.pop("model.embed_tokens.weight")}),
            "model.embed_tokens.weight",
        ),
        ("qwen3-moe", _experts_exchanged, "model.layers.1.mlp.switch_mlp.up_proj.weight"),
        ("deepseek-v3", _keys_not_transposed, "model.layers.0.self_attn.embed_q.weight"),
    ],
)
def test_a_fault_fails_and_is_named(tmp_path, case, edit, tensor):
    report = judged(f"gguf/{case}", tmp_path, edit)
    assert (report.verdict, report.findings[0].tensor) == ("fail", tensor)


def test_every_file_that_mlx_lm_reads_counts(tmp_path):
    source = source_of("gguf/qwen3")
    out = convert(source, tmp_path / "out", to="mlx").out
    written(out, {NORM: load(out)[NORM] * 2}, "model-old.safetensors")
    assert [finding.tensor for finding in verify(out, tokens=6).findings] == ["model-old.safetensors"]
    folder = copy(source, tmp_path / "copy")
    (folder / "model.safetensors").rename(folder / "weights.safetensors")
    assert "would not be found" in verify(folder, source=source, tokens=6).findings[0].explanation


def test_a_model_that_mlx_lm_cannot_hold_is_refused(tmp_path):
    source = variant("gguf/qwen3", tmp_path, attention_bias=True)
    with pytest.raises(InputError, match="no MLX folder can be this one"):
        verify(written(source, load(source)), golden=GOLDEN / "gguf/qwen3/expected.safetensors")


def test_an_unknown_architecture_is_judged_if_its_names_are_the_sources(tmp_path):
    source, fc1 = source_of("families/opt"), "model.decoder.layers.0.fc1.weight"
    folder, tensors = save(tmp_path, {}, config_of(source)), load(source)
    for file in source.glob("*.json"):
        (folder / file.name).write_bytes(file.read_bytes())
    report = verify(written(folder, tensors), source=source, tokens=6)
    assert report.verdict == "pass" and any("does not know mlx-lm's code" in each for each in report.warnings)
    assert verify(written(folder, tensors | {fc1: -tensors[fc1]}), source=source, tokens=6).verdict == "fail"
    with pytest.raises(InputError, match="otherwise than transformers does"):
        verify(written(folder, {name.replace("fc1", "up"): each for name, each in tensors.items()}), source=source)
