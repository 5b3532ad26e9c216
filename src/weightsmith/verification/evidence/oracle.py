"""The two ways to compute a golden's activations: transformers, or the reference on the source."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from weightsmith.checkpoint.config import TEXT_CONFIG
from weightsmith.checkpoint.layout_names import HF
from weightsmith.reference import transformers_model
from weightsmith.reference.family import BUNDLED
from weightsmith.reference.model import Step
from weightsmith.reference.programs.program import TOKENS, Emitted, state_after
from weightsmith.reference.programs.steps import StepProgram
from weightsmith.reference.storage import torch_dtype
from weightsmith.reference.subject import Subject
from weightsmith.reference.transformers_config import class_name_for, version
from weightsmith.support.errors import InputError
from weightsmith.support.progress import Progress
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


def compute(source: Subject, tokens: Tensor, oracle: str, prints: Fingerprints, progress: Progress) -> Activations:
    """The reference takes the fingerprints in the same pass."""
    if not _uses_transformers(source, oracle):
        return _by_reference(source, tokens, prints, progress)
    _require_one_class(source)
    try:
        return _by_transformers(source, tokens, progress)
    except transformers_model.CannotLoad as error:
        if oracle != "auto":
            raise
        found = _by_reference(source, tokens, prints, progress)
        return replace(found, warnings=(f"{error} The reference recorded the golden instead.",))


def _require_one_class(source: Subject) -> None:
    config = source.checkpoint.config
    built = class_name_for(config.raw.get("model_type"))
    if built not in (None, config.architecture) and source.family.origin == BUNDLED:
        raise InputError(
            f"{config.path}: its model_type makes transformers build {built}, and its architectures name "
            f"{config.architecture}. Correct the one that is stale."
        )


def _uses_transformers(source: Subject, oracle: str) -> bool:
    if oracle not in ORACLES:
        raise InputError(f"unknown oracle {oracle!r}: use {', '.join(ORACLES)}.")
    if oracle == "reference" or not isinstance(source.main, StepProgram):
        return False
    rounding = source.reader.rounding
    obstacles = {
        "this family does not declare it as an oracle": not source.family.transformers,
        f"it does not read the layout {source.layout}": source.layout != HF,
        "the source is quantised": source.reader.quantized,
        "the model is nested in another's config": TEXT_CONFIG in source.checkpoint.config.raw,
        "the cast spares some tensors": rounding and any(map(rounding.spares, source.weights)),
        "a float32 copy would not fit in memory": not transformers_model.fits_in_memory(source.checkpoint),
    }
    reason = next((text for text, met in obstacles.items() if met), None)
    if reason and oracle == "transformers":
        raise InputError(f"{source.checkpoint.location}: transformers cannot be the oracle, as {reason}.")
    return reason is None


def _by_reference(source: Subject, tokens: Tensor, prints: Fingerprints, progress: Progress) -> Activations:
    on = f" on the {source.layout} layout (weightsmith {__version__})" if isinstance(source.main, StepProgram) else ""
    found = Activations(source.family.origin + on)

    def note(emitted: Emitted) -> None:
        block = emitted.block
        found.sketches[block.key] = Sketch.of(emitted.output, LOGITS_SKETCH if block.key in ends else BLOCK_SKETCH)
        if emitted.chosen is not None:
            found.chosen[block.key] = emitted.chosen.cpu()
        prints.of(block.weights)

    ends = {program.blocks[-1].key for program in source.programs}
    handed_on = Pass(source, source.programs, {TOKENS: tokens}).run(prints.reader, note, "recording", progress)
    needed = {name for program in source.programs for name in program.needs}
    layers = {block.layer for block in source.blocks if block.layer is not None}
    found.hidden.update({i: handed_on[state_after(i)].cpu() for i in layers if state_after(i) in needed})
    return found


def _by_transformers(source: Subject, tokens: Tensor, progress: Progress) -> Activations:
    progress("recording with transformers", 0, 1)
    found = Activations(f"{version()} in float32")
    network, info = transformers_model.load_model(source.checkpoint)
    if unfilled := sorted({*info["missing_keys"], *(key[0] for key in info["mismatched_keys"])}):
        raise InputError(f"{source.checkpoint.location}: transformers finds no fitting tensor for {unfilled[0]}.")
    rounding = source.reader.rounding
    if rounding and rounding.dtype:
        for parameter in network.parameters():
            parameter.copy_(parameter.to(torch_dtype(rounding.dtype)))
    for step in source.blocks:
        if isinstance(step, Step) and step.module:
            module = network.get_submodule(step.module)
            module.register_forward_hook(_sketching(found, step.key, tokens))
            if any(weight.experts for weight in step.weights) and hasattr(module, "gate"):
                module.gate.register_forward_hook(_noting_experts(found, step.key))
    logits = network(tokens, use_cache=False).logits
    found.sketches[source.main.blocks[-1].key] = Sketch.of([(0, logits)], LOGITS_SKETCH)
    progress("recording with transformers", 1, 1)
    return found


def _sketching(found: Activations, key: str, tokens: Tensor) -> Callable[..., None]:
    def hook(module: Any, inputs: Any, output: Any) -> None:
        values = output[0] if isinstance(output, tuple) else output
        found.sketches[key] = Sketch.of([(0, values.reshape(*tokens.shape, -1))], BLOCK_SKETCH)

    return hook


def _noting_experts(found: Activations, key: str) -> Callable[..., None]:
    def hook(module: Any, inputs: Any, output: Any) -> None:
        for values in output if isinstance(output, tuple) else ():
            if isinstance(values, Tensor) and values.dtype == torch.int64:
                found.chosen[key] = values

    return hook
