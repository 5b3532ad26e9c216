"""How far quantising has moved a model's predictions. This informs, and decides nothing."""

from collections.abc import Mapping
from dataclasses import replace

import torch
from torch import Tensor

from weightsmith.reference.codecs.ggml import Undecodable
from weightsmith.reference.programs.program import TOKENS, CannotRun, Emitted, Pieces
from weightsmith.reference.subject import Subject
from weightsmith.support.progress import Progress
from weightsmith.verification.running import Pass

_POSITIONS, _AT_ONCE = 256, 16


class KeptLogits:
    """A Tap that keeps the first logits of the latest pass, as another reader takes them."""

    def __init__(self) -> None:
        self._tokens, self._logits, self._filled = torch.empty(0), torch.empty(0, 0), 0

    def __call__(self, subject: Subject, inputs: Mapping[str, Tensor], emitted: Emitted) -> Emitted:
        if emitted.block is not subject.main.blocks[-1] or not emitted.block.head or TOKENS not in inputs:
            return emitted
        self._tokens, self._filled = inputs[TOKENS][:1, :_POSITIONS], 0
        if inputs.keys() & subject.main.takes != {TOKENS}:
            return emitted
        self._logits = torch.empty(self._tokens.shape[1], subject.model.vocabulary)
        return replace(emitted, output=self._copying(emitted.output))

    def _copying(self, pieces: Pieces) -> Pieces:
        for first, piece in pieces:
            self._logits[:, first : first + piece.shape[-1]] = piece[0, :_POSITIONS]
            self._filled += piece.shape[-1]
            yield first, piece

    def of(self, subject: Subject, tokens: Tensor, progress: Progress) -> Tensor:
        """It runs `subject` unless it has them already."""

        def read(emitted: Emitted) -> None:
            for _ in self(subject, {TOKENS: tokens}, emitted).output if emitted.block.head else ():
                pass

        if not (self._filled == subject.model.vocabulary and self._tokens.equal(tokens)):
            Pass(subject, [subject.main], {TOKENS: tokens}).run(subject.reader, read, "measuring", progress)
        if self._filled != subject.model.vocabulary:
            raise CannotRun("it gives no logits")
        return self._logits


def agreement(
    copy: Subject, unrounded: Subject, kept: KeptLogits, inputs: Mapping[str, Tensor], progress: Progress
) -> tuple[float | None, float | None]:
    """The mean KL divergence of the copy from the other in nats, and the share of positions with the same top token."""
    if TOKENS not in inputs or not copy.main.blocks[-1].head:
        return None, None
    try:
        tokens = inputs[TOKENS][:1, :_POSITIONS]
        right, found = kept.of(unrounded, tokens, progress), KeptLogits().of(copy, tokens, progress)
    except (Undecodable, CannotRun):
        return None, None
    divergence = 0.0
    for pair in zip(right.split(_AT_ONCE), found.split(_AT_ONCE), strict=True):
        p, q = (each.double().log_softmax(-1) for each in pair)
        divergence += float((p.exp() * (p - q)).sum())
    return divergence / len(right), float((right.argmax(-1) == found.argmax(-1)).float().mean())
