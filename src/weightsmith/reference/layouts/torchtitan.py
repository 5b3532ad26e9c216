"""A model as torchtitan 0.2 trains it."""

import torch

from weightsmith.reference.binding import Binding
from weightsmith.reference.by_role import BundledLayout, Members, bind_blocks
from weightsmith.reference.layouts.hf import hf

_OUTSIDE_THE_LAYERS = {"embedding": "tok_embeddings", "head": "output", "final": "norm"}


def _plain(binding: Binding, members: Members) -> None:
    layer = members.block.layer
    names = {**_OUTSIDE_THE_LAYERS, "attention": f"layers.{layer}.attention_norm", "mlp": f"layers.{layer}.ffn_norm"}
    for member, weight in members.items():
        binding.hold(f"{names[member]}.weight", weight)


def _attention(binding: Binding, members: Members) -> None:
    for member in "qkvo":
        weight = members[member]
        # The trainer turns rows (2j, 2j + 1) of a head together; the equations turn (j, j + size/2).
        order = torch.arange(weight.rows).view(weight.heads, -1, 2).mT.flatten() if weight.rotary else None
        binding.hold(f"layers.{members.block.layer}.attention.w{member}.weight", weight, order=order)


def _mlp(binding: Binding, members: Members) -> None:
    for member, name in (("gate", "w1"), ("down", "w2"), ("up", "w3")):
        binding.hold(f"layers.{members.block.layer}.feed_forward.{name}.weight", members[member])


def torchtitan(binding: Binding) -> None:
    bind_blocks(binding, "torchtitan", {"vocabulary": _plain, "norm": _plain, "attention": _attention, "mlp": _mlp})
    binding.ignore("freqs_cis")
    hf(binding)


LAYOUTS = {"torchtitan": BundledLayout(torchtitan, only=["LlamaForCausalLM"])}  # Its others turn RoPE in other ways.
