"""Megatron's GPT model, under the keys of a `torch_dist` checkpoint with its layers numbered."""

import re
from dataclasses import replace

import torch

from weightsmith.checkpoint.layout_names import MEGATRON
from weightsmith.reference.binding import Binding
from weightsmith.reference.by_role import BundledLayout, Members, as_published, bind_blocks
from weightsmith.reference.layouts._trained import begin, finish, grouped_order, halves_first, layer_of, routing_bias

_NAMES = {
    r"^model\.embed_tokens\.": "embedding.word_embeddings.",
    r"^lm_head\.": "output_layer.",
    r"^model\.norm\.": "decoder.final_layernorm.",
    r"^model\.layers\.": "decoder.layers.",
    r"\.post_attention_layernorm\.": ".pre_mlp_layernorm.",
    r"\.self_attn\.": ".self_attention.",
    r"\.o_proj\.": ".linear_proj.",
    r"\.q_proj\.": ".linear_q_proj.",
    r"\.(q|k|kv)_(norm|a_layernorm)\.": r".\1_layernorm.",
    r"\.(q|kv)_a_proj(_with_mqa)?\.": r".linear_\1_down_proj.",
    r"\.(q|kv)_b_proj\.": r".linear_\1_up_proj.",
}
_FED_BY = {
    "input_layernorm": "self_attention.linear_qkv",
    "pre_mlp_layernorm": "mlp.linear_fc1",
    "q_layernorm": "linear_q_up_proj",
    "kv_layernorm": "linear_kv_up_proj",
}
"""Transformer Engine may hold a norm inside the projection after it."""


def _vocabulary(binding: Binding, members: Members) -> None:
    """The padding is initialised and trained like any other row."""
    for weight in members.values():
        if (rows := binding.trainer_settings.get("padded_vocab_size", 0)) > weight.rows:
            binding.hold(weight.name, weight, rows=rows, zero_padding=False)


def _attention(binding: Binding, members: Members) -> None:
    at, keys = f"decoder.layers.{layer_of(members)}.self_attention", members["k"]
    adjacent, size = bool(binding.trainer_settings.get("rotary_interleaved")), keys.rows // keys.heads
    for ending, role in (("weight", ""), ("bias", ".bias")):
        if f"q{role}" in members:
            parts = members.all(f"q{role}", f"k{role}", f"v{role}")
            binding.hold(f"{at}.linear_qkv.{ending}", *parts, order=grouped_order(parts, keys.heads, size, adjacent))
    if adjacent:  # A head is normed before it is turned.
        for gain in filter(None, map(members.get, ("q_norm", "k_norm"))):
            binding.hold(gain.name, gain, order=halves_first(torch.arange(size)))


def _gated(binding: Binding, members: Members) -> None:
    module = {"mlp": "mlp", "shared_expert": "mlp.shared_experts", "experts": "mlp.experts.experts"}[members.kind]
    at = f"decoder.layers.{layer_of(members)}.{module}"
    for ending, role in (("weight", ""), ("bias", ".bias")):
        if f"down{role}" in members:
            binding.hold(f"{at}.linear_fc1.{ending}", *members.all(f"gate{role}", f"up{role}"))
            binding.hold(f"{at}.linear_fc2.{ending}", members[f"down{role}"])


def _router(binding: Binding, members: Members) -> None:
    at = f"decoder.layers.{layer_of(members)}.mlp.router"
    binding.hold(f"{at}.weight", members["weight"])
    routing_bias(binding, members, f"{at}.expert_bias")


def _norms(binding: Binding) -> None:
    offset = 1.0 if binding.trainer_settings.get("layernorm_zero_centered_gamma") else 0.0
    for stored in list(binding.tensors()):
        if found := re.fullmatch(r"(.*)\.(\w+_layernorm)\.weight", stored.name):
            fused = f"{found[1]}.{_FED_BY.get(found[2])}.layer_norm_weight"
            binding.put(replace(stored, name=fused if fused in binding.headers else stored.name, offset=offset))


def megatron(binding: Binding) -> None:
    begin(binding)
    blocks = {"vocabulary": _vocabulary, "attention": _attention, "router": _router}
    plain = dict.fromkeys(("norm", "latent_attention"), as_published)
    bind_blocks(binding, MEGATRON, {**plain, **blocks, **dict.fromkeys(("mlp", "shared_expert", "experts"), _gated)})
    binding.ignore(r"mtp\..*")
    finish(binding, _NAMES)
    _norms(binding)


_FAMILIES = ("Llama", "Mistral", "Mixtral", "Qwen2", "Qwen3", "Qwen3Moe", "DeepseekV3")
LAYOUTS = {MEGATRON: BundledLayout(megatron, only=[f"{family}ForCausalLM" for family in _FAMILIES])}
