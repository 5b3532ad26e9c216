"""A model as data: logical weights, and a sequence of steps over an explicit state."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

from torch import Tensor

if TYPE_CHECKING:
    from weightsmith.reference.run import Run

Split = Literal["rows", "columns", "shared heads"] | None
"""How tensor parallelism cuts a weight. Shared heads are rows that are copied once ranks outnumber heads."""


@dataclass(frozen=True)
class Weight:
    """What the equations read, whatever a layout makes of it. Matrices are [out, in]."""

    name: str
    """The published name, with `{e}` for an expert's index."""
    shape: tuple[int, ...]
    """Of one expert, where there are experts."""
    split: Split = None
    heads: int = 0
    """How many heads its rows form, if any. A rank holds whole heads."""
    experts: int = 0
    rotary: int = 0
    """How many leading rows of each head RoPE turns."""

    @property
    def rows(self) -> int:
        return self.shape[0]

    @property
    def columns(self) -> int:
        return math.prod(self.shape[1:])

    @property
    def copies(self) -> int:
        return self.experts or 1

    def pieces(self, ranks: int) -> int:
        """How many different pieces `ranks` ranks hold."""
        if self.split is None:
            return 1
        return min(ranks, self.heads) if self.split == "shared heads" else ranks


@dataclass
class State:
    """What passes from step to step. Steps rebind its fields and never write into its tensors."""

    tokens: Tensor
    """[batch, positions]"""
    hidden: Tensor
    """[batch, positions, width]: after a layer's last step, what a golden calls `hidden.{i}`."""
    bank: tuple[Tensor, ...] = ()
    """Earlier states that later steps read."""

    def add(self, output: Tensor) -> Tensor:
        """Add a block's output to the stream, and return that output."""
        self.hidden = self.hidden + output
        return output


Module = Callable[["Run", Tensor], Tensor]
Forward = Callable[["Run", State], Tensor]


@dataclass(frozen=True)
class Step:
    layer: int | None
    block: str
    forward: Forward
    """Updates the state and returns the block's own output."""
    weights: tuple[Weight, ...]
    head: Weight | None = None
    """If set, the step's output is the product with this matrix, taken a slice of vocabulary at a time."""
    module: str | None = None
    """The module of transformers' model that gives the same output."""
    draft: bool = False

    @property
    def key(self) -> str:
        return self.block if self.layer is None else f"{self.layer}.{self.block}"


@dataclass
class Model:
    """Built in the order of the forward pass: each step owns the weights declared since the one before."""

    vocabulary: int
    positions: int | None = None
    """The longest input that it can take, where there is such a limit."""
    weights: dict[str, Weight] = field(default_factory=dict)
    steps: list[Step] = field(default_factory=list)
    windows: set[int] = field(default_factory=set)
    """The attention windows in keys, so that a report can say which the input was too short for."""
    stepwise: bool = True
    """False if the first step does all the work, so that no other can be rerun with a repair."""
    _unowned: list[Weight] = field(default_factory=list)

    def weight(
        self, name: str, *shape: int, split: Split = None, heads: int = 0, experts: int = 0, rotary: int = 0
    ) -> Weight:
        weight = self.weights[name] = Weight(name, shape, split, heads, experts, rotary)
        self._unowned.append(weight)
        return weight

    def step(
        self,
        layer: int | None,
        block: str,
        forward: Forward,
        *,
        reuses: tuple[Weight, ...] = (),
        head: Weight | None = None,
        module: str | None = None,
        draft: bool = False,
    ) -> None:
        self.steps.append(Step(layer, block, forward, (*self._unowned, *reuses), head, module, draft))
        self._unowned = []

    def residual(self, layer: int, block: str, *chain: Module, module: str | None = None, draft: bool = False) -> None:
        """The step h <- h + chain(h)."""

        def forward(run: Run, state: State) -> Tensor:
            x = state.hidden
            for link in chain:
                x = link(run, x)
            return state.add(x)

        self.step(layer, block, forward, module=module, draft=draft)
