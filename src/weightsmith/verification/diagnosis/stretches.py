"""The parts of a model that lie between two points which a golden gives, as things that can be run again."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Protocol, TypeVar

from torch import Tensor

from weightsmith.reference.model import Block, State, Step
from weightsmith.reference.programs.program import TOKENS, Conditions, Emitted, Program
from weightsmith.reference.programs.steps import StepProgram, advance
from weightsmith.reference.reader import Reader
from weightsmith.verification.baseline import Baseline
from weightsmith.verification.evidence.expectations import Dense, errors
from weightsmith.verification.observation import Measure
from weightsmith.verification.report import BlockError

OVERHEAD = 2e6
"""The cost of touching a weight at all."""
_Block = TypeVar("_Block", bound=Block)


@dataclass(frozen=True)
class Trace:
    residual: Tensor
    onwards: "Callable[[int], Stretch]"
    """What must be run again once the block with this index has changed."""


class Stretch(Protocol):
    @property
    def blocks(self) -> Sequence[Block]: ...

    @property
    def cost(self) -> float:
        """Of one run, in multiplications."""

    def shortened(self, positions: int) -> "Stretch": ...

    def run(self, reader: Reader) -> Trace: ...

    def measures(self, reader: Reader) -> list[Measure]: ...


class Mender(Protocol):
    reader: Reader
    """With every repair that was accepted."""

    def mend(self, stretch: Stretch, residual: Tensor) -> bool:
        """Whether the stretch agrees with the golden afterwards."""


def walk(programs: Sequence[Program], baseline: Baseline, mender: Mender) -> list[BlockError]:
    """Hands each stretch to `mender`, and gives its error with the earlier ones mended."""
    stepped = [program for program in programs if isinstance(program, StepProgram)]
    return list(_walk_steps(stepped, baseline, mender) if stepped else _walk_whole(programs[0], baseline, mender))


def _walk_steps(programs: Sequence[StepProgram], baseline: Baseline, mender: Mender) -> Iterator[BlockError]:
    state = programs[0].start(baseline.inputs, mender.reader.device)
    for steps, expected in _cut([step for program in programs for step in program.blocks], baseline):
        stretch, reader = _Steps(steps, state, baseline), mender.reader
        states, residual = stretch.states(reader)
        yield BlockError(steps[-1].layer, steps[-1].name, float(errors(residual).max()))
        mender.mend(stretch, residual)
        state = (states if mender.reader is reader else stretch.states(mender.reader)[0])[-1]
        if expected.of_stream:  # The next stretch starts from the golden's state, whatever this one did.
            state.hidden = expected.values.float().to(reader.device)


def _walk_whole(program: Program, baseline: Baseline, mender: Mender) -> Iterator[BlockError]:
    """Such a program cannot start from the golden's state, so nothing is learnt past a fault that stays."""
    whole = _Whole(program, program.blocks, baseline.inputs, baseline)
    residuals, sound = whole.residuals(mender.reader), True
    for blocks, _ in _cut(program.blocks, baseline):
        reader, residual = mender.reader, residuals[blocks[-1].key]
        yield BlockError(blocks[-1].layer, blocks[-1].name, float(errors(residual).max()))
        sound = sound and mender.mend(replace(whole, blocks=blocks), residual)
        if mender.reader is not reader:
            residuals = whole.residuals(mender.reader)


def _cut(blocks: Sequence[_Block], baseline: Baseline) -> Iterator[tuple[Sequence[_Block], Dense]]:
    start = 0
    for stop, block in enumerate(blocks, 1):
        if isinstance(expected := baseline.expected.get(block.key), Dense):
            yield blocks[start:stop], expected
            start = stop


@dataclass(frozen=True)
class _Steps:
    """Our own equations, with the state before them."""

    blocks: Sequence[Step]
    state: State
    baseline: Baseline

    @property
    def cost(self) -> float:
        return _cost(self.blocks, self.state.tokens.numel())

    def shortened(self, positions: int) -> "_Steps":
        state = self.state
        bank = tuple(each[:, :positions] for each in state.bank)
        return replace(self, state=State(state.tokens[:, :positions], state.hidden[:, :positions], bank))

    def run(self, reader: Reader) -> Trace:
        states, residual = self.states(reader)
        return Trace(residual, lambda index: _Steps(self.blocks[index:], states[index], self.baseline))

    def states(self, reader: Reader) -> tuple[list[State], Tensor]:
        """The state before each step and after the last, and the last one's residual."""
        states, residual = [self.state], None
        for step in self.blocks:
            state, emitted = advance(step, states[-1], reader, Conditions())
            states.append(state)
            residual = self.baseline.residual(emitted)
        assert residual is not None
        return states, residual

    def measures(self, reader: Reader) -> list[Measure]:
        state, measures = self.state, []
        for step in self.blocks:
            state, emitted = advance(step, state, reader, Conditions())
            measures.append(Measure.of(emitted, self.baseline))
        return measures


@dataclass(frozen=True)
class _Whole:
    """Some blocks of a program that can only be run from end to end, as transformers' code can."""

    program: Program
    blocks: Sequence[Block]
    inputs: Mapping[str, Tensor]
    baseline: Baseline

    @property
    def cost(self) -> float:
        return _cost(self.program.blocks, self.inputs[TOKENS].numel())

    def shortened(self, positions: int) -> "_Whole":
        return replace(self, inputs={name: values[:, :positions] for name, values in self.inputs.items()})

    def run(self, reader: Reader) -> Trace:
        return Trace(self.residuals(reader)[self.blocks[-1].key], lambda _: self)

    def residuals(self, reader: Reader) -> dict[str, Tensor]:
        found, wanted = {}, {block.key for block in self.blocks}

        def note(emitted: Emitted) -> None:
            if emitted.block.key in wanted and (residual := self.baseline.residual(emitted)) is not None:
                found[emitted.block.key] = residual

        self.program.run(self.inputs, reader, note, Conditions())
        return found

    def measures(self, reader: Reader) -> list[Measure]:
        return [Measure(block, None, None, None) for block in self.blocks]


def _cost(blocks: Sequence[Block], tokens: int) -> float:
    used = ((weight, min(weight.copies, 4 * tokens)) for block in blocks for weight in block.weights)
    return sum(count * (OVERHEAD + weight.rows * weight.columns * (20 + tokens / count)) for weight, count in used)
