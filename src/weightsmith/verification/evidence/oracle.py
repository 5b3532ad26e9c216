"""The two ways to compute a golden's activations: transformers, or the reference on the source."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from weightsmith.reference import transformers_model
from weightsmith.reference.loading import Loaded
from weightsmith.reference.model import Step
from weightsmith.reference.run import Run
from weightsmith.reference.storage import torch_dtype
from weightsmith.support.errors import InputError
from weightsmith.support.progress import Progress
from weightsmith.verification.evidence.expectations import BLOCK_SKETCH, LOGITS_SKETCH, Sketch
from weightsmith.verification.evidence.fingerprints import Fingerprints
from weightsmith.verification.golden import Golden
from weightsmith.verification.running import advance, first_state, reading_ahead

ORACLES = ("auto", "transformers", "reference")


def uses_transformers(source: Loaded, oracle: str) -> bool:
    if oracle not in ORACLES:
        raise InputError(f"unknown oracle {oracle!r}: use {', '.join(ORACLES)}.")
    if oracle == "reference" or not source.model.stepwise:
        return False
    rounding = source.reader.rounding
    obstacles = {
        "this family does not declare it as an oracle": not source.family.transformers,
        f"it does not read the layout {source.layout}": source.layout != "hf",
        "the source is quantised": source.reader.quantized,
        "the model is nested in another's config": "text_config" in source.checkpoint.config.raw,
        "the cast spares some tensors": rounding and any(stored.float32 for stored in rounding.target.values()),
        "a float32 copy would not fit in memory": not transformers_model.fits_in_memory(source.checkpoint),
    }
    reason = next((text for text, met in obstacles.items() if met), None)
    if reason and oracle == "transformers":
        raise InputError(f"{source.checkpoint.location}: transformers cannot be the oracle, as {reason}.")
    return reason is None


def run_reference(source: Loaded, golden: Golden, prints: Fingerprints, progress: Progress) -> None:
    state = first_state(source, golden.tokens)
    for step in reading_ahead(source, source.steps, "recording", progress):
        if step.draft and not golden.hidden:
            last_layer = max(other.layer or 0 for other in source.steps if not other.draft)
            golden.hidden[last_layer] = state.hidden.cpu()
        run = Run(prints.reader)
        state, output = advance(step, state, run)
        golden.sketches[step.key] = Sketch.of(output, LOGITS_SKETCH if step.block.endswith("head") else BLOCK_SKETCH)
        if run.chosen is not None:
            golden.chosen[step.key] = run.chosen.cpu()
        prints.of(step.weights)


def run_transformers(source: Loaded, golden: Golden, progress: Progress) -> None:
    progress("recording with transformers", 0, 1)
    network, info = transformers_model.load_model(source.checkpoint)
    if unfilled := sorted({*info["missing_keys"], *(key[0] for key in info["mismatched_keys"])}):
        raise InputError(f"{source.checkpoint.location}: transformers finds no fitting tensor for {unfilled[0]}.")
    rounding = source.reader.rounding
    if rounding and rounding.dtype:
        for parameter in network.parameters():
            parameter.copy_(parameter.to(torch_dtype(rounding.dtype)))

    def sketch(step: Step) -> Callable[..., None]:
        def hook(module: Any, inputs: Any, output: Any) -> None:
            values = output[0] if isinstance(output, tuple) else output
            golden.sketches[step.key] = Sketch.of([(0, values.reshape(*golden.tokens.shape, -1))], BLOCK_SKETCH)

        return hook

    def note_experts(step: Step) -> Callable[..., None]:
        def hook(module: Any, inputs: Any, output: Any) -> None:
            for values in output if isinstance(output, tuple) else ():
                if isinstance(values, Tensor) and values.dtype == torch.int64:
                    golden.chosen[step.key] = values

        return hook

    for step in source.steps:
        if step.module:
            module = network.get_submodule(step.module)
            module.register_forward_hook(sketch(step))
            if any(weight.experts for weight in step.weights) and hasattr(module, "gate"):
                module.gate.register_forward_hook(note_experts(step))
    logits = network(golden.tokens, use_cache=False).logits
    golden.sketches[source.steps[-1].key] = Sketch.of([(0, logits)], LOGITS_SKETCH)
    progress("recording with transformers", 1, 1)
