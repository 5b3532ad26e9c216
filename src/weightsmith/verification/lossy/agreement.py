"""How far quantising has moved a model's predictions. This informs, and decides nothing."""

from collections.abc import Mapping

import torch
from torch import Tensor

from weightsmith.reference.codecs.ggml import Undecodable
from weightsmith.reference.programs.program import TOKENS, CannotRun, Emitted
from weightsmith.reference.subject import Subject
from weightsmith.support.progress import Progress
from weightsmith.verification.running import Pass

_POSITIONS, _AT_ONCE = 256, 16


def agreement(
    copy: Subject, unrounded: Subject, inputs: Mapping[str, Tensor], progress: Progress
) -> tuple[float | None, float | None]:
    """The mean KL divergence of the copy from the other in nats, and the share of positions with the same top token."""
    if TOKENS not in inputs or not copy.main.blocks[-1].head:
        return None, None
    try:
        right, found = (_logits(each, inputs[TOKENS][:1, :_POSITIONS], progress) for each in (unrounded, copy))
    except (Undecodable, CannotRun):
        return None, None
    divergence = 0.0
    for pair in zip(right.split(_AT_ONCE), found.split(_AT_ONCE), strict=True):
        p, q = (each.double().log_softmax(-1) for each in pair)
        divergence += float((p.exp() * (p - q)).sum())
    return divergence / len(right), float((right.argmax(-1) == found.argmax(-1)).float().mean())


def _logits(subject: Subject, tokens: Tensor, progress: Progress) -> Tensor:
    logits = torch.empty(tokens.shape[1], subject.model.vocabulary)

    def keep(emitted: Emitted) -> None:
        for first, piece in emitted.output if emitted.block is subject.main.blocks[-1] else ():
            logits[:, first : first + piece.shape[-1]] = piece[0]

    Pass(subject, [subject.main], {TOKENS: tokens}).run(subject.reader, keep, "measuring", progress)
    return logits
