"""What a folder is held to: a golden of either kind, matched to the blocks of one model, with its tolerances."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NoReturn

import torch
from torch import Tensor

from weightsmith.reference.programs.program import TOKENS, Emitted, Program, state_after
from weightsmith.reference.subject import Subject
from weightsmith.reference.weight import Weight
from weightsmith.support.errors import InputError
from weightsmith.verification.evidence.expectations import Dense, Expectation
from weightsmith.verification.evidence.unread import Unread
from weightsmith.verification.golden.files import Golden
from weightsmith.verification.golden.outside import OutsideGolden
from weightsmith.verification.golden.recorded import Facts, IntendedCast, RecordedGolden
from weightsmith.verification.tolerances import Tolerances


@dataclass(frozen=True, kw_only=True)
class Baseline:
    name: str
    oracle: str
    inputs: Mapping[str, Tensor]
    expected: Mapping[str, Expectation]
    """By block."""
    chosen: Mapping[str, Tensor] = field(default_factory=dict)
    """The experts of each token, by block."""
    fingerprints: Mapping[str, Tensor] = field(default_factory=dict)
    """By logical weight."""
    digests: Mapping[str, Tensor] = field(default_factory=dict)
    unread: Mapping[str, Unread] | None = None
    """The source's tensors that no equation reads; None if the golden does not say."""
    facts: Facts | None = None
    precision: torch.dtype | None = None
    """The type that it was computed in, if narrower than float32."""
    tolerances: Tolerances = field(default_factory=Tolerances)
    unrecorded_cast: IntendedCast | None = None
    """A cast that the folder had and the golden did not. What it could explain is unknown, and no difference."""
    warnings: tuple[str, ...] = ()

    @property
    def tokens(self) -> Tensor:
        return self.inputs[TOKENS]

    def covers(self, program: Program) -> bool:
        return program.blocks[-1].key in self.expected

    def programs(self, subject: Subject) -> list[Program]:
        return list(filter(self.covers, subject.programs))

    def residual(self, emitted: Emitted) -> Tensor | None:
        """None if the golden says nothing of this block."""
        expected = self.expected.get(emitted.block.key)
        if expected is None:
            return None
        of_stream = isinstance(expected, Dense) and expected.of_stream
        return expected.residual([(0, emitted.stream)] if of_stream else emitted.output)


def baseline_for(golden: Golden, subject: Subject) -> Baseline:
    """Raises InputError for a golden that is another model's, or has nothing to check this folder with."""
    baseline = _of_recorded(golden, subject) if isinstance(golden, RecordedGolden) else _of_outside(golden, subject)
    first = subject.programs[0]
    if not baseline.covers(first) or any(name not in baseline.inputs for name in first.needs):
        wanted = " and ".join([first.output, *first.needs])
        raise InputError(f"{golden.name}: has no {wanted} to check this folder with. Record it from the source.")
    _check_sizes(golden, baseline, subject)
    return baseline


def shares_names(golden: RecordedGolden, subject: Subject) -> bool:
    """False for a golden recorded without the plugin that now runs the folder, or the reverse."""
    return golden.facts.family == subject.main.naming


def reshaped(subject: Subject, facts: Facts) -> dict[str, Weight]:
    weights, theirs = subject.model.weights, facts.weights
    return {name: own for name, own in weights.items() if name in theirs and tuple(theirs[name][0]) != own.shape}


def refuse_as_another_models(name: str, reason: str) -> NoReturn:
    raise InputError(f"{name}: is another model's golden: {reason}.")


def _inputs(golden: Golden) -> dict[str, Tensor]:
    return {TOKENS: golden.tokens, **{state_after(layer): values for layer, values in golden.hidden.items()}}


def _of_recorded(golden: RecordedGolden, subject: Subject) -> Baseline:
    name, oracle, inputs, facts = golden.name, golden.oracle, _inputs(golden), golden.facts
    if shares_names(golden, subject):
        other_shape = reshaped(subject, facts)
        return Baseline(
            name=name,
            oracle=oracle,
            inputs=inputs,
            facts=facts,
            expected=golden.sketches,
            chosen=golden.chosen,
            fingerprints={name: each for name, each in golden.fingerprints.items() if name not in other_shape},
            digests={name: each for name, each in golden.digests.items() if name not in other_shape},
            unread=facts.others,
            warnings=golden.warnings,
        )
    warning = "only the logits were compared: record the golden with the same --plugin to check every weight."
    logits = golden.sketches.get("".join(facts.steps[-1:]))
    expected = {subject.main.blocks[-1].key: logits} if logits else {}
    warnings = (*golden.warnings, warning)
    return Baseline(name=name, oracle=oracle, inputs=inputs, facts=facts, expected=expected, warnings=warnings)


def _of_outside(golden: OutsideGolden, subject: Subject) -> Baseline:
    closing = {block.layer: block for block in subject.main.blocks}
    if beyond := sorted(golden.hidden.keys() - closing.keys()):
        last = max(layer or 0 for layer in closing)
        refuse_as_another_models(golden.name, f"it has hidden.{beyond[0]}, and this model's last layer is {last}")
    for logits in golden.outputs.values():
        if (width := logits.values.shape[-1]) != (vocabulary := subject.model.vocabulary):
            refuse_as_another_models(golden.name, f"its logits are {width} wide, and the vocabulary is {vocabulary}")
    expected = {closing[layer].key: Dense(values, of_stream=True) for layer, values in golden.hidden.items()}
    expected |= {p.blocks[-1].key: golden.outputs[p.output] for p in subject.all_programs if p.output in golden.outputs}
    return Baseline(
        name=golden.name,
        oracle=golden.oracle,
        inputs=_inputs(golden),
        expected=expected,
        precision=golden.precision,
        warnings=golden.warnings,
    )


def _check_sizes(golden: Golden, baseline: Baseline, subject: Subject) -> None:
    model, (batch, positions) = subject.model, golden.tokens.shape
    if golden.tokens.min() < 0 or golden.tokens.max() >= model.vocabulary:
        refuse_as_another_models(golden.name, f"its input_ids go outside the vocabulary of {model.vocabulary}")
    if positions > (model.positions or positions):
        refuse_as_another_models(golden.name, f"its input is longer than the model's {model.positions} positions")
    width = subject.binding.config.used.get("hidden_size")
    if any(width not in (None, values.shape[-1]) for values in golden.hidden.values()):
        refuse_as_another_models(golden.name, f"its hidden states are not {width} wide")
    for program in baseline.programs(subject):
        for key in (block.key for block in program.blocks if block.key in baseline.expected):
            if baseline.expected[key].values.shape[:2] != (batch, positions - program.lost_positions):
                raise InputError(f"{golden.name}: is damaged: its entry for {key} does not fit its input_ids.")
