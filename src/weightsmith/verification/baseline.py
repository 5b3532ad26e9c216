"""What a folder is held to: a golden of either kind, matched to the blocks of one model, with its tolerances."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NoReturn

import torch
from torch import Tensor

from weightsmith.reference.model import Block
from weightsmith.reference.programs.program import TOKENS, Conditions, Emitted, Program, state_after
from weightsmith.reference.subject import Subject
from weightsmith.reference.weight import Weight
from weightsmith.support.errors import InputError
from weightsmith.verification.evidence.expectations import Dense, Expectation, errors
from weightsmith.verification.evidence.unread import Unread
from weightsmith.verification.golden.files import Golden
from weightsmith.verification.golden.outside import STATE, OutsideGolden, for_any_model, for_own_equations
from weightsmith.verification.golden.recorded import Facts, IntendedCast, RecordedGolden
from weightsmith.verification.tolerances import Tolerances

_RECORD = "Record it from the source."


class NotCovered(InputError):
    """A golden says nothing of the part of the model that a folder holds."""


@dataclass(frozen=True, kw_only=True)
class Baseline:
    name: str
    oracle: str
    inputs: Mapping[str, Tensor]
    expected: Mapping[str, Expectation]
    """By block. A model's further outputs are under `BLOCK/NAME`."""
    output: str | None = None
    """Which of a model's named outputs the last block is held to; None for its main one."""
    chosen: Mapping[str, Tensor] = field(default_factory=dict)
    """The experts of each token, by block."""
    fingerprints: Mapping[str, Tensor] = field(default_factory=dict)
    """By logical weight."""
    digests: Mapping[str, Tensor] = field(default_factory=dict)
    identical: tuple[Weight, ...] = ()
    unread: Mapping[str, Unread] | None = None
    """The source's tensors that no equation reads; None if the golden does not say."""
    facts: Facts | None = None
    precision: torch.dtype | None = None
    """The type that it was computed in, if narrower than float32."""
    tolerances: Tolerances = field(default_factory=Tolerances)
    unrecorded_cast: IntendedCast | None = None
    """A cast that the folder had and the golden did not. What it could explain is unknown, and no difference."""
    fused: bool = False
    """Whether it was computed with transformers' fused attention, in a model where that makes a difference."""
    warnings: tuple[str, ...] = ()

    @property
    def conditions(self) -> Conditions:
        return Conditions(self.chosen, fused=self.fused)

    @property
    def tokens(self) -> Tensor:
        """Empty for a model that takes none."""
        return self.inputs.get(TOKENS, torch.zeros(1, 0, dtype=torch.long))

    def covers(self, program: Program) -> bool:
        return program.blocks[-1].key in self.expected

    def programs(self, subject: Subject) -> list[Program]:
        return [] if subject.weights_only else list(filter(self.covers, subject.programs))

    def residual(self, emitted: Emitted) -> Tensor | None:
        """None if the golden says nothing of this block."""
        expected = self.expected.get(emitted.block.key)
        if expected is None:
            return None
        if self.output and emitted.outputs and self.output not in emitted.outputs:
            given = ", ".join(emitted.outputs)
            refuse_as_another_models(self.name, f"it has {self.output}, and this model gives {given}")
        residual = self._against(expected, emitted.outputs.get(self.output or "", emitted))
        for name, other in emitted.outputs.items():
            if further := self.expected.get(further_key(emitted.block, name)):  # As one more channel.
                worst = errors(self._against(further, other)).max()
                residual = torch.cat([residual, worst.expand(*residual.shape[:2], 1)], -1)
        return residual

    def _against(self, expected: Expectation, emitted: Emitted) -> Tensor:
        if not isinstance(expected, Dense) or not (expected.of_stream or expected.whole):
            return expected.residual(emitted.output)
        found, shape = emitted.stream, expected.values.shape
        if expected.whole and not _same_but_for_axes(found.shape, shape):
            shapes = f"{list(shape)} where this model's {emitted.block.key} gives {list(found.shape)}"
            refuse_as_another_models(self.name, f"it has {shapes}")
        return expected.residual([(0, found.reshape(shape) if expected.whole else found)])


def _same_but_for_axes(one: torch.Size, other: torch.Size) -> bool:
    """Positions may be spread over any axes, and an axis of one may be left out."""
    squeezed = [[size for size in shape if size != 1] for shape in (one, other)]
    return (one.numel(), one[-1]) == (other.numel(), other[-1]) or squeezed[0] == squeezed[1]


def further_key(block: Block, output: str) -> str:
    return f"{block.key}/{output}"


def baseline_for(golden: Golden, subject: Subject) -> Baseline:
    """Raises InputError for a golden that is another model's, or has nothing to check this folder with."""
    baseline = _of_recorded(golden, subject) if isinstance(golden, RecordedGolden) else _of_outside(golden, subject)
    first = subject.programs[0]
    if subject.weights_only and subject.stands_alone:
        return baseline
    if others := [name for name in baseline.inputs if name in subject.main.takes and not subject.accepts(name)]:
        advice = "Give --source SRC, or a golden of text alone."
        raise NotCovered(
            f"{golden.name}: was computed on {others[0]}, and the file holds only the text model. {advice}"
        )
    if not subject.runs:
        if not (baseline.facts and any(w.name in baseline.facts.weights for w in first.blocks[0].own)):
            raise NotCovered(f"{golden.name}: has no weights of the draft model to check this folder with. {_RECORD}")
    elif not baseline.covers(first) or any(name not in baseline.inputs for name in first.needs):
        wanted = " and ".join([first.output, *first.needs])
        raise NotCovered(f"{golden.name}: has no {wanted} to check this folder with. {_RECORD}")
    if subject.runs and not subject.family.streamed:  # Other code checks its inputs as it runs.
        _check_sizes(baseline, subject)
    return baseline


def shares_names(golden: RecordedGolden, subject: Subject) -> bool:
    """False for a golden recorded without the plugin that now runs the folder, or the reverse."""
    return golden.facts.family == subject.main.naming


def reshaped(subject: Subject, facts: Facts) -> dict[str, Weight]:
    weights, theirs = subject.model.weights, facts.weights
    return {name: own for name, own in weights.items() if name in theirs and tuple(theirs[name][0]) != own.shape}


def refuse_as_another_models(name: str, reason: str) -> NoReturn:
    raise InputError(f"{name}: is another model's golden: {reason}.")


def _of_recorded(golden: RecordedGolden, subject: Subject) -> Baseline:
    name, oracle, facts = golden.name, golden.oracle, golden.facts
    inputs = {**golden.inputs, **{state_after(layer): values for layer, values in golden.hidden.items()}}
    if lacking := [each for each in golden.inputs if each not in subject.main.takes and each != "attention_mask"]:
        refuse_as_another_models(name, f"it was recorded on {lacking[0]}, which this model does not take")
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
            identical=golden.identical,
            unread=facts.others,
            warnings=golden.warnings,
        )
    warning = "only the logits were compared: record the golden again, with any --plugin, to check every weight."
    logits = golden.sketches.get("".join(facts.steps[-1:]))
    expected = {subject.main.blocks[-1].key: logits} if logits else {}
    warnings = (*golden.warnings, warning)
    return Baseline(name=name, oracle=oracle, inputs=inputs, facts=facts, expected=expected, warnings=warnings)


def _of_outside(golden: OutsideGolden, subject: Subject) -> Baseline:
    main, streamed = subject.main, subject.family.streamed
    run = for_any_model(golden, main.takes) if streamed else for_own_equations(golden)
    closing = {block.layer: block for block in main.blocks if not block.stack}
    if beyond := sorted(run.hidden.keys() - closing.keys()):
        last = max(layer or 0 for layer in closing)
        refuse_as_another_models(golden.name, f"it has hidden.{beyond[0]}, and this model's last layer is {last}")
    expected = {closing[layer].key: state for layer, state in run.hidden.items()}
    output, *others = run.outputs
    if streamed:
        expected[main.blocks[-1].key] = run.outputs[output]
        expected |= {further_key(main.blocks[-1], name): run.outputs[name] for name in others}
    else:
        expected |= {p.blocks[-1].key: run.outputs[p.output] for p in subject.all_programs if p.output in run.outputs}
        for logits in run.outputs.values():
            if (width := logits.values.shape[-1]) != (vocabulary := subject.model.vocabulary):
                reason = f"its logits are {width} wide, and the vocabulary is {vocabulary}"
                refuse_as_another_models(golden.name, reason)
    return Baseline(
        name=golden.name,
        oracle=golden.oracle,
        inputs={**run.inputs, **{state_after(layer): state.values for layer, state in run.hidden.items()}},
        expected=expected,
        output=output,
        precision=run.precision,
        warnings=run.warnings,
    )


def _check_sizes(baseline: Baseline, subject: Subject) -> None:
    model, name, tokens = subject.model, baseline.name, baseline.tokens
    batch, positions = tokens.shape
    if tokens.min() < 0 or tokens.max() >= model.vocabulary:
        refuse_as_another_models(name, f"its input_ids go outside the vocabulary of {model.vocabulary}")
    if positions > (model.positions or positions):
        refuse_as_another_models(name, f"its input is longer than the model's {model.positions} positions")
    width = subject.binding.config.used.get("hidden_size")
    if any(width not in (None, each.shape[-1]) for key, each in baseline.inputs.items() if STATE.fullmatch(key)):
        refuse_as_another_models(name, f"its hidden states are not {width} wide")
    for program in baseline.programs(subject):
        for key in (block.key for block in program.blocks if block.key in baseline.expected):
            if baseline.expected[key].values.shape[:2] != (batch, positions - program.lost_positions):
                raise InputError(f"{name}: is damaged: its entry for {key} does not fit its input_ids.")
