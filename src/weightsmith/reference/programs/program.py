"""What verification asks of anything that runs a model."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import torch
from torch import Tensor

from weightsmith.reference.model import Block
from weightsmith.reference.reader import Reader

TOKENS, LOGITS = "input_ids", "logits"

Pieces = Iterable[tuple[int, Tensor]]
"""An output as (first channel, channels). Each piece starts at a multiple of any sketch's size."""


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
        """Whose names its weights and blocks go by: `reference` or `transformers`."""

    def run(
        self, inputs: Mapping[str, Tensor], reader: Reader, observe: Callable[[Emitted], None], conditions: Conditions
    ) -> Mapping[str, Tensor]:
        """Returns what it hands on."""
