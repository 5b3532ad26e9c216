"""What verification asks of anything that runs a model."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import torch
from torch import Tensor

from weightsmith.reference.model import Block
from weightsmith.reference.reader import Reader
from weightsmith.support.errors import InputError

TOKENS, LOGITS = "input_ids", "logits"
MASKED = -1e18
"""Below this an output is no number: engines also mask with the lowest finite one."""

Pieces = Iterable[tuple[int, Tensor]]
"""An output as (first channel, channels). Each piece starts at a multiple of any sketch's size."""


class CannotRun(InputError):
    """A model's own code has raised on these inputs and weights."""


def state_after(layer: int) -> str:
    """What goldens and programs call the stream after a layer."""
    return f"hidden.{layer}"


@dataclass(frozen=True)
class Conditions:
    follow: Mapping[str, Tensor] = field(default_factory=dict)
    """By block: the experts to side with in a near-tie."""
    precision: torch.dtype | None = None
    """A narrower type to round to along the way, to measure its noise."""
    peaks: bool = False
    """Whether to note each block's largest activation."""
    fused: bool = False
    """Whether code that is not ours takes its fused attention where the plain one would do."""
    tilt: float = 0
    """How far to move scores, as a share of each, before code that is not ours picks the best of them."""


@dataclass(frozen=True)
class Emitted:
    """What one block gave. It is valid only while it is being observed."""

    block: Block
    output: Pieces
    stream: Tensor
    chosen: Tensor | None = None
    ties: Tensor | None = None
    replay: "Callable[[Reader], Emitted] | None" = None
    """Runs this block alone again, on the same input and other weights; None where that cannot be done."""
    peak: Callable[[], float | None] = lambda: None
    """To be asked once the output has been read."""
    outputs: "Mapping[str, Emitted]" = field(default_factory=dict)
    """From the last block of a model that names its outputs: all of them, this one first."""
    idle: Collection[str] = ()
    """From the last block: the weights that the run has not read, where the blocks do not show that."""


class Program(Protocol):
    @property
    def blocks(self) -> Sequence[Block]:
        """In the order in which they run. The last gives the logits."""

    @property
    def output(self) -> str:
        """What an outside golden calls its logits."""

    @property
    def needs(self) -> Sequence[str]:
        """Its inputs besides the tokens. An earlier program hands them on, or else the golden holds them."""

    @property
    def lost_positions(self) -> int:
        """How many fewer positions its outputs have than the tokens."""

    @property
    def naming(self) -> str:
        """Whose names its weights and blocks go by: `reference`, `published`, or in format 1 `transformers`."""

    @property
    def takes(self) -> Collection[str]:
        """The inputs that a golden may give it."""

    def inputs(self, tokens: Tensor | None, reader: Reader, exact: bool) -> Mapping[str, Tensor]:
        """Seeded inputs that reach all of it, built around the tokens. Unless `exact`, those may be cut."""

    def run(
        self, inputs: Mapping[str, Tensor], reader: Reader, observe: Callable[[Emitted], None], conditions: Conditions
    ) -> Mapping[str, Tensor]:
        """Returns what it hands on."""
