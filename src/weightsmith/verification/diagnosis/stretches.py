"""The parts of a model that lie between two points which a golden gives, as things that can be run again."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Protocol, TypeVar

from torch import Tensor

from weightsmith.reference.model import Block, State, Step
from weightsmith.reference.programs.program import Conditions, Emitted, Program
from weightsmith.reference.programs.steps import StepProgram, advance
from weightsmith.reference.reader import Reader
from weightsmith.verification.baseline import Baseline
from weightsmith.verification.evidence.expectations import Dense, errors
from weightsmith.verification.observation import Measure
from weightsmith.verification.report import BlockError

OVERHEAD = 2e6
"""The cost of touching a weight at all."""
_POSITIONS_OF_A_PICTURE = 256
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
    return list(_walk_steps(stepped, baseline, mender) if stepped else _walk_streamed(programs[0], baseline, mender))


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


def _walk_streamed(program: Program, baseline: Baseline, mender: Mender) -> list[BlockError]:
    """Such a program has no state to start from, so each stretch is handed over while the run waits there."""
    stretches = {blocks[-1].key: blocks for blocks, _ in _cut(program.blocks, baseline)}
    found, reader = [], mender.reader

    def note(emitted: Emitted) -> None:
        if (blocks := stretches.get(emitted.block.key)) is None:
            return
        in_one_layer = len({(block.stack, block.layer) for block in blocks}) == 1
        stretch = _Rerun(program, blocks, baseline, emitted.replay if in_one_layer else None)
        residual = baseline.residual(emitted) if mender.reader is reader else stretch.run(mender.reader).residual
        assert residual is not None
        found.append(BlockError(emitted.block.layer, emitted.block.name, float(errors(residual).max())))
        mender.mend(stretch, residual)
        _take_goldens_state(emitted, baseline)

    program.run(baseline.inputs, reader, note, Conditions(fused=baseline.fused))
    return found


def _take_goldens_state(emitted: Emitted, baseline: Baseline) -> None:
    """The next stretch starts from there, whatever this one did."""
    if isinstance(expected := baseline.expected.get(emitted.block.key), Dense) and expected.of_stream:
        state = expected.values.to(emitted.stream).view_as(emitted.stream)
        emitted.stream.copy_(state.where(state.isfinite(), emitted.stream))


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


class _ReachedError(Exception):
    """Ends a run after the last block that is wanted."""


@dataclass(frozen=True)
class _Rerun:
    """Some blocks of transformers' code: one layer on the input that it had, or else all from the start."""

    program: Program
    blocks: Sequence[Block]
    baseline: Baseline
    replay: Callable[[Reader], Emitted] | None

    @property
    def cost(self) -> float:
        every = self.program.blocks
        run = self.blocks if self.replay else every[: every.index(self.blocks[-1]) + 1]
        return _cost(run, self.baseline.tokens.numel() or _POSITIONS_OF_A_PICTURE)

    def shortened(self, positions: int) -> "_Rerun":
        return self  # A position may depend on later ones.

    def run(self, reader: Reader) -> Trace:
        return Trace(self._ends(reader)[0], lambda _: self)

    def measures(self, reader: Reader) -> list[Measure]:
        seen = self._ends(reader)[1]
        return [seen.get(block.key) or Measure(block, None, None, None) for block in self.blocks]

    def _ends(self, reader: Reader) -> tuple[Tensor, dict[str, Measure]]:
        residuals, seen = [], {}

        def note(emitted: Emitted) -> None:
            seen[emitted.block.key] = Measure(emitted.block, None, emitted.chosen, emitted.ties)
            if emitted.block.key == self.blocks[-1].key:
                residuals.append(self.baseline.residual(emitted))
                raise _ReachedError
            _take_goldens_state(emitted, self.baseline)

        with suppress(_ReachedError):
            if self.replay:
                note(self.replay(reader))
            self.program.run(self.baseline.inputs, reader, note, Conditions(fused=self.baseline.fused))
        residual = residuals[0]
        assert residual is not None
        positions = residual.shape[:2].numel()
        return residual, {
            key: each for key, each in seen.items() if each.chosen is None or len(each.chosen) == positions
        }


def _cost(blocks: Sequence[Block], tokens: int) -> float:
    used = ((weight, min(weight.copies, 4 * tokens)) for block in blocks for weight in block.weights)
    return sum(count * (OVERHEAD + weight.rows * weight.columns * (20 + tokens / count)) for weight, count in used)
