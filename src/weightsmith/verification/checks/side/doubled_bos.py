"""A prompt that starts with the BOS token twice, which harms a model's answers without any error."""

from collections.abc import Iterator
from itertools import takewhile
from typing import Any

from weightsmith.checkpoint.tokens import StatedTokens
from weightsmith.verification.checks.side.conversations import QUESTION
from weightsmith.verification.evidence.side_files.templates import render


def doubled_bos(tokens: StatedTokens, template: str | None) -> Iterator[str]:
    """From the files as they stand, so that the tokenizer need not be loaded."""
    added = _leading(tokens.post_processor)
    bos = tokens.special.get("bos_token") or next(iter(added), None)
    if not bos:
        return
    if tokens.size is None and tokens.settings.get("add_bos_token"):  # Beside tokenizer.json, that key is ignored.
        added = [bos]
    if added.count(bos) > 1:
        yield f"doubled BOS: the tokenizer puts {bos!r} twice before every text."
    if not template or ("bos_token" not in template and bos not in template):
        return
    text = render(template, [QUESTION], {"bos_token": bos} | tokens.special) or ""
    if text.startswith(bos) and text.removeprefix(bos).lstrip().startswith(bos):
        yield f"doubled BOS: the chat template starts with {bos!r} twice."
    elif text.startswith(bos) and bos in added:
        yield (
            f"doubled BOS: the chat template starts with {bos!r} and the tokenizer adds it too. "
            "Encode a rendered chat with add_special_tokens=False."
        )


def _leading(processor: Any) -> list[str]:
    """The tokens that a post-processor puts before a text."""
    match processor:
        case {"processors": list(steps)}:
            return [token for step in reversed(steps) for token in _leading(step)]
        case {"single": list(pieces)}:
            return list(takewhile(bool, map(_special, pieces)))
        case {"cls": [str(token), _]}:
            return [token]
    return []


def _special(piece: Any) -> str:
    match piece:
        case {"SpecialToken": {"id": str(token)}}:
            return token
    return ""
