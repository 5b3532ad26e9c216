"""`--dequantize`, held to what each quantiser's own library decodes."""

import hashlib
import json
import pickle
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
from folder_tools import GOLDEN, assert_same_bits, config_of, load, rewrite, save
from safetensors.torch import load_file

from weightsmith import InputError, convert
from weightsmith.checkpoint.opening import open_checkpoint
from weightsmith.checkpoint.packing.modules import find_packing
from weightsmith.checkpoint.packing.scheme import Form
from weightsmith.plan.codecs.unpacking.catalogue import DECODERS, unpacked
from weightsmith.plan.nodes import Source

COPIES = GOLDEN / "quantized"
NAMES = sorted(path.name for path in (COPIES / "truth").iterdir())
VARIANTS = json.loads((COPIES / "variants/variants.json").read_text())
UP = "model.layers.0.mlp.up_proj."
PLAIN = {"to": "hf", "dequantize": True, "dtype": "float32"}


def truth_of(name):
    return json.loads((COPIES / "truth" / name / "decoded.json").read_text())


def described(tensor):
    return {"shape": list(tensor.shape), "sha256": hashlib.sha256((tensor + 0.0).numpy().tobytes()).hexdigest()}


def assert_decodes_to(source, out, truth):
    found = load(convert(source, out, **PLAIN).out)
    assert {name: described(found[name]) for name in truth} == truth
    return found


def assert_any_box_reads_alike(source, whole):
    """Large tensors are read in pieces, and ranks and transposes cut them anywhere. Ray sends the nodes by pickle."""
    checkpoint, random = open_checkpoint(source), np.random.default_rng(0)
    name, module = next(iter(find_packing(checkpoint).modules.items()))
    node = pickle.loads(pickle.dumps(unpacked(module, {n: Source(t) for n, t in checkpoint.tensors.items()})))
    for _ in range(8):
        edges = [sorted(map(int, random.choice(size + 1, 2, replace=False))) for size in node.shape]
        found = node.values(tuple(low for low, _ in edges), tuple(high - low for low, high in edges))
        assert np.array_equal(found, whole[name][tuple(slice(*edge) for edge in edges)].numpy())


def edited(name, folder, edit=None, **settings):
    tensors, config = {key: t.clone() for key, t in load(COPIES / name).items()}, config_of(COPIES / name)
    if edit:
        edit(tensors)
    config["quantization_config"] |= settings
    return save(folder, tensors, config)


def packed(codes, bits):
    """Rows of codes as little-endian streams in 32-bit words."""
    stream = np.unpackbits(codes.numpy().astype(np.uint8)[..., None], axis=-1, count=bits, bitorder="little")
    return torch.from_numpy(np.packbits(stream.reshape(*codes.shape[:-1], -1), axis=-1, bitorder="little").view("<i4"))


def test_every_form_has_a_decoder():
    assert DECODERS.keys() == set(Form)


@pytest.mark.parametrize("name", NAMES)
def test_a_copy_decodes_as_its_library_does(tmp_path, name):
    found = assert_decodes_to(COPIES / name, tmp_path / "out", truth_of(name))
    source = load(COPIES / ("gpt-oss-source" if "oss" in name else "source"))
    assert {key: t.shape for key, t in found.items()} == {key: t.shape for key, t in source.items()}
    assert "quantization_config" not in config_of(tmp_path / "out")
    assert not [*(tmp_path / "out").glob("*quant*"), *(tmp_path / "out").glob("*.yaml")]
    assert_any_box_reads_alike(COPIES / name, found)


@pytest.mark.parametrize("name", VARIANTS)
def test_a_variant_decodes_as_its_library_does(tmp_path, name):
    config = {"quantization_config": VARIANTS[name]["quantization_config"]}
    source = save(tmp_path / "source", load_file(COPIES / f"variants/{name}.safetensors"), config)
    found = assert_decodes_to(source, tmp_path / "out", VARIANTS[name]["decoded"])
    assert found.keys() == VARIANTS[name]["decoded"].keys()
    assert_any_box_reads_alike(source, found)


def gptq_module(folder, zeros, version):
    """Its groups are out of order. `zeros` are as stored."""
    torch.manual_seed(0)
    codes, scales, groups = torch.randint(16, (32, 64)), torch.rand(4, 32).half(), torch.randperm(64) // 16
    stored = {"qweight": packed(codes, 4).T, "qzeros": packed(zeros, 4), "scales": scales, "g_idx": groups.int()}
    settings = {"quant_method": "gptq", "bits": 4, "group_size": 16, "sym": False, "desc_act": True}
    config = {"quantization_config": settings | {"checkpoint_format": version}}
    weight = (codes - (zeros + (version == "gptq"))[groups].T) * scales.float()[groups].T
    return save(folder, {f"m.{key}": tensor for key, tensor in stored.items()}, config), {"m.weight": weight}


@pytest.mark.parametrize(
    ("version", "zeros", "warned"), [("gptq", 15, False), ("gptq", 16, True), ("gptq_v2", 16, False)]
)
def test_gptq_with_shuffled_groups_in_both_versions(tmp_path, version, zeros, warned):
    source, expected = gptq_module(tmp_path / "source", torch.arange(128).view(4, 32) % zeros, version)
    done = convert(source, tmp_path / "out", **PLAIN)
    assert torch.equal(load(done.out)["m.weight"], expected["m.weight"])
    assert any("m.qzeros" in warning for warning in done.warnings) == warned
    assert_any_box_reads_alike(source, expected)


@pytest.mark.parametrize("group", [-1, 4])
def test_a_group_that_does_not_exist_is_named(tmp_path, group):
    source, _ = gptq_module(tmp_path / "source", torch.full((4, 32), 7), "gptq")
    rewrite(source / "model.safetensors", lambda t: t["m.g_idx"][5].fill_(group))
    with pytest.raises(InputError, match=f"m.g_idx names group {group}, expected 0 to 3"):
        convert(source, tmp_path / "out", **PLAIN)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("bits", [2, 3, 4, 5, 6, 8])
def test_the_affine_form_of_stacked_experts(tmp_path, bits):
    torch.manual_seed(0)
    codes, (scales, biases) = torch.randint(1 << bits, (3, 5, 64)), torch.randn(2, 3, 5, 2).bfloat16()
    stored = {"m.weight": packed(codes, bits).view(torch.uint32), "m.scales": scales, "m.biases": biases}
    settings = {"bits": 4, "group_size": 64, "m": {"bits": bits, "group_size": 32}}
    source = save(tmp_path / "source", stored, {"quantization": settings, "quantization_config": settings})
    expected = {"m.weight": codes * scales.float().repeat_interleave(32, -1) + biases.float().repeat_interleave(32, -1)}
    assert_same_bits(load(convert(source, tmp_path / "out", **PLAIN).out), expected)
    assert config_of(tmp_path / "out") == {"dtype": "float32"}
    assert_any_box_reads_alike(source, expected)


def test_every_fp8_code_under_one_inverse_scale(tmp_path):
    codes = torch.arange(256, dtype=torch.uint8).view(torch.float8_e4m3fn).view(16, 16)
    stored = {"m.weight": codes, "m.weight_scale_inv": torch.tensor(0.3), "m.activation_scale": torch.tensor(2.0)}
    config = {"quantization_config": {"quant_method": "fp8", "activation_scheme": "static", "weight_block_size": None}}
    done = convert(save(tmp_path / "source", stored, config), tmp_path / "out", **PLAIN)
    torch.testing.assert_close(load(done.out), {"m.weight": codes.float() * 0.3}, rtol=0, atol=0, equal_nan=True)
    assert list(done.dropped.values()) == [["m.activation_scale"]]


def test_a_conv1d_weight_is_turned_back(tmp_path):
    codes, scales = torch.arange(-8, 8, dtype=torch.int8).view(4, 4), torch.full((4,), 127.0)
    config = {"model_type": "gpt2", "quantization_config": {"quant_method": "bitsandbytes", "load_in_8bit": True}}
    source = save(tmp_path / "source", {"h.0.attn.c_proj.weight": codes, "h.0.attn.c_proj.SCB": scales}, config)
    torch.testing.assert_close(
        load(convert(source, tmp_path / "out", **PLAIN).out)["h.0.attn.c_proj.weight"], codes.T.float()
    )


def test_the_dtype_is_that_of_the_plain_tensors_and_not_of_the_scales(tmp_path):
    source, _ = gptq_module(tmp_path / "source", torch.full((4, 32), 7), "gptq")
    rewrite(source / "model.safetensors", lambda t: t.update({"norm.weight": torch.ones(4).bfloat16()}))
    assert load(convert(source, tmp_path / "out", to="hf", dequantize=True).out)["m.weight"].dtype == torch.bfloat16


def test_decoding_goes_on_to_an_engines_ranks(tmp_path):
    plain = convert(COPIES / "awq-gemm-autoround", tmp_path / "plain", **PLAIN).out
    direct = convert(COPIES / "awq-gemm-autoround", tmp_path / "direct", dequantize=True, tp=2).out
    assert_same_bits(load(direct, "*rank-1*"), load(convert(plain, tmp_path / "then", tp=2).out, "*rank-1*"))


def test_a_scheme_may_be_stated_in_a_side_file_alone(tmp_path):
    source = shutil.copytree(COPIES / "modelopt-fp8", tmp_path / "source")
    shutil.copy(COPIES / "source/config.json", source)
    assert_decodes_to(source, tmp_path / "out", truth_of("modelopt-fp8"))
    assert any("left behind" in note and "hf_quant" in note for note in convert(source, dry_run=True, **PLAIN).notes)


def test_decoding_needs_no_torch(tmp_path):
    call = f"convert({str(COPIES / 'bnb-nf4-double')!r}, {str(tmp_path / 'out')!r}, to='hf', dequantize=True)"
    script = f"import sys; from weightsmith import convert; {call}; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_tensor_that_the_scheme_does_not_use_is_kept_with_a_warning(tmp_path):
    source = edited("modelopt-fp8", tmp_path / "source", lambda t: t.update({UP + "pre_quant_scale": torch.ones(128)}))
    assert any("pre_quant_scale" in warning for warning in convert(source, dry_run=True, **PLAIN).warnings)


@pytest.mark.parametrize(
    ("name", "edit", "settings", "message"),
    [
        ("gptq-autoround", lambda t: t.pop(UP + "qzeros"), {}, "up_proj.qzeros is missing"),
        ("gptq-autoround", None, {"group_size": 32}, "misstated: .*group_size says .* 32, but the tensors are .* 64"),
        ("awq-gemm-autoround", None, {"version": "gemv"}, "version 'gemv' is not supported"),
        ("ct-w4a16-rtn", None, {"quant_method": "hqq"}, "quant_method 'hqq' is not supported"),
        ("ct-w4a16-rtn", None, {"quant_method": "mxfp4"}, "weight_packed: holds codes or scales of no mxfp4 module"),
    ],
)
def test_what_cannot_be_decoded_is_refused(tmp_path, name, edit, settings, message):
    with pytest.raises(InputError, match=message):
        convert(edited(name, tmp_path / "source", edit, **settings), dry_run=True, **PLAIN)


@pytest.mark.parametrize("name", ["gptq-autoround", "bnb-nf4-double", "gpt-oss-mxfp4", "modelopt-fp8"])
def test_an_export_keeps_codes_and_scales_even_with_a_cast(tmp_path, name):
    stored = load(COPIES / name)
    done = convert(COPIES / name, tmp_path / "out", to="hf", max_shard_size="100kB")
    assert_same_bits(load(done.out), stored)
    assert config_of(done.out) == config_of(COPIES / name)
    plain = {key for key in stored if "_proj" not in key or key.endswith("bias") or ("oss" in name and "attn" in key)}
    expected = {key: tensor.half() if key in plain else tensor for key, tensor in stored.items()}
    assert_same_bits(load(convert(COPIES / name, tmp_path / "half", to="hf", dtype="float16").out), expected)


@pytest.mark.parametrize(
    ("name", "to", "message"),
    [
        ("gptq-autoround", "vllm", "GPTQ 4-bit.*serve this folder as it is"),
        ("ct-w8a8-smoothquant", "vllm", "int8.*serve this folder as it is"),
        ("modelopt-fp8", "vllm", "modelopt.*serve this folder as it is"),
        ("bnb-nf4-double", "torchtitan", "NF4"),
        ("awq-gemm-autoround", "gguf", "AWQ"),
        ("ct-fp8-dynamic", "mlx", "FP8"),
    ],
)
def test_codes_are_not_moved_to_a_layout_that_was_never_compared(name, to, message):
    with pytest.raises(InputError, match=f"{message}.*--dequantize"):
        convert(COPIES / name, to=to, dry_run=True)
