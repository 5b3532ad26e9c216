"""A checkpoint's tokenizer files, read strictly: one that is damaged must not become a tokenizer that is wrong."""

import codecs
from functools import cached_property
from typing import Any, TypeVar

import msgspec
from msgspec import Struct

from weightsmith.checkpoint.contents import Checkpoint
from weightsmith.checkpoint.side_files import (
    GENERATION_NAME,
    SPECIAL_TOKENS_NAME,
    TOKENIZER_NAME,
    TOKENIZER_SETTINGS_NAME,
)
from weightsmith.support.errors import InputError

T = TypeVar("T")
Step = dict[str, Any]
"""A normalizer, pre-tokenizer or post-processor of tokenizer.json."""
ADDED_TOKENS_NAME = "added_tokens.json"
NO_TOKENIZER_ADVICE = "Convert a copy without the tokenizer's files to get a model that takes token ids."


class AddedEntry(Struct):
    content: str
    id: int = 0
    special: bool = False
    lstrip: bool = False
    rstrip: bool = False
    single_word: bool = False


class ModelSection(Struct):
    vocab: dict[str, int] | list[tuple[str, float]]
    type: str | None = None
    merges: list[str | tuple[str, str]] | None = None
    ignore_merges: bool = False
    byte_fallback: bool = False
    dropout: float | None = None
    continuing_subword_prefix: str | None = None
    end_of_word_suffix: str | None = None


class TokenizerJson(Struct):
    model: ModelSection
    added_tokens: tuple[AddedEntry, ...] = ()
    normalizer: Step | None = None
    pre_tokenizer: Step | None = None
    post_processor: Step | None = None


class TokenizerFiles:
    def __init__(self, checkpoint: Checkpoint) -> None:
        self.checkpoint = checkpoint
        self.warnings: list[str] = []

    def has(self, name: str) -> bool:
        return name in self.checkpoint.side_files

    def read(self, name: str) -> bytes:
        return self.checkpoint.side_files[name].read()

    def text(self, name: str) -> str:
        try:
            return self.read(name).decode()
        except UnicodeDecodeError as error:
            raise self.damaged(name, f"expected UTF-8, found another byte at {error.start}") from None

    def decoded(self, name: str, kind: type[T]) -> T:
        try:
            return msgspec.json.decode(self.read(name).removeprefix(codecs.BOM_UTF8), type=kind)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise self.damaged(name, str(error)) from None

    def typed(self, name: str, key: str, value: object, kind: Any) -> Any:
        try:
            return msgspec.convert(value, kind, str_keys=True)
        except msgspec.ValidationError as error:
            raise self.damaged(name, f"{key}: {error}") from None

    def error(self, name: str, *lines: str) -> InputError:
        return InputError(f"{self.checkpoint.location}/{name}: {lines[0]}", *lines[1:])

    def damaged(self, name: str, why: str) -> InputError:
        return self.error(name, f"cannot be read ({why}). Download or save the tokenizer again.")

    def unsupported(self, name: str, what: str, *details: str) -> InputError:
        return self.error(name, f"{what}, so llama.cpp would give other token ids.", *details, NO_TOKENIZER_ADVICE)

    @cached_property
    def tokenizer(self) -> TokenizerJson | None:
        return self.decoded(TOKENIZER_NAME, TokenizerJson) if self.has(TOKENIZER_NAME) else None

    @cached_property
    def settings(self) -> dict[str, Any]:
        """transformers reads the older file only where the newer has no list of added tokens."""
        stated = self._object(TOKENIZER_SETTINGS_NAME)
        return stated if "added_tokens_decoder" in stated else stated | self._object(SPECIAL_TOKENS_NAME)

    @cached_property
    def generation(self) -> dict[str, Any]:
        return self._object(GENERATION_NAME)

    @cached_property
    def config(self) -> dict[str, Any]:
        config = self.checkpoint.optional_config
        return config.values.readable() if config else {}

    @cached_property
    def added(self) -> dict[int, AddedEntry]:
        """By id. The later of the three files has the last word."""
        oldest = self.decoded(ADDED_TOKENS_NAME, dict[str, int]) if self.has(ADDED_TOKENS_NAME) else {}
        key = "added_tokens_decoder"
        return {
            **{index: AddedEntry(content) for content, index in oldest.items()},
            **{entry.id: entry for entry in (self.tokenizer.added_tokens if self.tokenizer else ())},
            **self.typed(TOKENIZER_SETTINGS_NAME, key, self.settings.get(key) or {}, dict[int, AddedEntry]),
        }

    def flag(self, key: str) -> bool | None:
        value: bool | None = self.typed(TOKENIZER_SETTINGS_NAME, key, self.settings.get(key), bool | None)
        return value

    def named_token(self, role: str) -> str | None:
        key = f"{role}_token"
        token = self.typed(TOKENIZER_SETTINGS_NAME, key, self.settings.get(key), str | AddedEntry | None)
        return token.content if isinstance(token, AddedEntry) else token or None

    def steps(self, step: Step | None) -> list[Step]:
        """With sequences unrolled."""
        if step is None:
            return []
        if step.get("type") != "Sequence":
            return [step]
        inner = next((step[key] for key in ("normalizers", "pretokenizers", "processors") if key in step), None)
        return [leaf for each in self.typed(TOKENIZER_NAME, "Sequence", inner, list[Step]) for leaf in self.steps(each)]

    def _object(self, name: str) -> dict[str, Any]:
        return self.decoded(name, dict[str, Any]) if self.has(name) else {}
