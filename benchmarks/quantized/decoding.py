"""A stored copy's float32 values, as the library that wrote it decodes them, and how well that model runs."""

import hashlib
import json
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from libraries import load
from safetensors.torch import load_file, save_file


def compressed_tensors(parts, config, source_shape):
    from compressed_tensors.compressors import BaseCompressor
    from compressed_tensors.compressors.nvfp4.helpers import unpack_fp4_from_uint8
    from compressed_tensors.quantization import QuantizationScheme, dequantize

    scheme = QuantizationScheme.model_validate(config["config_groups"]["group_0"])
    if config["format"] == "nvfp4-pack-quantized":  # its compressor rounds to bfloat16
        packed, scale = parts["weight_packed"], parts["weight_scale"].float()
        codes = unpack_fp4_from_uint8(packed, len(packed), 2 * packed.shape[1], torch.float32)
        return dequantize(codes, scale, args=scheme.weights, global_scale=parts["weight_global_scale"])
    codec = BaseCompressor.get_value_from_registry(config["format"])
    wide = {name: part.float() if part.dtype in (torch.bfloat16, torch.half) else part for name, part in parts.items()}
    return codec.decompress(wide, scheme)["weight"]


def gptq(parts, config, source_shape):
    from auto_round_extension.torch.qlinear_torch_zp import QuantLinear

    outputs, inputs = source_shape
    layer = QuantLinear(config["bits"], config["group_size"], inputs, outputs, False)
    layer.qweight, layer.qzeros, layer.scales = parts["qweight"], parts["qzeros"], parts["scales"].float()
    # Given an index, it fails on a layer with more outputs than inputs. It writes only the plain one.
    assert torch.equal(parts["g_idx"], torch.arange(inputs, dtype=torch.int32) // layer.group_size)
    return layer(torch.eye(inputs)).T


def awq(parts, config, source_shape):
    from auto_round.export.export_to_awq.utils import dequantize_gemm

    return dequantize_gemm(parts["qweight"], parts["qzeros"], parts["scales"].float(), 4, config["group_size"]).T


def bitsandbytes(parts, config, source_shape):
    from bitsandbytes import functional

    if "SCB" in parts:
        return functional.int8_vectorwise_dequant(parts["weight"], parts["SCB"])
    own = {name.removeprefix("weight."): part for name, part in parts.items() if name.startswith("weight.")}
    state = functional.QuantState.from_dict(own, torch.device("cpu"))
    state.dtype = torch.float32
    return functional.dequantize_4bit(parts["weight"], state)


def modelopt(parts, config, source_shape):
    from modelopt.torch.quantization.qtensor import FP8QTensor, NVFP4QTensor

    weight, scale = parts["weight"], parts["weight_scale"]
    if "weight_scale_2" not in parts:
        return FP8QTensor(weight.shape, torch.float32, weight).dequantize(scale=scale)
    packed = NVFP4QTensor(source_shape, torch.float32, weight)
    return packed.dequantize(scale=scale, double_scale=parts["weight_scale_2"], block_sizes={-1: 16})


DECODERS = {"compressed-tensors": compressed_tensors, "gptq": gptq, "awq": awq}
DECODERS |= {"bitsandbytes": bitsandbytes, "modelopt": modelopt}
MARKS = (".weight_scale", ".qweight", ".weight.absmax", ".SCB")


def tensors_in(folder):
    return {name: tensor for path in folder.glob("*.safetensors") for name, tensor in load_file(path).items()}


def decode(copy, source):
    """(the decoded matrices, the tensors that are stored plain)"""
    config = json.loads((copy / "config.json").read_text())["quantization_config"]
    stored, shapes = tensors_in(copy), {name: tensor.shape for name, tensor in tensors_in(source).items()}
    decoded = {}
    for module in sorted(name.removesuffix(mark) for name in stored for mark in MARKS if name.endswith(mark)):
        own = [name for name in stored if name.startswith(f"{module}.") and name != f"{module}.bias"]
        parts = {name.removeprefix(f"{module}."): stored.pop(name) for name in own}
        weight = f"{module}.weight"
        decoded[weight] = DECODERS[config["quant_method"]](parts, config, shapes.get(weight)).float().contiguous()
    return decoded, stored


def digests(decoded):
    return {
        name: {"shape": list(weight.shape), "sha256": hashlib.sha256((weight + 0.0).numpy().tobytes()).hexdigest()}
        for name, weight in decoded.items()
    }


@torch.no_grad()
def divergence(decoded, plain, source, ids):
    """Mean KL from the source, in nats a token. A copy that its own library broke is no honest copy."""
    original = load(source, dtype=torch.float32)
    if original.config.model_type == "gpt2":  # Conv1D layers are quantised as Linear ones
        decoded = {name: weight.T.contiguous() for name, weight in decoded.items()}
    with TemporaryDirectory() as scratch:
        shutil.copy(source / "config.json", scratch)
        save_file(decoded | plain, Path(scratch, "model.safetensors"), {"format": "pt"})
        copy = load(scratch, dtype=torch.float32)
        p, q = (model(ids).logits.log_softmax(-1) for model in (original, copy))
    return (p.exp() * (p - q)).sum(-1).mean().item()
