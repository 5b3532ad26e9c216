"""A GGUF file as the source of `convert`, `inspect` and `diff`."""

import json
import shutil
from pathlib import Path

import gguf
import numpy as np
import pytest
import torch
import transformers
from safetensors.numpy import load_file
from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS

from weightsmith import InputError, convert, diff, inspect, verify
from weightsmith.checkpoint.opening import open_checkpoint
from weightsmith.plan.codecs.ggml import decoded
from weightsmith.recipe.rope_divisors import rope_divisors, rope_ramp

CASES = Path(__file__).parents[2] / "golden/gguf"
OFFICIAL = CASES / "llama/bf16.gguf"
OWN_CODE = ["plamo2", "step3p5"]
IN_TRANSFORMERS = sorted({path.parent.name for path in CASES.glob("*/source")} - {*OWN_CODE, "llama-256"})


def as_from_another_tool(case, folder):
    done = convert(CASES / case / "source", folder / "m.gguf", dtype="float32")
    (folder / "m.gguf.weightsmith.json").unlink()
    return done.out


def edited(folder, keys=(), tensors=(), original=OFFICIAL):
    """The file written again by the gguf package. None removes a key."""
    reader, keys, tensors = gguf.GGUFReader(original), dict(keys), dict(tensors)
    writer = gguf.GGUFWriter(
        folder / "m.gguf", keys.pop("general.architecture", reader.fields["general.architecture"].contents())
    )
    for name, field in reader.fields.items():
        if not name.startswith(("GGUF.", "general.architecture")) and name not in keys:
            writer.add_key_value(name, field.contents(), *field.types)
    for name, value in keys.items():
        if value is not None:
            writer.add_key_value(name, value, gguf.GGUFValueType.get_type(value))
    for tensor in reader.tensors:
        writer.add_tensor(tensor.name, tensors.pop(tensor.name, tensor.data), raw_dtype=tensor.tensor_type)
    for name, values in tensors.items():
        writer.add_tensor(name, values)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return folder / "m.gguf"


@pytest.mark.parametrize("case", IN_TRANSFORMERS)
def test_transformers_gives_the_sources_logits_from_the_file_alone(case, tmp_path):
    back = convert(as_from_another_tool(case, tmp_path), tmp_path / "back", to="hf")
    assert not [warning for warning in back.warnings if "no place" in warning or "tokenizer" in warning]
    expected = load_file(CASES / case / "expected.safetensors")
    model = transformers.AutoModelForCausalLM.from_pretrained(back.out, attn_implementation="eager")
    with torch.no_grad():
        logits = model(torch.tensor(expected["input_ids"]).reshape(1, -1)).logits[0]
    np.testing.assert_allclose(logits, expected["logits"].reshape(logits.shape), atol=1e-4)


@pytest.mark.parametrize("case", OWN_CODE)
def test_a_model_that_transformers_lacks_comes_back_with_its_logits(case, tmp_path):
    back = convert(as_from_another_tool(case, tmp_path), tmp_path / "back", to="hf")
    assert verify(back.out, golden=CASES / case / "expected.safetensors").verdict == "pass"


def test_the_official_file_gives_the_source_back(tmp_path):
    source, back = CASES / "llama/source", convert(OFFICIAL, tmp_path / "back", to="hf")
    assert diff(source, back.out).exit_code == 0
    original, derived = (json.loads((folder / "config.json").read_text()) for folder in (source, back.out))
    original["dtype"] = original.pop("torch_dtype")
    assert {key: derived[key] for key in original} == original
    ours, theirs = (transformers.AutoTokenizer.from_pretrained(folder) for folder in (back.out, source))
    assert ours("The weights, 123")["input_ids"] == theirs("The weights, 123")["input_ids"]
    direct = diff(convert(OFFICIAL, tmp_path / "a", tp=2).out, convert(source, tmp_path / "b", tp=2).out)
    assert {each.kind for each in direct.differences} == {"dtype"}  # The norms stay in float32.


@pytest.mark.parametrize("case", ["mistral", "glm4-moe", "qwen3.5-text"])
def test_a_manifest_restores_the_family_and_the_dtypes(case, tmp_path):
    source = CASES / case / "source"
    back = convert(convert(source, tmp_path / "m.gguf").out, tmp_path / "back", to="hf")
    assert open_checkpoint(back.out).config.architecture == open_checkpoint(source).config.architecture
    lost = {name for names in back.not_restored.values() for name in names}
    assert {difference.tensor for difference in diff(source, back.out).differences} == lost


def test_a_quantised_file_needs_dequantize_and_gives_the_gguf_packages_values(tmp_path):
    path = CASES / "llama-256/Q4_K_M.gguf"
    with pytest.raises(InputError, match=r"is quantised \(Q4_K, Q6_K\).*--dequantize"):
        convert(path, tmp_path / "back", to="hf")
    found = load_file(convert(path, tmp_path / "back", to="hf", dequantize=True).out / "model.safetensors")
    theirs = {t.name: gguf.dequantize(t.data, t.tensor_type) for t in gguf.GGUFReader(path).tensors}
    assert np.array_equal(found["model.embed_tokens.weight"], theirs["token_embd.weight"])
    unpaired = theirs["blk.0.attn_k.weight"].reshape(2, 32, 2, 256).swapaxes(1, 2).reshape(128, 256)
    assert np.array_equal(found["model.layers.0.self_attn.k_proj.weight"], unpaired)


def test_any_range_of_any_type_decodes_as_in_the_gguf_package():
    path = CASES / "quant-types/types.gguf"
    ours = open_checkpoint(path).tensors
    for theirs in gguf.GGUFReader(path).tensors:
        if theirs.tensor_type.name == "Q1_0":
            with pytest.raises(InputError, match="cannot decode"):
                decoded(ours[theirs.name])
        else:
            expected = gguf.dequantize(theirs.data, theirs.tensor_type).reshape(-1)[201:501]
            assert np.array_equal(decoded(ours[theirs.name]).read(201, 300), expected)


@pytest.mark.parametrize(
    ("keys", "tensors", "message"),
    [
        ({"general.architecture": "toy"}, {}, "no bundled recipe reads this file of the architecture toy"),
        ({"llama.attention.layer_norm_rms_epsilon": None}, {}, "layer_norm_rms_epsilon is missing"),
        ({"llama.attention.value_length": 16}, {}, "value_length is 16, where the config gives 32"),
        ({"llama.attention.head_count_kv": None}, {}, "misshapen"),
        ({"llama.block_count": "two"}, {}, "do not make a config"),
        ({"llama.block_count": 2**30}, {}, "limit"),
        ({"llama.attention.head_count": 0}, {}, "num_attention_heads = 0"),
        ({"llama.rope.freq_base": float("nan")}, {}, "do not make a config"),
        ({"llama.rope.scaling.factor": 2.0}, {}, "rope.scaling.factor"),
        ({}, {"rope_freqs.weight": np.linspace(4, 1, 16, dtype=np.float32)}, "follows no llama3 scaling"),
        ({}, {"blk.0.extra": np.ones(2, np.float32)}, "blk.0.extra matches no rule"),
        ({}, {"blk.2.attn_norm.weight": np.ones(96, np.float32)}, "blk.2.attn_norm.weight matches no rule"),
    ],
)
def test_a_file_that_no_config_describes_is_refused(tmp_path, keys, tensors, message):
    with pytest.raises(InputError, match=message):
        convert(edited(tmp_path, keys, tensors), tmp_path / "back", to="hf")


def test_what_is_assumed_or_left_is_said(tmp_path):
    keys = {"llama.rope.freq_base": None, "llama.attention.clamp_kqv": 8.0}
    tensors = {"rope_freqs.weight": np.ones(16, np.float32)}
    done = convert(edited(tmp_path, keys, tensors), tmp_path / "back", to="hf")
    assert open_checkpoint(done.out).config.values["rope_theta"] == 10000
    assert any("no rope.freq_base" in note for note in done.notes)
    assert any("attention.clamp_kqv" in warning for warning in done.warnings)


@pytest.mark.parametrize(
    ("case", "prefix", "layers"), [("glm4-moe", "glm4moe", 2), ("qwen3.5-text", "qwen35", 3), ("step3p5", "step35", 3)]
)
def test_draft_layers_that_the_file_announces_are_left(tmp_path, case, prefix, layers):
    keys, draft = (
        {f"{prefix}.block_count": layers + 1, f"{prefix}.nextn_predict_layers": 1},
        f"blk.{layers}.nextn.enorm.weight",
    )
    path = edited(tmp_path, keys, {draft: np.ones(64, np.float32)}, as_from_another_tool(case, tmp_path / "plain"))
    done = convert(path, tmp_path / "back", to="hf")
    config = open_checkpoint(done.out).config.values
    assert list(done.dropped.values()) == [[draft]] and config["num_hidden_layers"] == layers
    assert not config.get("num_nextn_predict_layers") and not config.get("mtp_num_hidden_layers")


def test_a_given_config_is_used_and_compared(tmp_path):
    config = json.loads((CASES / "llama/source/config.json").read_text()) | {"rms_norm_eps": 0.5}
    (tmp_path / "config.json").write_text(json.dumps(config))
    done = convert(OFFICIAL, tmp_path / "back", to="hf", config=tmp_path / "config.json")
    assert json.loads((done.out / "config.json").read_text()) == config
    assert ["layer_norm_rms_epsilon is 1e-05" in warning for warning in done.warnings] == [True]


@pytest.mark.parametrize("size", [16, 64, 128])
@pytest.mark.parametrize(
    "ramp", [(8, 1, 4, 8192), (32, 1, 4, 8192), (5, 2, 7, 300), (2, 1, 32, 131072), (3, 5, 5.1, 999)]
)
def test_divisors_are_those_of_transformers_and_lead_back_to_them(size, ramp):
    def frequencies(factor, low, high, context):
        settings = {"factor": float(factor), "low_freq_factor": float(low), "high_freq_factor": float(high)}
        settings |= {"rope_type": "llama3", "rope_theta": 5e5, "original_max_position_embeddings": context}
        config = transformers.LlamaConfig(head_dim=size, rope_parameters=settings, max_position_embeddings=2**30)
        return ROPE_INIT_FUNCTIONS["llama3"](config)[0].numpy()

    divisors = rope_divisors(5e5, size, *ramp)
    np.testing.assert_allclose(5e5 ** -np.arange(0, 1, 2 / size) / divisors, frequencies(*ramp), rtol=1e-5)
    np.testing.assert_allclose(frequencies(*rope_ramp(divisors, 5e5, size)), frequencies(*ramp), rtol=2e-5)


def test_inspect_shows_types_and_keys():
    found = inspect(CASES / "llama-256/Q4_K_M.gguf", stats=True)
    assert (found.architecture, found.layout, [each.name for each in found.recipes]) == (
        "llama",
        "gguf",
        ["llama-gguf"],
    )
    keys = json.loads(json.dumps(found.to_json()))["metadata"]
    assert keys["llama.block_count"] == {"type": "u32", "value": 1}
    assert keys["tokenizer.ggml.tokens"] == {"type": "string[]", "length": 336}
    assert "Q6_K" in found.render() and "llama.rope.freq_base" in found.render()


def test_diff_names_keys_and_decodes_blocks(tmp_path):
    changed = diff(OFFICIAL, edited(tmp_path, {"llama.rope.freq_base": 1e4, "tokenizer.ggml.pre": None}))
    assert {each.tensor: each.detail for each in changed.differences} == {
        "llama.rope.freq_base": "5000.0 in A, 10000.0 in B",
        "tokenizer.ggml.pre": "key only in A",
    }
    path = CASES / "quant-types/types.gguf"
    copy = gguf.GGUFReader(shutil.copyfile(path, tmp_path / "copy.gguf"), "r+")
    tensor = next(each for each in copy.tensors if each.tensor_type.name == "Q8_0")
    tensor.data[1, 5] ^= 1
    (found,) = diff(path, tmp_path / "copy.gguf").differences
    assert (found.tensor, found.count) == (tensor.name, 1) and "first at [1, 3]" in found.detail
