"""How a bundled layout serves every family: it says once, for each kind of block, where that block's weights are.

A weight's role is `kind.member`. These are the kinds, with their members:

    vocabulary       embedding, head, table, and a draft's: own_head, or draft_embedding and draft_head if optional
    norm             attention, mlp, after_attention, after_mlp, final, token, hidden
    attention        q, k, v, qkv, grouped_qkv, o (each may have a `.bias`), q_norm, k_norm, head_gate, sinks
    head_gains       q, k
    mlp              gate, up, gate_up, down (each may have a `.bias`)
    router           weight, bias
    experts          gate, up, gate_up, down
    shared_expert    gate, up, down, output_gate
    residual_mix     norm, score
    mamba            z, x, conv, B, C, dt, B_norm, C_norm, dt_norm, step, step_bias, A, D, out
    delta_attention  q, k, v, q_conv, k_conv, v_conv, beta, f_a, f_b, g_a, g_b, log_rate, step_bias, norm, out
    draft            input

`anatomy/` gives the members of the kinds that only transformers' models have: tower_attention, latent_attention,
input_major_experts, projection, mamba2, gated_delta_net and short_convolution.
"""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import TypeVar

from weightsmith.reference.binding import Binding, Layout
from weightsmith.reference.model import Block
from weightsmith.reference.weight import Weight
from weightsmith.support.errors import InputError

Entry = TypeVar("Entry")


@dataclass(frozen=True)
class BundledLayout:
    bind: Layout
    only: Collection[str] = ()
    """The architectures that it is for; none means all."""
    otherwise: Layout | None = None
    """For any other model that transformers runs."""


class Members(dict[str, Weight]):
    """The weights of one kind that a block declares, by member."""

    def __init__(self, block: Block, kind: str, within: str) -> None:
        self.block, self.kind, self.within = block, kind, within

    def all(self, *members: str) -> list[Weight]:
        return [self[member] for member in members]


BindBlock = Callable[[Binding, Members], None]


def bind_blocks(binding: Binding, layout: str, table: Mapping[str, BindBlock]) -> None:
    """Blocks whose weights the layout has left out are passed over."""
    for block in binding.model.blocks:
        for members in members_of(block):
            if not all(weight.name in binding.stored for weight in members.values()):
                continue
            if (kind := members.kind) not in table:
                raise InputError(
                    f"{binding.config.config.path}: the reference's {layout} layout has no block of the kind "
                    f"{kind!r}, which {next(iter(members.values())).name} is in. Supply a binding with --plugin FILE."
                )
            table[kind](binding, members)


def members_of(block: Block) -> list[Members]:
    """A weight without a role is held as it is published."""
    found: dict[tuple[str, str], Members] = {}
    for weight in (weight for weight in block.own if weight.role):
        kind, _, member = weight.role.partition(".")
        found.setdefault((kind, weight.within), Members(block, kind, weight.within))[member] = weight
    return list(found.values())


def as_published(binding: Binding, members: Members) -> None:
    """For a kind whose weights keep their own names."""


def module_of(weight: Weight, up: int) -> str:
    """A weight's published name without its last `up` segments."""
    return weight.name.rsplit(".", up)[0]


def by_architecture(table: Mapping[str | tuple[str, ...], Entry]) -> dict[str, Entry]:
    """For a table in which several architectures may share a key."""
    return {name: entry for key, entry in table.items() for name in ([key] if isinstance(key, str) else key)}
