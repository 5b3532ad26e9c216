"""The list of tokens that a GGUF file holds: one for each row of the embedding."""

import re
from collections import Counter
from collections.abc import Iterable
from functools import cached_property

from weightsmith.checkpoint.metadata import Entry
from weightsmith.conversion.gguf_tokenizer.engine import engine
from weightsmith.conversion.gguf_tokenizer.files import TokenizerFiles
from weightsmith.support.text import listing

NORMAL, UNKNOWN, CONTROL, USER_DEFINED, UNUSED, BYTE = range(1, 7)
"""GGUF's token types, which are SentencePiece's too."""
SPACE_MARK = "▁"
ADDED_SCORE = -1000.0
PADDING_SCORE = -10000.0


class TokenTable:
    """Rows start as padding. `name` is the file that the tokens come from."""

    def __init__(self, files: TokenizerFiles, name: str, rows: int) -> None:
        self._files, self._name = files, name
        self.tokens = [""] * rows
        self.types = [UNUSED] * rows
        self.scores = [PADDING_SCORE] * rows
        self.keys: dict[str, Entry] = {}
        """What else the kind of tokenizer needs, without the keys' prefix."""

    def fill(self, entries: Iterable[tuple[int, str, int, float]]) -> None:
        """Takes each token's id, text, type and score. Added tokens then go over them."""
        rows, added = len(self.tokens), self._files.added
        for index, token, kind, score in entries:
            if not 0 <= index < rows:
                if index in added:
                    continue
                raise self._files.error(
                    self._name,
                    f"the token {token!r} has id {index}, but the embedding has {rows} rows. "
                    "Use the tokenizer that the model was trained with, or resize the embedding.",
                )
            if self.tokens[index]:
                raise self._files.damaged(self._name, f"{self.tokens[index]!r} and {token!r} both have id {index}")
            self.tokens[index], self.types[index], self.scores[index] = token, kind, score
        self._place_added()
        self.tokens = [token or f"[PAD{index}]" for index, token in enumerate(self.tokens)]
        self._require_distinct()

    @cached_property
    def ids(self) -> dict[str, int]:
        return {token: index for index, token in enumerate(self.tokens)}

    def _place_added(self) -> None:
        looks_special = re.compile(engine().control_tokens).fullmatch
        rowless, stripping = [], []
        for index, entry in self._files.added.items():
            if not 0 <= index < len(self.tokens):
                rowless.append(repr(entry.content))
                continue
            if entry.lstrip or entry.rstrip or entry.single_word:
                stripping.append(repr(entry.content))
            is_control = entry.special or looks_special(entry.content)
            # The engine looks for added tokens in the raw text, before spaces become marks.
            self.tokens[index] = entry.content if is_control else entry.content.replace(SPACE_MARK, " ")
            self.types[index] = CONTROL if is_control else USER_DEFINED
            self.scores[index] = ADDED_SCORE
        if rowless:
            self._files.warnings.append(
                f"added tokens with no row among the embedding's {len(self.tokens)} are left out: {listing(rowless, 4)}"
            )
        if stripping:
            self._files.warnings.append(
                "GGUF has no key for lstrip, rstrip or single_word, so llama.cpp may give other ids for text beside "
                + listing(stripping, 4)
            )

    def _require_distinct(self) -> None:
        if len(self.ids) < len(self.tokens):
            token = Counter(self.tokens).most_common(1)[0][0]
            raise self._files.error(
                self._name,
                f"the token {token!r} has the ids {self.tokens.index(token)} and {self.ids[token]}, and llama.cpp "
                "aborts on a repeated token. Rename one of them in the tokenizer's files.",
            )
