"""What a pass proves, and what a golden leaves untested."""

from collections.abc import Iterator

import torch

from weightsmith.support.folding import spans, summary
from weightsmith.support.text import listing
from weightsmith.verification.baseline import further_key
from weightsmith.verification.comparison import Comparison
from weightsmith.verification.evidence.expectations import Dense
from weightsmith.verification.report import QuantizationLoss


def is_bit_identical(comparison: Comparison) -> bool:
    return _exact_weights(comparison) == len(comparison.subject.weights)


def _exact_weights(comparison: Comparison) -> int:
    return sum(not experts for experts in comparison.moved.values())


def proves(lead: Comparison, fullest: Comparison, quantization: QuantizationLoss | None) -> Iterator[str]:
    exact, count, facts = _exact_weights(fullest), len(fullest.subject.weights), fullest.baseline.facts
    source = "the source's, once cast" if facts and facts.cast and facts.cast.narrow_dtypes else "the source's"
    if lead.subject.weights_only and quantization:
        sharp = quantization.rule != "calibration" and not quantization.imatrix
        yield f"Its {len(quantization.tensors)} rounded tensors pass the {'sharp' if sharp else 'looser'} rule for"
        yield "their type, and the others are the source's."
    elif quantization and quantization.rule == "calibration":
        yield f"The copy is consistent with this source: its {len(quantization.tensors)} changed matrices pass the"
        yield "looser rule for calibrated weights, and with the source's in their place it computes the same logits."
        yield "That cannot tell the source from a nearby fine-tune, nor catch a few wrong codes."
    elif quantization and quantization.rule == "rounding":
        yield f"Every code of its {len(quantization.tensors)} quantised tensors is the nearest to the source's number."
        yield "With those unrounded, it computes the source's logits."
    elif quantization:
        rule = "the looser rule for an importance matrix" if quantization.imatrix else "the rule of its type"
        yield f"Each of {len(quantization.tensors)} rounded tensors is the source's by {rule}."
        yield "With those unrounded, the file computes the source's logits."
    elif exact == count:
        yield f"The weights are bit-identical to {source}."
    elif fullest.baseline.fingerprints:
        others = "were waived or agree" if fullest.waivers.patterns else "agree"
        rest = f"{others} within {fullest.baseline.tolerances.weights:.0e}"
        yield (
            f"{exact} of {count} weights are bit-identical to {source}; the rest {rest}."
            if exact
            else f"The weights {rest}."
        )
    else:
        yield "The outputs agree on this input; the golden holds no weights."
    if lead.subject.weights_only:
        yield "No forward pass was run."
    elif not lead.subject.runs:
        yield "The draft was judged by its weights alone: it was not run, as the reference has no equations for it."
    elif lead.baseline.facts and lead.baseline.oracle.startswith(lead.subject.family.origin):
        yield "The same code ran both sides: this shows a faithful copy, and not that its equations are right."


def unexercised(comparison: Comparison) -> Iterator[str]:
    subject, baseline = comparison.subject, comparison.baseline
    read = {w.name for program in baseline.programs(subject) for block in program.blocks for w in block.weights}
    read.difference_update(comparison.observation.idle)
    used = {subject.stored(w).name for w in subject.weights if w.name in read and len(subject.stored(w).parts) == 1}
    unused = (w for w in subject.weights if w.name not in read and subject.stored(w).name not in used)
    if idle := [w for w in unused if w.name not in baseline.fingerprints]:
        yield f"{len(idle)} weights that the golden's outputs do not depend on, such as {subject.stored(idle[0]).name}"
    if baseline.facts and baseline.facts.format == 1:
        yield "the weights' last bits, and the source's unread tensors: record the golden again to cover them"
    if subject.weights_only:
        yield "the outputs, as --weights-only leaves the forward pass out"
    yield from _unreached(comparison)
    yield from _unrun(comparison)
    if baseline.fingerprints:
        recorded = {subject.stored(w).name for w in subject.weights if w.name in baseline.fingerprints}
        if others := [w for w in subject.weights if w.name in read and subject.stored(w).name not in recorded]:
            yield f"{len(others)} weights that the golden has no record of, such as {subject.stored(others[0]).name}"
        return
    yield from _experts(comparison)
    yield from _vocabulary(comparison) if baseline.tokens.numel() else ()
    if tables := [subject.stored(w).name for w in subject.weights if w.name in read and w.name in subject.model.tables]:
        yield f"the rows of {summary(tables, 2)} that this input does not look up"
    positions = baseline.tokens.shape[1]
    for window in sorted(subject.model.windows):
        if window >= positions:
            yield f"the attention window of {window} keys, as the input has only {positions} tokens"
    yield "config values that this input barely feels (epsilons, clamps, long-range RoPE) or that no equation reads"


def _unrun(comparison: Comparison) -> Iterator[str]:
    subject, ran = comparison.subject, {measure.block.key for measure in comparison.observation.measures}
    held = (block for block in subject.model.blocks if block.own and block.own[0].name in subject.binding.stored)
    drafts = {block.layer or 0 for block in held if block.draft and block.key not in ran}
    if drafts and comparison.baseline.fingerprints and not subject.stands_alone:
        yield f"the equations of draft layer {spans(drafts)}, which was judged by its weights alone"
    if lacking := [name for name in subject.model.weights if name in subject.binding.lacking]:
        yield f"{summary(lacking, 2)}, which this folder does without"


def _unreached(comparison: Comparison) -> Iterator[str]:
    subject, baseline, observation = comparison.subject, comparison.baseline, comparison.observation
    if not observation.outputs:
        return
    ran, last = {measure.block.key: measure.block for measure in observation.measures}, subject.main.blocks[-1]
    towers = {block.stack for block in subject.blocks if block.own} - {block.stack for block in ran.values()}
    if towers and baseline.fingerprints:
        yield f"the {' and '.join(sorted(towers))} layers, which the input does not reach; their weights were compared"
    further = {further_key(last, name): name for name in observation.outputs}
    if unmet := [key.rpartition("/")[2] for key in baseline.expected if key not in ran and key not in further]:
        yield f"the golden's record of {listing(unmet)}, which this model does not give"
    main = baseline.output or observation.outputs[0]
    if others := [name for key, name in further.items() if key not in baseline.expected and name != main]:
        yield f"the model's {listing(others)}, which the golden does not hold"


def _experts(comparison: Comparison) -> Iterator[str]:
    routing = [(m.block, m.chosen) for m in comparison.observation.measures if m.chosen is not None]
    for block, chosen in routing:
        count = max((weight.experts for weight in block.weights), default=0)
        if unused := set(range(count)) - set(chosen.unique().tolist()):
            yield f"layer {block.layer}: experts {spans(unused)} of {count}, which no token reaches"
    if routing:
        yield "the routers' selection biases, if any, except through the choices of expert that they change"


def _vocabulary(comparison: Comparison) -> Iterator[str]:
    subject, tokens = comparison.subject, comparison.baseline.tokens
    vocabulary, last = subject.model.vocabulary, subject.main.blocks[-1]
    head = last.head and subject.binding.stored.get(last.head.name)
    tied = head and sum(stored.name == head.name for stored in subject.binding.tensors()) > 1
    if unread := vocabulary - len(tokens.unique()):
        also = " (they are tested as the tied head)" if tied else ""
        yield f"{unread} of {vocabulary} embedding rows, which are not in the input{also}"
    if isinstance(logits := comparison.baseline.expected.get(last.key), Dense) and last.head:
        given = logits.values > -torch.inf
        if silent := int((~given.any(0).any(0)).sum()):
            yield f"{silent} of {vocabulary} rows of the head, for which the golden gives no value"
        if empty := int((~given.any(-1)).sum()):
            yield f"{empty} of {tokens.numel()} positions, for which the golden gives no value"
