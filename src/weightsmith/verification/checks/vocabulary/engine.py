"""What the engine that loads GGUF files does with a tokenizer. The facts are in engine.yaml."""

from enum import Enum
from importlib.resources import files

import msgspec


class EncodingMethod(Enum):
    BYTE_PAIRS = "byte_pairs"
    """Text is split into words, and their bytes are joined by a list of merges."""
    SCORED_PAIRS = "scored_pairs"
    """SentencePiece's BPE: the neighbours that make the token with the best score are joined first."""
    BEST_PATH = "best_path"
    """The tokens whose scores have the best sum."""


class TokenizerModel(msgspec.Struct, frozen=True):
    """A value of `tokenizer.ggml.model`, with its defaults."""

    method: EncodingMethod
    bos: int
    eos: int
    add_bos: bool = False
    add_space_prefix: bool = False
    frames_text: bool = True
    """Whether the engine adds the BOS and EOS that the file asks for."""


class NamedSplitting(msgspec.Struct, frozen=True):
    """What some values of `tokenizer.ggml.pre` stand for."""

    names: list[str]
    patterns: list[str]
    """Each cuts the pieces that the one before it left."""
    ignore_merges: bool = False
    """Whether a word that is a token is taken whole."""
    add_bos: bool = False
    has_default_bos: bool = True
    flaw: str | None = None
    """Where the engine falls short of these patterns."""
    lost_by: str | None = None
    """A class of transformers 5 that saves only the last of these patterns."""


class Reprieve(msgspec.Struct, frozen=True):
    """A token that never stops generation in a vocabulary that has these others."""

    text: str
    beside: list[str]


class Stripping(msgspec.Struct, frozen=True):
    """With one of `names` in `general.name`, the white space after a special token is dropped."""

    names: list[str]
    needs: list[str]
    spares: list[str]


class GgufEngine(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    name: str
    no_tokenizer: list[str]
    models: dict[str, TokenizerModel]
    unmodelled_models: list[str]
    pre_tokenizers: list[NamedSplitting]
    unmodelled_pre_tokenizers: list[str]
    stop_texts: list[str]
    """Tokens that stop generation, and count as control tokens, whatever the file says."""
    reprieves: list[Reprieve]
    role_texts: dict[str, list[str]]
    """Where the file has no id for a role, one of these takes it and counts as a control token."""
    printed_texts: list[str]
    """Tokens that count as user-defined, whatever the file says."""
    stripping: Stripping
    customary_stops: list[str]
    """Tokens that end a turn, though a source may not list them."""
    customary_controls: str
    """A pattern for tokens that become control tokens, though a source does not call them special."""

    def splitting(self, name: str) -> NamedSplitting | None:
        return next((each for each in self.pre_tokenizers if name in each.names), None)


ENGINE = msgspec.yaml.decode(files(__package__).joinpath("engine.yaml").read_bytes(), type=GgufEngine)
