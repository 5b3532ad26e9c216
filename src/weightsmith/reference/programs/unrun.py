"""A part of a model that there are no equations for."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from torch import Tensor

from weightsmith.reference.model import Block
from weightsmith.reference.programs.program import Conditions, Emitted
from weightsmith.reference.reader import Reader


@dataclass(frozen=True)
class UnrunProgram:
    """It has no output, so a folder that holds nothing else is judged by its weights alone."""

    blocks: Sequence[Block]
    naming: str
    output = ""
    needs = ()
    lost_positions = 0
    takes = ()

    def inputs(self, tokens: Tensor | None, reader: Reader, exact: bool) -> Mapping[str, Tensor]:
        return {}

    def run(
        self, inputs: Mapping[str, Tensor], reader: Reader, observe: Callable[[Emitted], None], conditions: Conditions
    ) -> Mapping[str, Tensor]:
        return {}
