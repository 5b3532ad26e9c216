"""A folder set against a golden: which output each step must give, and how far off it is."""

from dataclasses import dataclass
from typing import NoReturn

import torch
from torch import Tensor

from weightsmith.reference.loading import Loaded
from weightsmith.reference.model import State, Step
from weightsmith.reference.reader import Reader
from weightsmith.reference.run import Run
from weightsmith.support.errors import InputError
from weightsmith.verification.evidence.expectations import Dense, Expectation, errors
from weightsmith.verification.golden import Golden
from weightsmith.verification.running import advance, first_state

TOLERANCE = 1e-4
"""About a hundred times float32 noise, and a tenth of the effect of one wrong row in a small real model."""


@dataclass(frozen=True)
class Measure:
    """One step's result, without the state, so that a whole pass of them stays small."""

    step: Step
    errors: Tensor | None
    """[batch, positions]; None if the golden says nothing of this step."""
    chosen: Tensor | None
    ties: Tensor | None

    @property
    def worst(self) -> float | None:
        return None if self.errors is None else float(self.errors.max())


class Trial:
    def __init__(self, loaded: Loaded, golden: Golden) -> None:
        self.loaded, self.golden = loaded, golden
        self.last_layer = max((step.layer or 0 for step in loaded.model.steps if not step.draft), default=0)
        self.expected: dict[str, Expectation] = {**golden.sketches} if golden.facts else self._outside()
        ends = {step.draft: step for step in loaded.steps}
        self.steps = [step for step in loaded.steps if ends[step.draft].key in self.expected]
        """Those of the main model and of the draft, each if the golden has its logits."""
        if not self.steps or (self.steps[0].draft and self.last_layer not in golden.hidden):
            wanted = f"mtp_logits and hidden.{self.last_layer}" if loaded.steps[0].draft else "logits"
            raise InputError(f"{golden.name}: has no {wanted} to check this folder with. Record it from the source.")
        if self.steps[0].draft and not loaded.steps[0].draft:
            raise InputError(f"{golden.name}: has no logits to check the main model with.")
        self._check_sizes()

    def _outside(self) -> dict[str, Expectation]:
        golden, steps = self.golden, self.loaded.model.steps
        closing = {step.layer: step for step in steps if not step.draft}
        if beyond := sorted(golden.hidden.keys() - closing.keys()):
            self.refuse(f"it has hidden.{beyond[0]}, and this model's last layer is {self.last_layer}")
        found: dict[str, Expectation] = {
            closing[layer].key: Dense(values, of_stream=True) for layer, values in golden.hidden.items()
        }
        for draft, step in {step.draft: step for step in steps}.items():
            if logits := golden.draft_logits if draft else golden.logits:
                found[step.key] = logits
        return found

    def _check_sizes(self) -> None:
        golden, model = self.golden, self.loaded.model
        for logits in (golden.logits, golden.draft_logits):
            if logits and logits.values.shape[-1] != model.vocabulary:
                self.refuse(f"its logits are {logits.values.shape[-1]} wide, and the vocabulary is {model.vocabulary}")
        if golden.tokens.min() < 0 or golden.tokens.max() >= model.vocabulary:
            self.refuse(f"its input_ids go outside the vocabulary of {model.vocabulary}")
        if golden.tokens.shape[1] > (model.positions or golden.tokens.shape[1]):
            self.refuse(f"its input is longer than the model's {model.positions} positions")
        width = self.loaded.binding.config.used.get("hidden_size")
        if any(width not in (None, values.shape[-1]) for values in golden.hidden.values()):
            self.refuse(f"its hidden states are not {width} wide")
        for step in self.steps:
            batch, positions = golden.tokens.shape
            if step.key in self.expected and self.expected[step.key].values.shape[:2] != (
                batch,
                positions - step.draft,
            ):
                raise InputError(f"{golden.name}: is damaged: its entry for {step.key} does not fit its input_ids.")

    def refuse(self, reason: str) -> NoReturn:
        raise InputError(f"{self.golden.name}: is another model's golden: {reason}.")

    def start(self) -> State:
        hidden = self.golden.hidden[self.last_layer] if self.steps[0].draft else None
        return first_state(self.loaded, self.golden.tokens, hidden)

    def residual(self, step: Step, state: State, run: Run) -> tuple[State, Tensor | None]:
        state, output = advance(step, state, run)
        expected = self.expected.get(step.key)
        if isinstance(expected, Dense) and expected.of_stream:
            output = [(0, state.hidden)]
        return state, expected.residual(output) if expected else None

    def measure(
        self, step: Step, state: State, reader: Reader, precision: torch.dtype | None = None
    ) -> tuple[State, Measure]:
        follow = self.golden.chosen.get(step.key)
        run = Run(reader, None if follow is None else follow.to(reader.device), precision)
        state, residual = self.residual(step, state, run)
        return state, Measure(step, None if residual is None else errors(residual), run.chosen, run.ties)
