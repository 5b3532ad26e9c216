"""Where vLLM holds the layers that mix positions without attention."""

import torch

from weightsmith.checkpoint.quantization import read_quantization
from weightsmith.reference.binding import Binding
from weightsmith.reference.by_role import Members, module_of
from weightsmith.reference.codecs.holding import ScaledOtherwise
from weightsmith.reference.layouts.vllm.fusing import fuse
from weightsmith.reference.weight import Weight
from weightsmith.support.errors import InputError


def gated_delta_net(binding: Binding, members: Members) -> None:
    if "qkv" in members:
        fuse(binding, f"{members.within}.in_proj_qkvz", members, "qkv", "z")
        fuse(binding, f"{members.within}.in_proj_ba", members, "b", "a")
    binding.hold(members["log_rate"].name, members["log_rate"], float32="kept")


def mamba2(binding: Binding, members: Members) -> None:
    groups = members["conv"].runs[-1].heads
    if groups > 1 and groups % binding.ranks:
        path, ranks = binding.config.config.path, binding.ranks
        raise InputError(f"{path}: vLLM cannot deal {groups} groups of Mamba states to {ranks} ranks.")
    binding.hold(f"{members.within}.A", members["log_rate"], exponential=True, float32="required")


def delta_attention(binding: Binding, members: Members) -> None:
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


def mamba(binding: Binding, members: Members) -> None:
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


def mamba_by_channel(binding: Binding, members: Members) -> None:
    at, z = _mamba_selectors(binding, members), members["z"]
    order = torch.arange(2 * z.rows).view(z.heads, 2, -1).transpose(0, 1).flatten()  # Each head's z, then its x.
    binding.hold(f"{at}.in_proj.weight", *members.all("z", "x"), order=order)
    binding.hold(f"{at}.A", members["A"], float32="kept")
