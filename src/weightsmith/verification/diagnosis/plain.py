"""Faults that need no diagnosis: broken structure, NaN, and what the source had and the folder lacks."""

from collections.abc import Iterator

from torch import Tensor

from weightsmith.checkpoint.config import CONFIG_NAME
from weightsmith.reference.loading import Loaded
from weightsmith.verification.diagnosis.faults import Fault, fault_in, from_problem
from weightsmith.verification.diagnosis.losses import NOT_FINITE
from weightsmith.verification.evidence.side_files import SideFacts, side_findings
from weightsmith.verification.golden import Facts, Golden
from weightsmith.verification.report import Finding


def plain_faults(loaded: Loaded, golden: Golden, observed: dict[str, Tensor], side: SideFacts) -> Iterator[Fault]:
    yield from (from_problem(loaded, problem) for problem in loaded.problems)
    for weight in loaded.weights:
        found = observed.get(weight.name)
        if found is not None and weight.name not in golden.fingerprints and not found.isfinite().all():
            expert = int((~found.isfinite()).flatten(1).any(1).int().argmax())
            yield fault_in(loaded, (weight,), Finding(loaded.stored(weight).name_of(expert), *NOT_FINITE))
    absent = [name for name in loaded.model.weights if name not in loaded.binding.stored]
    if absent and not loaded.binding.engine and (golden.draft_logits or absent[0] in golden.fingerprints):
        lost = Finding(absent[0], "missing", "is missing, with the rest of the draft that the config announces")
        yield Fault(lost, len(loaded.steps) + 1)
    if golden.facts is not None:
        wanted = golden.facts.side
        if loaded.steps[0].draft and not side.tokenizer:  # A draft may rely on the main model's files.
            wanted = SideFacts({}, None, {CONFIG_NAME: wanted.stop_ids.get(CONFIG_NAME, [])})
        findings = [*_losses(loaded, golden, golden.facts), *side_findings(wanted, side)]
        yield from (Fault(finding, len(loaded.steps) + 1) for finding in findings)


def _losses(loaded: Loaded, golden: Golden, facts: Facts) -> Iterator[Finding]:
    for name, quantized in loaded.reader.quantized.items():
        if f"{name}:input scale" in facts.weights and not quantized.input_scale:
            yield Finding(loaded.stored(quantized.codes).name_of(0), "scale_lost", "has lost its input scale")
    for name in facts.unread:
        if name not in loaded.checkpoint.tensors and name not in dropped_on_purpose(loaded):
            explanation = "is in the source, beside weights that the model reads, and was dropped without a reason"
            yield Finding(name, "dropped", explanation)


def dropped_on_purpose(loaded: Loaded) -> set[str]:
    manifest = loaded.checkpoint.manifest
    return {name for names in manifest.dropped.values() for name in names} if manifest else set()
