"""A model as each release of torchtitan saves it, and as the code of Meta and Mistral does, from which it began."""

from dataclasses import dataclass, replace

import torch

from weightsmith.checkpoint.layout_names import CONSOLIDATED, TITAN_0_2, TITAN_0_3, TITAN_0_4
from weightsmith.reference.binding import Binding
from weightsmith.reference.by_role import BundledLayout, Members, as_published, bind_blocks
from weightsmith.reference.layouts._trained import begin, finish, grouped_order, halves_first, layer_of, routing_bias

_NUMBERS = {"gate": "w1", "down": "w2", "up": "w3"}
_COS_SIN_ROPE = ("Qwen3ForCausalLM", "Qwen3MoeForCausalLM")
"""The others multiply complex numbers, made of adjacent rows."""


@dataclass(frozen=True)
class Release:
    name: str
    head: str = "output"
    qkv: str = "attention"
    mixture: str = "moe"
    gate: str = "router.gate"
    bias: str = "expert_bias"
    experts: tuple[str, ...] = ("experts.w1", "experts.w2", "experts.w3")
    """Gate, down and up; or with `fused`, gate with up and then down."""
    latent_up: str = "wkv_b"
    fused: bool = False

    def __call__(self, binding: Binding) -> None:
        begin(binding)
        blocks = {"attention": self._attention, "mlp": self._mlp, "shared_expert": self._mlp, "router": self._router}
        plain = dict.fromkeys(("vocabulary", "norm", "latent_attention"), as_published)
        bind_blocks(binding, self.name, {**plain, **blocks, "experts": self._experts})
        binding.ignore(r"freqs_cis|rope\.freqs|mtp_layers\..*")
        finish(binding, self._names())

    def _names(self) -> dict[str, str]:
        return {
            r"^model\.": "",
            r"^embed_tokens\.": "tok_embeddings.",
            r"^lm_head\.": f"{self.head}.",
            r"\.input_layernorm\.": ".attention_norm.",
            r"\.post_attention_layernorm\.": ".ffn_norm.",
            r"\.self_attn\.": ".attention.",
            r"\.(q|o)_proj\.": r".w\1.",
            r"\.(q|kv)_a_layernorm\.": r".\1_norm.",
            r"\.q_(a|b)_proj\.": r".wq_\1.",
            r"\.kv_a_proj_with_mqa\.": ".wkv_a.",
            r"\.kv_b_proj\.": f".{self.latent_up}.",
        }

    def _attention(self, binding: Binding, members: Members) -> None:
        at, parts = f"layers.{layer_of(members)}.{self.qkv}", members.all("q", "k", "v")
        adjacent, keys = binding.config.config.architecture not in _COS_SIN_ROPE, members["k"]
        if self.fused:
            order = grouped_order(parts, keys.heads, keys.rows // keys.heads, adjacent)
            binding.hold(f"{at}.wqkv.weight", *parts, order=order)
            return
        for member, weight in zip("qkv", parts, strict=True):
            turned = halves_first(torch.arange(weight.rows).view(weight.heads, -1)).flatten()
            binding.hold(f"{at}.w{member}.weight", weight, order=turned if adjacent and member != "v" else None)

    def _mlp(self, binding: Binding, members: Members) -> None:
        module = "feed_forward" if members.kind == "mlp" else f"{self.mixture}.shared_experts"
        at = f"layers.{layer_of(members)}.{module}"
        for member, name in _NUMBERS.items():
            binding.hold(f"{at}.{name}.weight", members[member])
        if self.fused:
            binding.hold(f"{at}.w13.weight", *members.all("gate", "up"), shape=(2, *members["gate"].shape))

    def _router(self, binding: Binding, members: Members) -> None:
        at = f"layers.{layer_of(members)}.{self.mixture}"
        binding.hold(f"{at}.{self.gate}.weight", members["weight"])
        routing_bias(binding, members, f"{at}.{self.bias}")

    def _experts(self, binding: Binding, members: Members) -> None:
        names, gate = [f"layers.{layer_of(members)}.{self.mixture}.{name}" for name in self.experts], members["gate"]
        if self.fused:
            binding.hold(names[0], gate, members["up"], shape=(gate.experts, 2, *gate.shape))
            binding.hold(names[1], members["down"])
            return
        for name, member in zip(names, _NUMBERS, strict=True):
            binding.hold(name, members[member])


_FIRST = Release(TITAN_0_2)
_SECOND = Release(
    TITAN_0_3,
    head="lm_head",
    qkv="attention.qkv_linear",
    bias="expert_bias_E",
    experts=tuple(f"routed_experts.inner_experts.{name}" for name in ("w1_EFD", "w2_EDF", "w3_EFD")),
)
_THIRD = replace(
    _SECOND,
    name=TITAN_0_4,
    mixture="feed_forward",
    experts=("routed_experts.w13.weight", "routed_experts.w2.weight"),
    latent_up="inner_attention.wkv_b",
    fused=True,
)
_PUBLISHERS = Release(
    CONSOLIDATED,
    mixture="feed_forward",
    gate="gate",
    experts=tuple(f"experts.{{e}}.{name}.weight" for name in _NUMBERS.values()),
)
_TRAINED = ["LlamaForCausalLM", *_COS_SIN_ROPE, "DeepseekV3ForCausalLM"]

LAYOUTS = {
    **{release.name: BundledLayout(release, only=_TRAINED) for release in (_FIRST, _SECOND, _THIRD)},
    CONSOLIDATED: BundledLayout(_PUBLISHERS, only=["LlamaForCausalLM", "MistralForCausalLM", "MixtralForCausalLM"]),
}
