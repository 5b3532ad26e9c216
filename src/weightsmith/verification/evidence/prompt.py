"""The inputs that a golden is recorded on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from importlib.resources import files

import torch
from torch import Tensor

from weightsmith.checkpoint.contents import Checkpoint
from weightsmith.reference.model import Model
from weightsmith.reference.programs.program import TOKENS
from weightsmith.reference.seeded import random_bits
from weightsmith.reference.subject import Subject
from weightsmith.support.errors import InputError
from weightsmith.verification.evidence.side_files.loading import loaded_tokenizer
from weightsmith.verification.golden.outside import MOST_TOKENS

DEFAULT_TOKENS = 256


@dataclass(frozen=True)
class Input:
    values: Mapping[str, Tensor]
    """By the model's name for each."""
    prompt: str | None = None
    warnings: tuple[str, ...] = ()


def choose_input(source: Subject, prompt: str | None, tokens: int | Sequence[int] | None, trust: bool) -> Input:
    """`tokens` is the ids themselves, or how many to take of the text."""
    exact = prompt is not None or not isinstance(tokens, int | None)
    if not source.model.vocabulary:
        if prompt is not None or tokens is not None:
            raise InputError(f"{source.checkpoint.location}: takes no tokens. Leave out --prompt and --tokens.")
        return Input(source.main.inputs(None, source.reader, exact))
    text = _choose_text(source.checkpoint, source.model, prompt, tokens, trust)
    return replace(text, values=source.main.inputs(text.values[TOKENS], source.reader, exact))


def _choose_text(
    checkpoint: Checkpoint, model: Model, prompt: str | None, tokens: int | Sequence[int] | None, trust: bool
) -> Input:
    if tokens is not None and not isinstance(tokens, int):
        if prompt is not None:
            raise InputError("give either --prompt or token ids in --tokens, not both.")
        return Input(_checked(list(tokens), model, "--tokens"))
    if tokens is not None and not 2 <= tokens <= MOST_TOKENS:
        raise InputError(f"--tokens: expected a count from 2 to {MOST_TOKENS}, found {tokens}.")
    if prompt is not None:
        return Input(_checked(_encode(checkpoint, prompt, trust, tokens)[0], model, "--prompt"), prompt)
    count, warnings = tokens or min(DEFAULT_TOKENS, model.positions or DEFAULT_TOKENS), []
    if any(name.startswith(("tokenizer", "vocab")) for name in checkpoint.side_files):
        text = files(__package__).joinpath("prompt.txt").read_text("utf-8")
        try:
            ids, text = _encode(checkpoint, text * (count // 200 + 1), trust, count)
            return Input(_checked(ids, model, "the default text"), text)
        except InputError as error:
            warnings.append(f"seeded token ids were used instead of text. {error}")
    ids = [int(bits) % model.vocabulary for bits in random_bits(count, 2)]
    ids[count // 2] = model.vocabulary - 1  # The row that wrong padding or trimming hits first.
    return Input(_checked(ids, model, "--tokens"), None, tuple(warnings))


def _encode(checkpoint: Checkpoint, text: str, trust: bool, most: int | None) -> tuple[list[int], str]:
    """The first `most` ids, and the text that they cover."""
    if not any(name.startswith(("tokenizer", "vocab")) for name in checkpoint.side_files):
        raise InputError(f"{checkpoint.location}: has no tokenizer to read --prompt with. Give ids with --tokens.")
    try:
        if file := checkpoint.side_files.get("tokenizer.json"):
            from tokenizers import Tokenizer

            tokenizer = Tokenizer.from_str(file.read().decode("utf-8-sig"))
            tokenizer.no_truncation()
            tokenizer.no_padding()
            encoding = tokenizer.encode(text)
            return encoding.ids[:most], text[: max((end for _, end in encoding.offsets[:most]), default=0)]
        with loaded_tokenizer(checkpoint, trust) as slow:
            ids = slow.encode(text)[:most]
            return ids, str(slow.decode(ids))
    except Exception as error:  # Both libraries raise bare Exceptions.
        reason = " ".join(str(error).split())[:200]
        raise InputError(f"{checkpoint.location}: its tokenizer cannot be used ({reason}).") from None


def _checked(ids: list[int], model: Model, origin: str) -> dict[str, Tensor]:
    most = min(MOST_TOKENS, model.positions or MOST_TOKENS)
    if not 2 <= len(ids) <= most:
        raise InputError(f"{origin}: gives {len(ids)} tokens, and this model is verified on 2 to {most}.")
    if outside := [i for i in ids if not 0 <= i < model.vocabulary]:
        raise InputError(f"{origin}: gives the token id {outside[0]}, outside the vocabulary of {model.vocabulary}.")
    return {TOKENS: torch.tensor([ids])}
