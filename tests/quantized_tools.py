"""Quantises a small checkpoint with torch, apart from the code under test."""

import json
import re

import torch
from folder_tools import config_of, load, save, source_of

from weightsmith import synth

FP4 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])
CACHE = {"num_bits": 8, "type": "float", "strategy": "tensor", "dynamic": False, "symmetric": True}


def fp8(block=None, static=False, **more):
    blocks = {"weight_block_size": list(block)} if block else {}
    return {"quant_method": "fp8", "activation_scheme": "static" if static else "dynamic", **blocks, **more}


def compressed(strategy, static=False, targets=("Linear",), ignore=("lm_head",), **more):
    weights = {"type": "float", "symmetric": True, "num_bits": 8, "strategy": strategy}
    inputs = weights | {"dynamic": not static, "strategy": "tensor" if static else "token"}
    form = "float-quantized"
    if strategy == "tensor_group":
        weights, inputs, form = weights | {"num_bits": 4, "group_size": 16}, None, "nvfp4-pack-quantized"
    group = {"targets": list(targets), "weights": weights, "input_activations": inputs}
    common = {"quant_method": "compressed-tensors", "format": form, "quantization_status": "compressed"}
    return common | {"config_groups": {"group_0": group}, "ignore": list(ignore), **more}


def random_module(settings, shape):
    """The stored tensors by suffix, and the weight that they stand for."""
    group = settings.get("config_groups", {}).get("group_0", {})
    strategy, (*experts, rows, columns) = group.get("weights", {}).get("strategy"), shape
    if strategy == "tensor_group":
        codes = torch.randint(16, shape)
        scale = (torch.rand(*experts, rows, columns // 16) + 0.5).to(torch.float8_e4m3fn)
        joined = scale.float() / torch.tensor([37.0])  # First, as compressed-tensors does.
        weight = FP4[codes % 8] * (1 - 2 * (codes // 8)) * joined.repeat_interleave(16, -1)
        packed = (codes[..., ::2] + 16 * codes[..., 1::2]).to(torch.uint8)
        return {"weight_packed": packed, "weight_scale": scale, "weight_global_scale": torch.tensor([37.0])}, weight
    codes = torch.randn(shape).to(torch.float8_e4m3fn)
    if block := settings.get("weight_block_size"):
        scale = (torch.rand(*experts, -(-rows // block[0]), -(-columns // block[1])) + 0.5) / 10
        spread = scale.repeat_interleave(block[0], -2).repeat_interleave(block[1], -1)[..., :rows, :columns]
        return {"weight": codes, "weight_scale_inv": scale}, codes.float() * spread
    scale = ((torch.rand((*experts, rows, 1) if strategy == "channel" else (1,)) + 0.5) / 10).bfloat16()
    stored = {"weight": codes, "weight_scale": scale}
    if settings.get("activation_scheme") == "static" or group.get("input_activations", {}).get("dynamic") is False:
        stored["input_scale"] = torch.tensor([columns / 1024]).bfloat16()  # Parts that share an input agree.
    return stored, codes.float() * scale.float()


def quantized(source, folder, settings, modules=r"_proj$"):
    """A copy with the matching modules quantised at random and the rest listed, and the tensors of its plain twin."""
    torch.manual_seed(0)
    plain, stored = load(source), {}
    for name, tensor in list(plain.items()):
        module = name.removesuffix(".weight")
        if module != name and re.search(modules, module):
            parts, plain[name] = random_module(settings, tuple(tensor.shape))
            stored |= {f"{module}.{suffix}": part for suffix, part in parts.items()}
        else:
            stored[name] = tensor
        if settings.get("kv_cache_scheme") and module.endswith((".k_proj", ".v_proj")) and module != name:
            stored[module.removesuffix("proj") + "scale"] = (torch.rand(1) / 10).bfloat16()
    listed = {"modules_to_not_convert" if settings["quant_method"] == "fp8" else "ignore": left_plain(source, modules)}
    return save(folder, stored, config_of(source) | {"quantization_config": settings | listed}), plain


def resized(case, folder, **sizes):
    """A random plain model like a golden case, with sizes that hold whole blocks."""
    folder.mkdir(parents=True)
    config = config_of(source_of(case)) | sizes | {"quantization_config": None}
    (folder / "config.json").write_text(json.dumps(config))
    synth(folder / "config.json", folder / "plain")
    return folder / "plain"


def left_plain(source, modules):
    """The names of the modules with a matrix that `quantized` would leave alone."""
    names = [
        name.rpartition(".")[0] for name, tensor in load(source).items() if tensor.ndim > 1 and "_weight" not in name
    ]
    return sorted({"lm_head", *(name for name in names if not re.search(modules, name))})
