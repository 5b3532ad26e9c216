"""Writes a variant's source folder. Values depend only on a tensor's name and shape, on any machine."""

import hashlib
import json
import math
import re

import numpy as np
import torch
from safetensors.torch import save_file

NEVER_QUANTISED = r"embed|lm_head|shared_head|eh_proj|mtp\.fc|conv1d|conv\.conv|patch_conv|(\.|expert_)gate\.weight"
FP8_LARGEST = 448.0


def write_source(variant, shapes, folder):
    config = variant.full_config()
    tensors = {name: values(name, shape) for name, shape in sorted(shapes.items())}
    if variant.fp8:
        config["quantization_config"] = quantise(tensors, **variant.fp8) | config.get("quantization_config", {})
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config, indent=2))
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    return folder


def uniform_noise(name, shape):
    """Between -1 and 1."""
    stream = hashlib.shake_128(name.encode()).digest(2 * math.prod(shape))
    return torch.from_numpy(np.frombuffer(stream, "<i2").astype(np.float32)).reshape(shape) / 2**15


def values(name, shape):
    noise = uniform_noise(name, shape)
    if name.endswith("e_score_correction_bias"):
        return noise / 8
    if name.endswith("bias"):
        return (noise / 4).bfloat16()
    if len(shape) == 1 or "norm" in name.split(".")[-2]:
        return (1 + noise / 2).bfloat16()
    inputs = shape[-1] if len(shape) <= 3 else math.prod(shape[1:])
    return (noise * math.sqrt(3 / inputs)).bfloat16()


def quantise(tensors, block, keep=NEVER_QUANTISED, listed_in=None):
    """Replaces matrices by block FP8 codes and scales, and returns the config's account of that."""
    kept = []
    for name, tensor in list(tensors.items()):
        if tensor.ndim == 1:
            continue
        if re.search(f"{NEVER_QUANTISED}|{keep}", name):
            kept.append(name.removesuffix(".weight"))
        else:
            tensors[name], tensors[f"{name}_scale_inv"] = codes_and_scales(name, tensor.float(), block)
    account = {"quant_method": "fp8", "fmt": "e4m3", "activation_scheme": "dynamic", "weight_block_size": [block] * 2}
    return account | ({listed_in: sorted({"lm_head", *kept})} if listed_in else {})


def codes_and_scales(name, matrix, block):
    rows, columns = matrix.shape[-2:]
    padded = torch.nn.functional.pad(matrix, (0, -columns % block, 0, -rows % block))
    tiles = padded.unflatten(-1, (-1, block)).unflatten(-3, (-1, block))
    # Every block has nearly the same largest value. Headroom that varies keeps a misplaced scale from passing.
    largest = tiles.abs().amax((-3, -1))
    headroom = 2 + uniform_noise(f"{name}_scale_inv", largest.shape)
    scales = largest * headroom / FP8_LARGEST
    codes = (tiles / scales[..., :, None, :, None]).reshape(padded.shape)[..., :rows, :columns]
    return codes.contiguous().to(torch.float8_e4m3fn), scales
