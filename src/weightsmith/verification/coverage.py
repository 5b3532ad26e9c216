"""What a golden of logits alone leaves untested."""

from collections.abc import Iterator

import torch

from weightsmith.reference.blocks import EMBEDDING, HEAD
from weightsmith.support.folding import spans
from weightsmith.verification.trial import Measure, Trial


def unexercised(trial: Trial, measures: list[Measure]) -> Iterator[str]:
    loaded, golden = trial.loaded, trial.golden
    model, checked = loaded.model, golden.fingerprints
    read = {weight.name for step in trial.steps for weight in step.weights}
    if idle := [w for w in loaded.weights if w.name not in read and w.name not in checked]:
        yield f"{len(idle)} weights that the golden's outputs do not depend on, such as {loaded.stored(idle[0]).name}"
    if checked:
        return
    for measure in measures:
        count = max((weight.experts for weight in measure.step.weights), default=0)
        if measure.chosen is not None and (unused := set(range(count)) - set(measure.chosen.unique().tolist())):
            yield f"layer {measure.step.layer}: experts {spans(unused)} of {count}, which no token reaches"
    if any(measure.chosen is not None for measure in measures):
        yield "the routers' selection biases, if any, except through the choices of expert that they change"
    stored = loaded.binding.stored
    tied = EMBEDDING in stored and HEAD in stored and stored[EMBEDDING].name == stored[HEAD].name
    if unread := model.vocabulary - len(golden.tokens.unique()):
        also = " (they are tested as the tied head)" if tied else ""
        yield f"{unread} of {model.vocabulary} embedding rows, which are not in the input{also}"
    if golden.logits:
        given = golden.logits.values > -torch.inf
        if silent := int((~given.any(0).any(0)).sum()):
            yield f"{silent} of {model.vocabulary} rows of the head, for which the golden gives no value"
        if empty := int((~given.any(-1)).sum()):
            yield f"{empty} of {golden.tokens.numel()} positions, for which the golden gives no value"
    positions = golden.tokens.shape[1]
    for window in sorted(model.windows):
        if window >= positions:
            yield f"the attention window of {window} keys, as the input has only {positions} tokens"
    yield "config values that this input barely feels (epsilons, clamps, long-range RoPE), and the tokenizer files"
