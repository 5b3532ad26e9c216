"""Where vLLM holds each kind of block."""

from weightsmith.reference.binding import Binding
from weightsmith.reference.by_role import BindBlock, Members, as_published, module_of
from weightsmith.reference.layouts.vllm import attention, experts, mixers
from weightsmith.reference.layouts.vllm.fusing import fuse


def _vocabulary(binding: Binding, members: Members) -> None:
    for weight in members.values():
        binding.hold(weight.name, weight, rows=-(-weight.rows // 64) * 64)


def _mlp(binding: Binding, members: Members) -> None:
    if "gate" in members:
        fuse(binding, f"{module_of(members['gate'], 2)}.gate_up_proj", members, "gate", "up")


BLOCKS: dict[str, BindBlock] = {
    **dict.fromkeys(("norm", "projection", "short_convolution", "residual_mix", "draft"), as_published),
    "vocabulary": _vocabulary,
    "mlp": _mlp,
    "attention": attention.attention,
    "tower_attention": attention.bare_attention,
    "latent_attention": attention.latent_attention,
    "head_gains": attention.head_gains,
    "router": experts.router,
    "experts": experts.experts,
    "input_major_experts": experts.input_major_experts,
    "shared_expert": experts.shared_expert,
    "mamba": mixers.mamba,
    "mamba2": mixers.mamba2,
    "delta_attention": mixers.delta_attention,
    "gated_delta_net": mixers.gated_delta_net,
}
BLOCKS_0_8 = BLOCKS | {
    "attention": attention.bare_attention,
    "head_gains": as_published,
    "mamba": mixers.mamba_by_channel,
}
