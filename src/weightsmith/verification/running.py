"""Runs a subject's programs one after another, with the next weights on their way from disk."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from torch import Tensor

from weightsmith.reference.model import Block
from weightsmith.reference.programs.program import Conditions, Emitted, Program
from weightsmith.reference.read_ahead import read_ahead
from weightsmith.reference.reader import Reader
from weightsmith.reference.stored import Stored
from weightsmith.reference.subject import Subject
from weightsmith.support.portable import c_function
from weightsmith.support.progress import Progress, silent

_BLOCKS_BETWEEN_TRIMS = 6


@dataclass(frozen=True)
class Pass:
    subject: Subject
    programs: Sequence[Program]
    inputs: Mapping[str, Tensor]
    conditions: Conditions = field(default_factory=Conditions)

    def run(
        self, reader: Reader, observe: Callable[[Emitted], None], stage: str = "", progress: Progress = silent
    ) -> Mapping[str, Tensor]:
        """Returns the inputs, with what each program handed on."""
        blocks = [block for program in self.programs for block in program.blocks]
        inputs, done = dict(self.inputs), itertools.count(1)

        def watch(emitted: Emitted) -> None:
            observe(emitted)
            progress(stage, count := next(done), len(blocks))
            if count % _BLOCKS_BETWEEN_TRIMS == 1:
                _trim_heap()

        progress(stage, 0, len(blocks))
        with read_ahead(reader.storage, map(self._tensors, blocks)):
            for program in self.programs:
                inputs |= program.run(inputs, reader, watch, self.conditions)
        progress(stage, len(blocks), len(blocks))
        return inputs

    def _tensors(self, block: Block) -> list[Stored]:
        quantized = filter(None, (self.subject.reader.quantized.get(weight.name) for weight in block.weights))
        return [self.subject.stored(weight) for weight in (*block.weights, *(found.scale for found in quantized))]


def _trim_heap() -> None:
    """glibc cannot reuse freed activations that lie between small results, so memory would grow with depth."""
    if trim := c_function("malloc_trim"):
        trim(0)
