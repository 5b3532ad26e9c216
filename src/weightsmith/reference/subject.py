"""A checkpoint joined to its family and layout: what can be run of it, and what is wrong with its structure."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from weightsmith.checkpoint.contents import Checkpoint
from weightsmith.checkpoint.layout_names import HF
from weightsmith.checkpoint.leftovers import is_leftover
from weightsmith.reference.binding import Binding
from weightsmith.reference.codecs.packed.unpacking import Unpacked
from weightsmith.reference.family import Family
from weightsmith.reference.mistakes import Mistake, Problem
from weightsmith.reference.model import Block, Model
from weightsmith.reference.programs.program import TOKENS, Program
from weightsmith.reference.reader import Reader
from weightsmith.reference.stored import Buffer, Stored
from weightsmith.reference.weight import Weight

_TEXT = (TOKENS, "attention_mask")


@dataclass(frozen=True)
class Subject:
    checkpoint: Checkpoint
    layout: str
    family: Family
    binding: Binding
    reader: Reader
    problems: Sequence[Problem]
    all_programs: Sequence[Program]
    """The model's own comes first. Any later one runs on what an earlier one hands on."""
    weights_only: bool = False
    """Whether the user has asked for no forward pass."""

    @property
    def model(self) -> Model:
        return self.binding.model

    @property
    def main(self) -> Program:
        return self.all_programs[0]

    @cached_property
    def programs(self) -> list[Program]:
        """Those that this layout has the weights for."""
        held = self.binding.stored
        return [each for each in self.all_programs if all(w.name in held for b in each.blocks for w in b.weights)]

    @property
    def stands_alone(self) -> bool:
        """False for a folder that is served beside the main model, whose config and tokenizer it shares."""
        return self.programs[0] is self.main

    @property
    def runs(self) -> bool:
        """False where there are equations for nothing that it holds, or they are not to be run."""
        return bool(self.programs[0].output) and not self.weights_only

    def accepts(self, name: str) -> bool:
        """Whether it can be run on the model's input of this name."""
        return name in self.main.takes and (name in _TEXT or not self.binding.text_only)

    @cached_property
    def blocks(self) -> list[Block]:
        return [block for program in self.programs for block in program.blocks]

    @cached_property
    def weights(self) -> list[Weight]:
        """Everything whose value matters: the weights of this layout, and the scales of their inputs."""
        weights = [weight for weight in self.model.weights.values() if weight.name in self.binding.stored]
        return weights + [q.input_scale for q in self.reader.quantized.values() if q.input_scale]

    @cached_property
    def unreadable(self) -> set[str]:
        weights = [weight for problem in self.problems if problem.unreadable for weight in problem.weights]
        return {name for weight in weights for name in (weight.name, weight.owner)}

    @cached_property
    def unread(self) -> list[str]:
        """The checkpoint's tensors that are no weights of the model, but for what any trainer may leave behind."""
        binding = self.binding
        held: list[Stored | Buffer] = [*binding.tensors(), *binding.buffers]
        known = {name for each in held for name in each.names()} | binding.copies.keys()
        known |= {name for assembly in binding.assemblies.values() for name in assembly.sources}
        known |= {problem.tensor for problem in self.problems if problem.mistake is not Mistake.EXTRA}
        others = (name for name in self.checkpoint.tensors if name not in known or name in binding.compared_as_stored)
        return [name for name in others if name in binding.constants or not is_leftover(name)]

    def tolerates(self, name: str) -> bool:
        """Whether the layout may hold this unread tensor, as it may a draft layer."""
        return name not in self._extra

    @cached_property
    def _extra(self) -> set[str]:
        return {problem.tensor for problem in self.problems if problem.mistake is Mistake.EXTRA}

    @cached_property
    def unpacked(self) -> set[str]:
        """The weights that were decoded before the layout was bound."""
        if not isinstance(self.checkpoint, Unpacked):
            return set()
        modules, assemblies = self.checkpoint.packing.modules.keys(), self.binding.assemblies
        return {
            weight
            for weight, stored in self.binding.stored.items()
            if not modules.isdisjoint(found.sources if (found := assemblies.get(stored.name)) else stored.names())
        }

    @property
    def has_known_loader(self) -> bool:
        """Whether it is loaded by `from_pretrained`, or from known files by an engine that reads the same config."""
        return self.layout == HF or self.binding.needs_rank_files or bool(self.binding.loaded_files)

    @cached_property
    def _first_blocks(self) -> dict[str, int]:
        return {w.name: index for index, block in reversed(list(enumerate(self.blocks))) for w in block.weights}

    def position(self, weight: Weight) -> int:
        """The index of the first block that reads a weight; past the end if none does."""
        return self._first_blocks.get(weight.owner, len(self.blocks))

    def block_of(self, weight: Weight) -> Block | None:
        position = self.position(weight)
        return self.blocks[position] if position < len(self.blocks) else None

    def stored(self, weight: Weight) -> Stored:
        """The tensor that holds a weight, or its codes if it is quantised."""
        quantized = self.reader.quantized.get(weight.name)
        return self.binding.stored[(quantized.codes if quantized else weight).name]

    def cuts(self, stored: Stored) -> int:
        """How many ranks a tensor's rows or columns are spread over."""
        return stored.over(self.binding.ranks)

    def dtype(self, weight: Weight, expert: int = 0) -> str:
        """The type whose precision a weight's values have."""
        if weight.name in self.reader.quantized:
            return "F32"
        return self.reader.storage.ranks[0][self.stored(weight).name_of(expert)].dtype
