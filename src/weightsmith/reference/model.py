"""A model as data: logical weights, and a sequence of steps over an explicit state."""

from collections.abc import Callable
from dataclasses import dataclass, field

from torch import Tensor

from weightsmith.reference.run import Run
from weightsmith.reference.weight import Split, Weight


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


Module = Callable[[Run, Tensor], Tensor]
Forward = Callable[[Run, State], Tensor]


@dataclass(frozen=True, kw_only=True)
class Block:
    """A part of the forward pass whose output is compared by itself."""

    layer: int | None
    name: str
    own: tuple[Weight, ...]
    reuses: tuple[Weight, ...] = ()
    """Weights that an earlier block has declared."""
    head: Weight | None = None
    """If set, the output is the product with this matrix, taken a slice of vocabulary at a time."""
    draft: bool = False
    stack: str = ""
    """The tower or encoder whose layers `layer` counts; empty for the model's main layers."""

    @property
    def weights(self) -> tuple[Weight, ...]:
        return self.own + self.reuses

    @property
    def key(self) -> str:
        return self.name if self.layer is None else f"{self.layer}.{self.name}"


@dataclass(frozen=True, kw_only=True)
class Step(Block):
    """A block with equations of our own."""

    forward: Forward
    """Updates the state and returns the block's own output."""
    module: str | None = None
    """The module of transformers' model that gives the same output."""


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
    blocks: list[Block] = field(default_factory=list)
    """Every step, even one that a family takes out of `steps` so that its weights are checked and not run."""
    tables: list[str] = field(default_factory=list, kw_only=True)
    """The weights besides the embedding of which an input reads only some rows, such as learnt positions."""
    tied: bool | None = field(default=None, kw_only=True)
    """Whether the head is the embedding; None where `tie_word_embeddings` says."""
    _unowned: list[Weight] = field(default_factory=list)

    def weight(
        self,
        name: str,
        *shape: int,
        split: Split = None,
        heads: int = 0,
        experts: int = 0,
        rotary: int = 0,
        role: str = "",
    ) -> Weight:
        weight = self.weights[name] = Weight(name, shape, split, heads, experts, rotary, role)
        self._unowned.append(weight)
        return weight

    def with_role(self, role: str) -> Weight:
        """For a role that one weight alone has."""
        return next(weight for weight in self.weights.values() if weight.role == role)

    def block(self, layer: int | None, name: str) -> None:
        """For a block that other code runs."""
        self.blocks.append(Block(layer=layer, name=name, own=tuple(self._unowned)))
        self._unowned = []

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
        own = tuple(self._unowned)
        step = Step(
            layer=layer, name=block, own=own, reuses=reuses, head=head, draft=draft, forward=forward, module=module
        )
        self.steps.append(step)
        self.blocks.append(step)
        self._unowned = []

    def residual(self, layer: int, block: str, *chain: Module, module: str | None = None, draft: bool = False) -> None:
        """The step h <- h + chain(h)."""

        def forward(run: Run, state: State) -> Tensor:
            x = state.hidden
            for link in chain:
                x = link(run, x)
            return state.add(x)

        self.step(layer, block, forward, module=module, draft=draft)
