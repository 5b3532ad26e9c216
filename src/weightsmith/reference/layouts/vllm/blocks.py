"""Where vLLM holds each kind of block."""

from dataclasses import replace

import torch

from weightsmith.checkpoint.quantization import read_quantization
from weightsmith.reference.binding import Binding
from weightsmith.reference.by_role import BindBlock, Members, as_published, module_of
from weightsmith.reference.codecs.components import component_name, holds
from weightsmith.reference.codecs.holding import ScaledOtherwise
from weightsmith.reference.layouts.vllm.overrides import overrides_for
from weightsmith.reference.stored import Buffer
from weightsmith.reference.weight import Weight

_BUFFERS = [Buffer(f"_{name}_scale", (), 1.0, ("F32",)) for name in ("q", "k", "v", "prob")]
_QUANTIZED_BUFFERS = {
    "fp8": [Buffer(f"{name}_scale", (), -1.0) for name in ("q", "k", "v", "prob")],
    "compressed-tensors": [
        Buffer("q_scale", (1,), -1.0),
        Buffer("k_scale", (1,), 1.0),
        Buffer("v_scale", (1,), 1.0),
        *(Buffer(f"{name}_zero_point", (1,), 0.0) for name in "qkv"),
    ],
}


def _vocabulary(binding: Binding, members: Members) -> None:
    for weight in members.values():
        binding.hold(weight.name, weight, rows=-(-weight.rows // 64) * 64)


def _fuse(binding: Binding, name: str, members: Members, *parts: str) -> None:
    binding.hold(f"{name}.weight", *members.all(*parts))
    if f"{parts[0]}.bias" in members:
        binding.hold(f"{name}.bias", *members.all(*(f"{part}.bias" for part in parts)))


def _bare_attention(binding: Binding, members: Members) -> None:
    _fuse(binding, f"{module_of(members['q'], 2)}.qkv_proj", members, "q", "k", "v")


def _attention(binding: Binding, members: Members) -> None:
    _bare_attention(binding, members)
    quantization, at = read_quantization(binding.config.config), module_of(members["q"], 2)
    # PLaMo 2, whose attention has a gain for each head, gives the layer inside no quantisation settings.
    bare = any(weight.role.startswith("head_gains.") for weight in members.block.own)
    for buffer in _BUFFERS + (_QUANTIZED_BUFFERS[quantization.method] if quantization and not bare else []):
        binding.buffers.append(replace(buffer, name=f"{at}.attn.{buffer.name}", beside=members["q"]))


def _head_gains(binding: Binding, members: Members) -> None:
    for member, weight in members.items():
        binding.hold(f"{module_of(weight, 1)}.{member}_norm.weight", weight)


def _mlp(binding: Binding, members: Members) -> None:
    _fuse(binding, f"{module_of(members['gate'], 2)}.gate_up_proj", members, "gate", "up")


def _mixture(members: Members) -> str:
    """The module that holds the routed experts of the same block."""
    return next(module_of(weight, 4) for weight in members.block.own if weight.role == "experts.gate")


def _router(binding: Binding, members: Members) -> None:
    binding.hold(f"{_mixture(members)}.experts.gate.weight", members["weight"])
    if "bias" in members:
        binding.hold(f"{_mixture(members)}.{overrides_for(binding).router_bias}", members["bias"], float32="required")


def _experts(binding: Binding, members: Members) -> None:
    at, quantization = f"{_mixture(members)}.experts.routed_experts", read_quantization(binding.config.config)
    for name, parts in (("w13_weight", members.all("gate", "up")), ("w2_weight", members.all("down"))):
        stored = ScaledOtherwise(f"{at}.{name}", tuple(parts), joint_input=True)
        binding.put(stored)
        if quantization and not quantization.nvfp4_inputs and holds(binding, stored, "weight_global_scale"):
            # vLLM registers these for weight-only NVFP4 too, and never fills or reads them.
            unused = component_name(stored, "input_global_scale")
            binding.buffers.append(Buffer(unused, stored.scalars_shape, None, beside=parts[0]))


def _shared_expert(binding: Binding, members: Members) -> None:
    if "gate" not in members:  # A width of 0 leaves only its gate, which the routed experts' module then holds.
        gate = members["output_gate"]
        binding.hold(f"{module_of(gate, 2)}.experts.shared_expert_gate.weight", gate)
        return
    at = f"{_mixture(members)}.experts._shared_experts._layer"  # Of its two names, vLLM saves the first in order.
    _fuse(binding, f"{at}.gate_up_proj", members, "gate", "up")
    _fuse(binding, f"{at}.down_proj", members, "down")
    if "output_gate" in members:
        _fuse(binding, f"{at}.expert_gate", members, "output_gate")


def _delta_attention(binding: Binding, members: Members) -> None:
    at = module_of(members["q"], 2)
    parts, quantization = members.all("q", "k", "v", "beta", "f_a"), read_quantization(binding.config.config)
    partial_blocks = quantization is not None and quantization.method == "fp8"
    binding.put(ScaledOtherwise(f"{at}.in_proj_qkvgfab.weight", tuple(parts), partial_blocks=partial_blocks))
    binding.hold(f"{at}.conv1d.weight", *members.all("q_conv", "k_conv", "v_conv"), float32="required")
    binding.hold(f"{at}.A_log", members["log_rate"], float32="required")
    binding.hold(f"{at}.dt_bias", members["step_bias"], float32="required")


def _mamba_selectors(binding: Binding, members: Members) -> str:
    at = module_of(members["z"], 2)
    binding.put(ScaledOtherwise(f"{at}.bcdt_proj.weight", tuple(members.all("B", "C", "dt")), one_module=True))
    for name in ("B", "C", "dt"):
        binding.hold(f"{at}.{name}_norm.weight", members[f"{name}_norm"])
    return at


def _mamba(binding: Binding, members: Members) -> None:
    at = _mamba_selectors(binding, members)
    binding.hold(f"{at}.in_proj.weight", *members.all("z", "x"))
    _one_per_head(binding, f"{at}.A", members["A"], float32=True)
    _one_per_head(binding, f"{at}.D", members["D"], float32=False)


def _one_per_head(binding: Binding, name: str, weight: Weight, float32: bool) -> None:
    repeats = weight.rows * weight.columns // weight.heads
    binding.hold(
        name,
        weight,
        shape=(weight.heads,),
        arrange=lambda values: values.repeat_interleave(repeats),
        float32="kept" if float32 else None,
    )


def _mamba_by_channel(binding: Binding, members: Members) -> None:
    at, z = _mamba_selectors(binding, members), members["z"]
    order = torch.arange(2 * z.rows).view(z.heads, 2, -1).transpose(0, 1).flatten()  # Each head's z, then its x.
    binding.hold(f"{at}.in_proj.weight", *members.all("z", "x"), order=order)
    binding.hold(f"{at}.A", members["A"], float32="kept")


BLOCKS: dict[str, BindBlock] = {
    "vocabulary": _vocabulary,
    "norm": as_published,
    "attention": _attention,
    "head_gains": _head_gains,
    "mlp": _mlp,
    "router": _router,
    "experts": _experts,
    "shared_expert": _shared_expert,
    "residual_mix": as_published,
    "mamba": _mamba,
    "delta_attention": _delta_attention,
    "draft": as_published,
}
BLOCKS_0_8 = BLOCKS | {"attention": _bare_attention, "head_gains": as_published, "mamba": _mamba_by_channel}
