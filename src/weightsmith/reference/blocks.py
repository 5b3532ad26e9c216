"""Layers that several families share. Each declares its weights on construction."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad, silu

from weightsmith.reference.model import Model, Module, State
from weightsmith.reference.run import Run
from weightsmith.reference.weight import EMBEDDING_ROLE, HEAD_ROLE, Split, Weight

EMBEDDING = "model.embed_tokens.weight"
HEAD = "lm_head.weight"


def rms(x: Tensor, eps: float) -> Tensor:
    return x * torch.rsqrt(x.square().mean(-1, keepdim=True) + eps)


def swiglu(gate: Tensor, up: Tensor, limit: float | None = None) -> Tensor:
    return silu(gate).clamp(max=limit) * up.clamp(-limit, limit) if limit else silu(gate) * up


def causal_convolution(x: Tensor, taps: Tensor) -> Tensor:
    """x [batch, positions, channels] with taps [channels, 1, K]; the last tap meets the current token."""
    positions, size = x.shape[1], taps.shape[-1]
    padded = pad(x, (0, 0, size - 1, 0))
    total = torch.zeros_like(x)
    for tap in range(size):
        total.addcmul_(padded[:, tap : tap + positions], taps[:, 0, tap])
    return total


class Linear:
    def __init__(
        self,
        model: Model,
        name: str,
        outputs: int,
        inputs: int,
        split: Split = None,
        *,
        bias: bool = False,
        heads: int = 0,
        rotary: int = 0,
        role: str = "",
    ) -> None:
        self.weight = model.weight(
            f"{name}.weight", outputs, inputs, split=split, heads=heads, rotary=rotary, role=role
        )
        self.bias = None
        if bias:
            split, role = None if split == "columns" else split, role and f"{role}.bias"
            self.bias = model.weight(f"{name}.bias", outputs, split=split, heads=heads, rotary=rotary, role=role)

    def __call__(self, run: Run, x: Tensor) -> Tensor:
        return self.strided(run, x).contiguous()

    def strided(self, run: Run, x: Tensor) -> Tensor:
        y = run.strided_linear(x, self.weight)
        return y + run.tensor(self.bias) if self.bias else y


def member_linear(model: Model, kind: str, at: str, member: str, name: str, *sizes: Any, **options: Any) -> Linear:
    """For a block with many members: `partial(member_linear, model, kind, at)` spares repeating those three."""
    return Linear(model, f"{at}.{name}", *sizes, role=f"{kind}.{member}", **options)


def member_weight(model: Model, kind: str, at: str, member: str, name: str, *shape: int, **options: Any) -> Weight:
    return model.weight(f"{at}.{name}", *shape, role=f"{kind}.{member}", **options)


class RmsNorm:
    """rms(x) * (offset + w), where the offset is one that every layout leaves to run time."""

    def __init__(self, weight: Weight, eps: float, offset: float = 0.0) -> None:
        self.weight, self.eps, self.offset = weight, eps, offset

    def __call__(self, run: Run, x: Tensor) -> Tensor:
        return rms(x, self.eps) * (self.offset + run.tensor(self.weight))


class GatedMlp:
    def __init__(
        self,
        model: Model,
        name: str,
        width: int,
        inner: int,
        *,
        bias: bool = False,
        limit: float | None = None,
        kind: str = "mlp",
    ) -> None:
        self.gate = Linear(model, f"{name}.gate_proj", inner, width, "rows", bias=bias, role=f"{kind}.gate")
        self.up = Linear(model, f"{name}.up_proj", inner, width, "rows", bias=bias, role=f"{kind}.up")
        self.down = Linear(model, f"{name}.down_proj", width, inner, "columns", bias=bias, role=f"{kind}.down")
        self.limit = limit

    def __call__(self, run: Run, x: Tensor) -> Tensor:
        if any(type(part) is not Linear for part in (self.gate, self.up, self.down)):  # A plugin has put in its own.
            return self.down(run, swiglu(self.gate(run, x), self.up(run, x), self.limit))
        return self.down(run, swiglu(self.gate.strided(run, x), self.up.strided(run, x), self.limit))


class Experts:
    """Gated MLPs, each run once on the tokens routed to it, and not read at all if there are none."""

    def __init__(self, model: Model, name: str, count: int, width: int, inner: int, limit: float | None = None) -> None:
        at = name + ".{e}"
        self.gate = model.weight(
            f"{at}.gate_proj.weight", inner, width, split="rows", experts=count, role="experts.gate"
        )
        self.up = model.weight(f"{at}.up_proj.weight", inner, width, split="rows", experts=count, role="experts.up")
        self.down = model.weight(
            f"{at}.down_proj.weight", width, inner, split="columns", experts=count, role="experts.down"
        )
        self.limit = limit

    def __call__(self, run: Run, x: Tensor, chosen: Tensor, shares: Tensor) -> Tensor:
        """The sum over k of shares[t, k] * expert chosen[t, k] (x[t]), for x [tokens, width]."""
        total = torch.zeros_like(x)
        experts, order = chosen.flatten().sort(stable=True)
        used, counts = experts.unique_consecutive(return_counts=True)
        for expert, slots in zip(used.tolist(), order.split(counts.tolist()), strict=True):
            tokens = slots // chosen.shape[1]
            inputs = x[tokens].T.contiguous().T  # Transposed once, for both products.
            gate, up = run.strided_linear(inputs, self.gate, expert), run.strided_linear(inputs, self.up, expert)
            output = run.linear(swiglu(gate, up, self.limit), self.down, expert)
            total.index_add_(0, tokens, output * shares.flatten()[slots, None])
        return total


def route_with_bias(run: Run, scores: Tensor, bias: Tensor, count: int, renormalise: bool) -> tuple[Tensor, Tensor]:
    """(experts, shares). The bias takes part in the choice and not in the shares."""
    chosen = run.route(scores + bias, count)
    shares = scores.gather(1, chosen)
    return chosen, shares / shares.sum(-1, keepdim=True) if renormalise else shares


def add_embedding(model: Model, width: int) -> None:
    table = model.weight(EMBEDDING, model.vocabulary, width, split="rows", role=EMBEDDING_ROLE)

    def forward(run: Run, state: State) -> Tensor:
        state.hidden = run.lookup(table, state.tokens)
        return state.hidden

    model.step(None, "embedding", forward, module="model.embed_tokens")


def add_head(model: Model, width: int, norm: Module) -> None:
    """The head is a weight of its own even when tied: tying is a matter of layout."""
    head = model.weight(HEAD, model.vocabulary, width, split="rows", role=HEAD_ROLE)
    model.step(None, "head", lambda run, state: norm(run, state.hidden), head=head)
