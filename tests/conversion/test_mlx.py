"""Our MLX folders against those of `mlx_lm.convert`."""

import hashlib
import json
import subprocess
import sys

import pytest
import torch
from folder_tools import GOLDEN, assert_same_bits, config_of, load, save, snapshot, source_of, variant, write_recipe
from safetensors import safe_open

from weightsmith import InputError, convert, inspect
from weightsmith.conversion import jobs
from weightsmith.plan.codecs import affine

OFFICIAL, OTHERS = (json.loads((GOLDEN / f"mlx/{name}.json").read_text()) for name in ("official", "others"))
THEIR_STEP = GOLDEN / "mlx/step3p5-4bit"
TYPE_NAMES = {torch.bfloat16: "BF16", torch.float32: "F32", torch.uint32: "U32"}


def bytes_of(tensor):
    return tensor.view(torch.uint8).numpy().tobytes()


def described(folder):
    found = {}
    for name, tensor in load(folder).items():
        held = tensor.bfloat16() if "norm" in name else tensor  # Step-3.5's stay wider here.
        digest = hashlib.sha256(bytes_of(held)).hexdigest()[:12]
        found[name] = f"{TYPE_NAMES[held.dtype]} {'x'.join(map(str, held.shape))} {digest}"
    return found


def as_mlx(folder, tensors, config):
    from safetensors.torch import save_file

    save_file(tensors, save(folder, {}, config) / "model.safetensors", {"format": "mlx"})
    return folder


@pytest.mark.parametrize("case", OFFICIAL)
def test_tensors_and_config_equal_mlx_lms(case, tmp_path):
    source, official = source_of(f"gguf/{case}"), OFFICIAL[case]
    plain = convert(source, tmp_path / "plain", to="mlx").out
    assert (described(plain), config_of(plain)) == (official["plain"], config_of(source))
    quantized = convert(source, tmp_path / "4bit", to="mlx", quantize="affine4").out
    assert described(quantized) == official["plain"] | official["4bit"]
    stated = dict.fromkeys(("quantization", "quantization_config"), official["quantization"])
    assert config_of(quantized) == config_of(source) | stated


@pytest.mark.parametrize("case", OTHERS)
def test_the_other_families_equal_mlx_lms(case, tmp_path):
    for kind, expected in OTHERS[case].items():
        out = convert(source_of(case), tmp_path / kind, to="mlx", quantize=None if kind == "plain" else kind).out
        digest = hashlib.sha256()
        for name, tensor in sorted(load(out).items()):
            held = tensor.bfloat16() if tensor.ndim == 1 else tensor
            digest.update(f"{name} {held.dtype} {list(held.shape)}".encode() + bytes_of(held))
        assert digest.hexdigest()[:16] == expected


def test_codes_do_not_depend_on_the_pieces_or_the_shards(tmp_path, monkeypatch):
    monkeypatch.setattr(jobs, "PIECE_BYTES", 24)  # Less than one group's codes.
    monkeypatch.setattr(affine, "_AT_ONCE", 128)
    source = variant("gguf/deepseek-v3", tmp_path / "source", _few_tokens, vocab_size=4)
    done = convert(source, tmp_path / "out", to="mlx", quantize="affine4", max_shard_size="20kB")
    expected = OFFICIAL["deepseek-v3"]["plain"] | OFFICIAL["deepseek-v3"]["4bit"]
    assert all(expected[name] == entry for name, entry in described(done.out).items() if "layers" in name)
    shards = sorted(done.out.glob("model-*.safetensors"))
    assert len(shards) > 2 and all(safe_open(file, "pt").metadata() == {"format": "mlx"} for file in shards)
    assert done.serve == f"mlx_lm.generate --model {done.out} --prompt Hello"


def _few_tokens(tensors):
    tensors.update({name: tensors[name][:4] for name in ("model.embed_tokens.weight", "lm_head.weight")})


def test_an_interrupted_run_resumes(tmp_path, monkeypatch):
    source, write = source_of("gguf/qwen3-moe"), jobs.write

    def failing(job, advance):
        if job.name == "model.layers.1.mlp.switch_mlp.up_proj.scales":
            raise InputError("interrupted")
        return write(job, advance)

    with monkeypatch.context() as patch, pytest.raises(InputError, match="interrupted"):
        patch.setattr(jobs, "write", failing)
        convert(source, tmp_path / "out", to="mlx", quantize="affine4")
    assert convert(source, tmp_path / "out", to="mlx", quantize="affine4", resume=True).reused
    assert snapshot(tmp_path / "out") == snapshot(convert(source, tmp_path / "whole", to="mlx", quantize="affine4").out)


def test_quantising_imports_no_torch(tmp_path):
    call = (
        f"weightsmith.convert({str(source_of('gguf/qwen3'))!r}, {str(tmp_path / 'o')!r}, to='mlx', quantize='affine4')"
    )
    subprocess.run(
        [sys.executable, "-c", f"import sys, weightsmith; {call}; assert 'torch' not in sys.modules"], check=True
    )


@pytest.mark.parametrize("case", ["gguf/deepseek-v3", "gguf/gpt-oss", "gguf/plamo2", "families/granite4-hybrid"])
def test_a_folder_goes_back_by_its_header_alone(case, tmp_path):
    out = convert(source_of(case), tmp_path / "out", to="mlx").out
    (out / "weightsmith.json").unlink()
    assert (inspect(out).layout, inspect(out).layout_evidence) == ("mlx", "format")
    back, source = load(convert(out, tmp_path / "back", to="hf").out), load(source_of(case))
    assert_same_bits(back, {name: source[name] for name in back})


def test_mlx_lms_quantised_folder_goes_back_only_decoded(tmp_path):
    with pytest.raises(InputError, match="--dequantize"):
        convert(THEIR_STEP, tmp_path / "back", to="hf")
    back = convert(THEIR_STEP, tmp_path / "back", to="hf", dequantize=True).out
    assert not config_of(back).keys() & {"quantization", "quantization_config"}
    source = load(source_of("gguf/step3p5"))
    for name, tensor in load(back).items():
        assert (tensor - source[name]).float().norm() <= 0.12 * source[name].float().norm(), name


def test_a_plain_mlx_folder_can_be_quantised(tmp_path):
    plain = convert(source_of("gguf/mixtral"), tmp_path / "plain", to="mlx").out
    out = convert(plain, tmp_path / "out", to="mlx", quantize="affine4").out
    assert described(out) == OFFICIAL["mixtral"]["plain"] | OFFICIAL["mixtral"]["4bit"]
    with pytest.raises(InputError, match="already in the mlx layout"):
        convert(plain, tmp_path / "again", to="mlx")


def test_a_folder_with_no_recipe_keeps_its_names_with_a_warning(tmp_path):
    source = source_of("families/opt")
    done = convert(as_mlx(tmp_path / "theirs", load(source), config_of(source)), tmp_path / "out", to="hf")
    assert_same_bits(load(done.out), load(source))
    assert "no recipe has the mlx layout" in done.warnings[0]


def test_the_header_can_be_overruled(tmp_path):
    source = source_of("gguf/mixtral")
    folder = as_mlx(tmp_path / "published", load(source), config_of(source))
    with pytest.raises(InputError, match="does not fit"):
        convert(folder, dry_run=True)
    assert convert(folder, from_layout="hf", dry_run=True).from_layout == "hf"


def test_what_mlx_lm_would_misread_is_written_out(tmp_path):
    """Its Llama has the base 10000 and a tied head by default, and reads no rope_parameters."""
    rope = {"rope_type": "linear", "rope_theta": 500, "factor": 4.0}
    config = {k: v for k, v in config_of(source_of("gguf/llama-256")).items() if not k.startswith(("rope", "tie"))}
    tensors = load(source_of("gguf/llama-256"))
    tensors["lm_head.weight"] = tensors["model.embed_tokens.weight"] * 2
    out = convert(save(tmp_path / "source", tensors, config | {"rope_parameters": rope}), tmp_path / "o", to="mlx").out
    added = {"rope_parameters": rope, "rope_scaling": rope, "rope_theta": 500, "tie_word_embeddings": False}
    assert config_of(out) == config | added


def test_gemma_3s_two_bases_are_respelt(tmp_path):
    config = config_of(convert(source_of("gguf/gemma3-vision"), tmp_path / "out", to="mlx").out)
    text = config["text_config"]
    assert (text["rope_theta"], text["rope_local_base_freq"], text["rope_scaling"]["factor"]) == (1e6, 2000, 8)
    assert "rope_parameters" not in text and config["vocab_size"] == text["vocab_size"]


YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 16}


@pytest.mark.parametrize(
    ("case", "config", "warning"),
    [
        ("gemma2", {}, "no sliding window"),
        ("phi3", {}, "long_factor on every input"),
        ("qwen3-moe", {"rope_scaling": YARN}, "ignores this model's yarn"),
        ("qwen3", {"rope_scaling": YARN | {"attention_factor": 1.5}}, "attention_factor"),
        ("qwen3", {"hidden_act": "gelu"}, "computes silu"),
        ("plamo2", {"rope_local_theta": 1000}, "RoPE bases"),
        ("qwen3", {"rope_scaling": YARN}, None),
        ("gemma2", {"sliding_window": 1 << 20}, None),
    ],
)
def test_departures_get_a_warning(tmp_path, case, config, warning):
    warnings = convert(variant(f"gguf/{case}", tmp_path, **config), to="mlx", dry_run=True).warnings
    assert any(warning in each for each in warnings) if warning else not warnings


@pytest.mark.parametrize(
    ("case", "config", "options", "message"),
    [
        ("gguf/qwen3", {"attention_bias": True}, {}, "never has biases"),
        ("gguf/gemma2", {"tie_word_embeddings": False}, {}, "no head but its embedding"),
        ("gguf/qwen2", {"head_dim": 8}, {}, "width over the heads"),
        ("gguf/llama", {"rope_scaling": {"rope_type": "ntk", "factor": 2}}, {}, "no ntk RoPE scaling"),
        ("gguf/llama", {"model_type": None}, {}, "model_type"),
        ("families/deepseek-v2", {}, {}, "without YaRN"),
        ("families/mamba2", {}, {}, "needs intermediate_size written out"),
        ("families/qwen3-next", {}, {}, "set full_attention_interval to 2"),
        ("families/gemma3-text", {}, {}, "set sliding_window_pattern"),
        ("families/opt", {}, {}, "the mlx layout holds only"),
        ("step3p5-fp8", {}, {}, "--dequantize"),
        ("families/olmo2", {}, {"quantize": "affine4"}, "no weight has rows that divide by 64"),
        ("gguf/llama", {}, {"quantize": "affine3"}, "affine4 or affine8"),
        ("gguf/llama", {}, {"quantize": "q8_0"}, "affine4 or affine8"),
        ("gguf/llama", {}, {"quantize": "affine4", "to": "vllm"}, "Add --to mlx"),
        ("gguf/llama", {}, {"tp": 2}, "not split over ranks"),
    ],
)
def test_what_mlx_lm_cannot_load_is_refused(tmp_path, case, config, options, message):
    source = variant(case, tmp_path, **config) if config else source_of(case)
    with pytest.raises(InputError, match=message):
        convert(source, dry_run=True, **{"to": "mlx"} | options)


def test_a_value_that_is_not_finite_is_not_quantised(tmp_path):
    source = variant("gguf/qwen3", tmp_path / "source", lambda t: t["model.embed_tokens.weight"][5, 3].fill_(torch.nan))
    with pytest.raises(InputError, match=r"embed_tokens\.\w+: codes cannot hold a value of size nan"):
        convert(source, tmp_path / "out", to="mlx", quantize="affine8")


@pytest.mark.parametrize(
    ("rule", "message"),
    [({"affine": 3}, "expected true, false, 4 or 8"), ({"affine": True, "to": "w"}, "names end in .weight")],
)
def test_a_wrong_affine_is_refused(tmp_path, rule, message):
    recipe = write_recipe(
        tmp_path / "own.yaml", [{"from": "a.weight", "shape": [2, 64], **rule}], format=2, files="mlx"
    )
    with pytest.raises(InputError, match=message):
        convert(save(tmp_path / "source", {"a.weight": torch.ones(2, 64)}), recipe=recipe, dry_run=True)
