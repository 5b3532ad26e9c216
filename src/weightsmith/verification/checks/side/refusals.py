"""Files that a loader would refuse. Finding them takes no golden."""

import json
from collections.abc import Collection, Iterator, Sequence

from weightsmith.checkpoint.contents import Checkpoint
from weightsmith.checkpoint.files import LFS_POINTER
from weightsmith.checkpoint.side_files import (
    GENERATION_NAME,
    SPECIAL_TOKENS_NAME,
    TOKENIZER_NAME,
    TOKENIZER_SETTINGS_NAME,
    Purpose,
    purpose_of,
)
from weightsmith.verification.evidence.side_files import SideFacts
from weightsmith.verification.evidence.side_files.loading import NotLoaded, loaded_tokenizer, using_transformers
from weightsmith.verification.evidence.side_files.templates import DEFAULT, compiles, template_files

_NO_VOCABULARY = {TOKENIZER_SETTINGS_NAME, SPECIAL_TOKENS_NAME, "added_tokens.json"}
_FEWEST_TOKENS = 8
"""With no file to read, a class makes up a vocabulary of its special tokens, or of all bytes."""
_OBJECTS = ("config.json", "tokenizer.json", "_map.json", "added_tokens.json", "chat_template.json")


def unreadable_files(checkpoint: Checkpoint) -> dict[str, str]:
    """Each with the reason, as a clause."""
    read = {name: file for name, file in checkpoint.side_files.items() if purpose_of(name) is not Purpose.PAPER}
    return {name: reason for name, file in read.items() if (reason := _flaw(name, file.read()))}


def _flaw(name: str, data: bytes) -> str | None:
    if data.startswith(LFS_POINTER):
        return "is a Git LFS pointer, not the data"
    try:
        text = data.decode() if name.endswith((".json", ".jinja")) else ""
        value = json.loads(text) if name.endswith(".json") else None
    except UnicodeDecodeError:
        return "is not UTF-8, which loaders require"
    except (ValueError, RecursionError) as error:
        marked = text.startswith("\ufeff")
        return "starts with a byte-order mark, which loaders refuse" if marked else f"is not valid JSON ({error})"
    return "is not a JSON object" if name.endswith(_OBJECTS) and not isinstance(value, dict) else None


def unloadable_files(
    checkpoint: Checkpoint, found: SideFacts, suspects: Collection[str], trust_remote_code: bool
) -> Iterator[tuple[str, str]]:
    """For want of a source: those of `suspects` that parse, and that transformers still refuses."""
    if GENERATION_NAME in suspects:
        try:
            with using_transformers() as transformers:
                transformers.GenerationConfig(**json.loads(found.settings[GENERATION_NAME]))
        except NotLoaded as error:
            yield GENERATION_NAME, f"is refused by transformers ({error})"
    files = template_files(checkpoint)
    for template, text in found.templates.items():
        if (name := files.get(template, TOKENIZER_SETTINGS_NAME)) in suspects and not compiles(text):
            yield name, f"has a {'' if template == DEFAULT else template + ' '}chat template that is not valid Jinja"
    if names := [name for name in found.named(Purpose.TOKENIZER) if name in suspects]:
        yield from _unloadable_tokenizer(checkpoint, found, names, trust_remote_code)


def _unloadable_tokenizer(
    checkpoint: Checkpoint, found: SideFacts, names: Sequence[str], trust_remote_code: bool
) -> Iterator[tuple[str, str]]:
    bare = set(found.named(Purpose.TOKENIZER)) <= _NO_VOCABULARY
    if not bare and TOKENIZER_NAME not in checkpoint.side_files:
        return  # A failure may only mean that a library is lacking here.
    blamed = TOKENIZER_NAME if TOKENIZER_NAME in names else names[0]
    try:
        with loaded_tokenizer(checkpoint, trust_remote_code) as tokenizer:
            empty = bare and len(tokenizer.get_vocab().keys() - tokenizer.added_tokens_encoder.keys()) < _FEWEST_TOKENS
    except NotLoaded as error:
        if not error.our_limit:
            yield blamed, f"does not load ({error})"
    else:
        if empty:
            yield blamed, f"has no vocabulary beside it, such as {TOKENIZER_NAME}"
