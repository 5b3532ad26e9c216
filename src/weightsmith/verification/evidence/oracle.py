"""The two ways to compute a golden's activations: transformers, or the reference on the source."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from torch import Tensor

from weightsmith.reference.family import BUNDLED
from weightsmith.reference.loader import Loader
from weightsmith.reference.programs.program import TOKENS, CannotRun, Emitted, state_after
from weightsmith.reference.subject import Subject
from weightsmith.reference.transformers_config import CannotLoad, class_name_for, version
from weightsmith.support.errors import InputError
from weightsmith.support.progress import Progress
from weightsmith.verification.baseline import further_key
from weightsmith.verification.evidence.expectations import BLOCK_SKETCH, LOGITS_SKETCH, Sketch
from weightsmith.verification.evidence.fingerprints import Fingerprints
from weightsmith.verification.running import Pass
from weightsmith.version import __version__

ORACLES = ("auto", "transformers", "reference")


@dataclass(frozen=True)
class Activations:
    oracle: str
    sketches: dict[str, Sketch] = field(default_factory=dict)
    chosen: dict[str, Tensor] = field(default_factory=dict)
    hidden: dict[int, Tensor] = field(default_factory=dict)
    warnings: tuple[str, ...] = ()

    def note(self, emitted: Emitted, is_last: bool) -> None:
        block = emitted.block
        self.sketches[block.key] = Sketch.of(emitted.output, LOGITS_SKETCH if is_last else BLOCK_SKETCH)
        if emitted.chosen is not None:
            self.chosen[block.key] = emitted.chosen.cpu()
        for name, other in list(emitted.outputs.items())[1:]:
            if (sketch := Sketch.of(other.output, BLOCK_SKETCH)).values.isfinite().all():
                self.sketches[further_key(block, name)] = sketch


def compute(
    loader: Loader, source: Subject, inputs: Mapping[str, Tensor], oracle: str, prints: Fingerprints, progress: Progress
) -> Activations:
    """Where the source's own programs run, they take the fingerprints in the same pass."""
    if oracle not in ORACLES:
        raise InputError(f"unknown oracle {oracle!r}: use {', '.join(ORACLES)}.")
    if oracle == "transformers" and not source.family.transformers:
        reason = "this family does not declare it as an oracle"
        raise InputError(f"{source.checkpoint.location}: transformers cannot be the oracle, as {reason}.")
    if oracle == "reference" or source.family.streamed or not source.family.transformers:
        return _by_own_programs(source, inputs, prints, progress)
    _require_one_class(source)
    try:
        return _by_transformers(loader, source, inputs, progress)
    except (CannotLoad, CannotRun) as error:
        if oracle != "auto":
            raise
        found = _by_own_programs(source, inputs, prints, progress)
        return replace(found, warnings=(f"{error} The reference recorded the golden instead.",))


def _require_one_class(source: Subject) -> None:
    config = source.checkpoint.config
    built = class_name_for(config.raw.get("model_type"))
    if built not in (None, config.architecture) and source.family.origin == BUNDLED:
        raise InputError(
            f"{config.path}: its model_type makes transformers build {built}, and its architectures name "
            f"{config.architecture}. Correct the one that is stale."
        )


def _by_own_programs(
    source: Subject, inputs: Mapping[str, Tensor], prints: Fingerprints, progress: Progress
) -> Activations:
    on = "" if source.family.streamed else f" on the {source.layout} layout (weightsmith {__version__})"
    found = Activations(source.family.origin + on)

    def note(emitted: Emitted) -> None:
        found.note(emitted, emitted.block.key in ends)
        prints.of(emitted.block.weights)

    ends = {program.blocks[-1].key for program in source.programs}
    handed_on = Pass(source, source.programs, inputs).run(prints.reader, note, "recording", progress)
    needed = {name for program in source.programs for name in program.needs}
    layers = {block.layer for block in source.blocks if block.layer is not None}
    found.hidden.update({i: handed_on[state_after(i)].cpu() for i in layers if state_after(i) in needed})
    return found


def _by_transformers(loader: Loader, source: Subject, inputs: Mapping[str, Tensor], progress: Progress) -> Activations:
    from weightsmith.reference.streaming.twin import twin_of  # It imports transformers.

    found, (program, reader) = Activations(f"{version()} in float32"), twin_of(loader, source)

    def note(emitted: Emitted) -> None:
        is_last = emitted.block is program.blocks[-1]
        output = emitted.output if is_last else [(0, emitted.stream.reshape(*inputs[TOKENS].shape, -1))]
        found.note(replace(emitted, output=output, outputs={}), is_last)

    Pass(source, [program], inputs).run(reader, note, "recording with transformers", progress)
    return found
