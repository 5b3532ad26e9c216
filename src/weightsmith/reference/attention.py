"""Causal softmax attention with grouped keys and values."""

from dataclasses import dataclass

import torch
from torch import Tensor

from weightsmith.reference.blocks import Linear
from weightsmith.reference.model import Model, Module
from weightsmith.reference.rope import Rope
from weightsmith.reference.run import Run
from weightsmith.reference.settings import Settings


def attend(q: Tensor, k: Tensor, v: Tensor, window: int | None = None) -> Tensor:
    """All are [batch, positions, heads, size]. A query sees `window` keys, its own included."""
    positions, mask = q.shape[1], None
    if window is not None and window < positions:
        mask = torch.ones(positions, positions, dtype=torch.bool, device=q.device).tril().triu(1 - window)
    group = q.shape[2] // k.shape[2]
    k, v = k.repeat_interleave(group, 2), v.repeat_interleave(group, 2)
    mixed = torch.nn.functional.scaled_dot_product_attention(
        q.transpose(1, 2), k.transpose(1, 2), v.transpose(1, 2), mask, is_causal=mask is None
    )
    return mixed.transpose(1, 2)


def limit_positions(model: Model, most: int) -> None:
    """For a setting whose effect on longer inputs is not computed."""
    model.positions = min(most, model.positions or most)


@dataclass(frozen=True)
class Heads:
    queries: int
    keys: int
    size: int

    def checked(self, config: Settings) -> "Heads":
        if self.queries % self.keys:
            config.reject("num_attention_heads", f"a multiple of the {self.keys} key-value heads")
        return self


class Attention:
    """With `query_gate`, each head of q_proj holds its query and then a gate for its output."""

    def __init__(
        self,
        model: Model,
        name: str,
        width: int,
        heads: Heads,
        rope: Rope,
        window: int | None = None,
        *,
        qkv_bias: bool = False,
        output_bias: bool = False,
        query_gate: bool = False,
    ) -> None:
        def project(part: str, count: int, size: int, rotary: int) -> Linear:
            return Linear(
                model,
                f"{name}.{part}_proj",
                count * size,
                width,
                "rows" if part == "q" else "shared heads",
                bias=qkv_bias,
                heads=count,
                rotary=rotary,
                role=f"attention.{part}",
            )

        self.q = project("q", heads.queries, heads.size * (1 + query_gate), rope.width)
        self.k = project("k", heads.keys, heads.size, rope.width)
        self.v = project("v", heads.keys, heads.size, 0)
        self.o = Linear(
            model, f"{name}.o_proj", width, heads.queries * heads.size, "columns", bias=output_bias, role="attention.o"
        )
        self.heads, self.rope, self.window, self.query_gate = heads, rope, window, query_gate
        self.norms: tuple[Module, Module] | None = None
        """For queries and keys, applied per head before the rotation."""
        self.head_gate: Module | None = None
        """Gives one gate logit for each head."""
        if window is not None:
            model.windows.add(window)
        if isinstance(rope, Rope) and rope.positions:  # A plugin may bring a rotation of its own.
            limit_positions(model, rope.positions)

    def __call__(self, run: Run, x: Tensor) -> Tensor:
        q = self.q(run, x).unflatten(-1, (self.heads.queries, -1))
        k = self.k(run, x).unflatten(-1, (self.heads.keys, -1))
        v = self.v(run, x).unflatten(-1, (self.heads.keys, -1))
        gate = self.head_gate(run, x)[..., None] if self.head_gate else None
        if self.query_gate:
            q, gate = q.chunk(2, -1)
        if self.norms:
            q, k = self.norms[0](run, q), self.norms[1](run, k)
        mixed = attend(self.rope(q), self.rope(k), v, self.window)
        return self.o(run, (mixed if gate is None else mixed * gate.sigmoid()).flatten(-2))
