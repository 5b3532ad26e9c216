"""What a checkpoint's files say of its token ids, read without a tokenizer library, and where they disagree."""

import json
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import msgspec

from weightsmith.checkpoint.config import CONFIG_NAME
from weightsmith.checkpoint.contents import Checkpoint
from weightsmith.checkpoint.side_files import (
    GENERATION_NAME,
    SPECIAL_TOKENS_NAME,
    TOKENIZER_NAME,
    TOKENIZER_SETTINGS_NAME,
)


class _ListedToken(msgspec.Struct):
    id: int
    content: str = ""


class _Vocabulary(msgspec.Struct):
    vocab: dict[str, int] | list[tuple[str, float]] = {}


class _TokenizerFile(msgspec.Struct):
    model: _Vocabulary
    added_tokens: list[_ListedToken] = []
    post_processor: Any = None


class StatedTokens:
    """A file that cannot be read states nothing here. Verification reports it."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        self._checkpoint = checkpoint

    def object_in(self, name: str) -> dict[str, Any]:
        try:
            value = json.loads(self._checkpoint.side_files[name].read())
        except (KeyError, ValueError, RecursionError):
            return {}
        return value if isinstance(value, dict) else {}

    @cached_property
    def settings(self) -> dict[str, Any]:
        """transformers reads the older file only where the newer has no list of added tokens."""
        stated = self.object_in(TOKENIZER_SETTINGS_NAME)
        return stated if "added_tokens_decoder" in stated else stated | self.object_in(SPECIAL_TOKENS_NAME)

    @cached_property
    def special(self) -> dict[str, str]:
        """By role, such as `eos_token`."""
        roles = {key: _content(value) for key, value in self.settings.items() if key.endswith("_token")}
        return {role: token for role, token in roles.items() if isinstance(token, str)}

    @cached_property
    def size(self) -> int | None:
        """The highest token id plus one, if `tokenizer.json` tells."""
        if self._file is None:
            return None
        vocab = self._file.model.vocab
        highest = max(vocab.values(), default=-1) if isinstance(vocab, dict) else len(vocab) - 1
        return 1 + max([highest, *(token.id for token in self._file.added_tokens)])

    def id_of(self, token: str) -> int | None:
        if self._file is None:
            listed = self.settings.get("added_tokens_decoder")
            entries = listed.items() if isinstance(listed, dict) else ()
            return next((int(key) for key, entry in entries if _content(entry) == token and key.isdecimal()), None)
        vocab = self._file.model.vocab
        if added := [each.id for each in self._file.added_tokens if each.content == token]:
            return added[0]
        if isinstance(vocab, dict):
            return vocab.get(token)
        return next((index for index, (piece, _) in enumerate(vocab) if piece == token), None)

    @property
    def post_processor(self) -> Any:
        return self._file and self._file.post_processor

    @cached_property
    def stop_ids(self) -> dict[str, list[int]]:
        """By the file that lists them."""
        config = self._checkpoint.optional_config
        files = {CONFIG_NAME: config.values.readable() if config else {}}
        files[GENERATION_NAME] = self.object_in(GENERATION_NAME)
        return {name: ids_in(content.get("eos_token_id")) for name, content in files.items()}

    @cached_property
    def _file(self) -> _TokenizerFile | None:
        try:
            return msgspec.json.decode(self._checkpoint.side_files[TOKENIZER_NAME].read(), type=_TokenizerFile)
        except (KeyError, ValueError, msgspec.DecodeError, RecursionError):
            return None


def ids_in(value: object) -> list[int]:
    """A setting gives one id, or a list of them."""
    return sorted({each for each in (value if isinstance(value, list) else [value]) if type(each) is int})


def token_warnings(checkpoint: Checkpoint, tokens: StatedTokens | None = None) -> Iterator[str]:
    """More rows than tokens is ordinary; fewer leaves tokens with no row."""
    tokens = tokens or StatedTokens(checkpoint)
    rows = checkpoint.optional_config and checkpoint.config.values.readable().get("vocab_size")
    stop = tokens.special.get("eos_token")
    stop_id = None if stop is None else tokens.id_of(stop)
    if isinstance(rows, int):
        if tokens.size and tokens.size > rows:
            yield (
                f"the embedding has {rows} rows and vocab_size is {rows}, but the tokenizer has {tokens.size} ids: "
                "the last ones have no row"
            )
        for owner, ids in {**tokens.stop_ids, "the tokenizer": ids_in(stop_id)}.items():
            if beyond := [each for each in ids if not 0 <= each < rows]:
                yield f"the stop token {beyond[0]} of {owner} has no row among the {rows}, so it is never generated"
    if stop is not None and stop_id is None and tokens.size:
        yield f"the tokenizer's stop token {stop!r} is not in its vocabulary, so the model does not know it"
    for name, ids in tokens.stop_ids.items():
        if ids and stop_id is not None and stop_id not in ids:
            yield (
                f"the tokenizer's stop token is {stop!r}, id {stop_id}, but {name} gives {ids}: "
                "a loader that reads only one of them may not stop"
            )


def _content(token: object) -> object:
    return token.get("content") if isinstance(token, dict) else token
