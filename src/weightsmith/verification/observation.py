"""One pass over a folder's bytes, which gives both its outputs and its fingerprints."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from weightsmith.checkpoint.precision import running_dtype
from weightsmith.reference.model import Block
from weightsmith.reference.programs.program import CannotRun, Emitted
from weightsmith.reference.subject import Subject
from weightsmith.support.progress import Progress
from weightsmith.verification.baseline import Baseline
from weightsmith.verification.evidence.digests import exact_digests
from weightsmith.verification.evidence.expectations import errors
from weightsmith.verification.evidence.fingerprints import Fingerprints
from weightsmith.verification.report import BlockError
from weightsmith.verification.running import Pass


@dataclass(frozen=True)
class Measure:
    """One block's result, without the state, so that a whole pass of them stays small."""

    block: Block
    errors: Tensor | None
    """[batch, positions]; None if the golden says nothing of this block."""
    chosen: Tensor | None
    ties: Tensor | None
    peak: float | None = None

    @staticmethod
    def of(emitted: Emitted, baseline: Baseline) -> "Measure":
        residual = baseline.residual(emitted)
        found = None if residual is None else errors(residual)
        return Measure(emitted.block, found, emitted.chosen, emitted.ties, emitted.peak())

    @property
    def worst(self) -> float | None:
        return None if self.errors is None else float(self.errors.max())

    def exceeds(self, tolerance: float) -> bool:
        return not (self.worst or 0) <= tolerance


@dataclass(frozen=True)
class Observation:
    measures: Sequence[Measure]
    """None at all if the folder could not be run."""
    logit_errors: Tensor | None
    """By position, of every program that ran."""
    fingerprints: Mapping[str, Tensor]
    digests: Mapping[str, Tensor]
    forms: Mapping[str, str]
    outputs: Sequence[str] = ()
    """The names of the model's outputs, where it has such."""
    idle: Collection[str] = ()
    """The weights that were not read, beyond those of the programs that did not run."""
    refusal: str | None = None
    """What the model's own code has raised."""

    @property
    def relative_error(self) -> float | None:
        return None if self.logit_errors is None else float(self.logit_errors.max())

    @cached_property
    def blocks(self) -> Sequence[BlockError]:
        return [BlockError(m.block.layer, m.block.name, m.worst) for m in self.measures if m.worst is not None]


Tap = Callable[[Subject, Mapping[str, Tensor], Emitted], Emitted]
"""Sees what each block gives on these inputs, and hands it on."""


def observe(
    given: Subject, meant: Subject, baseline: Baseline, progress: Progress, tap: Tap | None = None
) -> Observation:
    """The outputs are those of the folder as it is; the fingerprints are taken under the config that was meant."""
    prints, unchanged = Fingerprints(meant.reader, baseline.identical), meant is given
    measures: list[Measure] = []
    outputs: list[str] = []
    idle: set[str] = set()
    refusal = None

    def note(emitted: Emitted) -> None:
        outputs.extend(emitted.outputs)
        idle.update(emitted.idle)
        measures.append(Measure.of(tap(given, baseline.inputs, emitted) if tap else emitted, baseline))
        prints.of(emitted.block.weights if unchanged else ())

    programs, checkpoint = baseline.programs(given), given.checkpoint
    in_float16 = running_dtype(checkpoint.config, checkpoint.tensors) == "F16"
    if not given.unreadable and [block.key for block in given.blocks] == [block.key for block in meant.blocks]:
        run = Pass(given, programs, baseline.inputs, replace(baseline.conditions, peaks=in_float16))
        try:
            run.run(prints.reader if unchanged else given.reader, note, "verifying", progress)
        except CannotRun as error:
            if not baseline.facts:  # Ours has run on the source, so the other checks may know why this does not.
                raise
            measures, refusal = [], str(error)
    ends = {program.blocks[-1].key for program in programs}
    found = [m.errors.flatten() for m in measures if m.block.key in ends and m.errors is not None]
    readable = [weight for weight in meant.weights if weight.name not in meant.unreadable]
    fingerprints = {name: values.cpu() for name, values in prints.of(readable).items()}
    digests, forms = exact_digests(meant, prints.digests)
    logit_errors = torch.cat(found) if found else None
    return Observation(measures, logit_errors, fingerprints, digests, forms, outputs, idle, refusal)
