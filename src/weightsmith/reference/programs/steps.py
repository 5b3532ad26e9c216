"""Our own equations as programs: the main model's steps, and those of a draft head if it has one."""

from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from weightsmith.reference.model import Model, State, Step
from weightsmith.reference.programs.program import LOGITS, TOKENS, Conditions, Emitted, state_after
from weightsmith.reference.reader import Reader
from weightsmith.reference.run import Run

DRAFT_LOGITS = "mtp_logits"


@dataclass(frozen=True)
class StepProgram:
    """Its state is explicit, so a diagnosis can rerun any stretch of it."""

    blocks: Sequence[Step]
    output: str = LOGITS
    needs: Sequence[str] = ()
    lost_positions: int = 0
    naming = "reference"
    takes = (TOKENS,)

    def inputs(self, tokens: Tensor | None, reader: Reader, exact: bool) -> Mapping[str, Tensor]:
        assert tokens is not None
        return {TOKENS: tokens}

    def start(self, inputs: Mapping[str, Tensor], device: torch.device) -> State:
        tokens = inputs[TOKENS]
        hidden = inputs[self.needs[0]].float() if self.needs else torch.zeros(*tokens.shape, 0)
        return State(tokens.to(device), hidden.to(device))

    def run(
        self, inputs: Mapping[str, Tensor], reader: Reader, observe: Callable[[Emitted], None], conditions: Conditions
    ) -> Mapping[str, Tensor]:
        state = self.start(inputs, reader.device)
        for step in self.blocks:
            state, emitted = advance(step, state, reader, conditions)
            observe(emitted)
        return {state_after(_last_layer(self.blocks)): state.hidden}


def programs_of(model: Model) -> list[StepProgram]:
    main, draft = ([step for step in model.steps if step.draft == wanted] for wanted in (False, True))
    # A draft reads the last state and the next token, which the last position does not have.
    second = StepProgram(draft, DRAFT_LOGITS, (state_after(_last_layer(main)),), lost_positions=1)
    return [program for program in (StepProgram(main), second) if program.blocks]


def advance(step: Step, state: State, reader: Reader, conditions: Conditions) -> tuple[State, Emitted]:
    """The next state and what the step gave; `state` is left as it was. A head is read as the output is."""
    follow = conditions.follow.get(step.key)
    run, following = (
        Run(
            reader,
            None if follow is None else follow.to(reader.device),
            conditions.precision,
            peak=0.0 if conditions.peaks else None,
        ),
        copy(state),
    )
    output = step.forward(run, following)
    following.hidden = run.rounded(following.hidden)
    pieces = run.products(output, step.head) if step.head else [(0, output)]
    replay = partial(_replay, step, state, conditions)
    return following, Emitted(step, pieces, following.hidden, run.chosen, run.ties, replay, lambda: run.peak)


def _replay(step: Step, state: State, conditions: Conditions, reader: Reader) -> Emitted:
    return advance(step, state, reader, conditions)[1]


def _last_layer(steps: Sequence[Step]) -> int:
    return max((step.layer or 0 for step in steps), default=0)
