"""What the source's tokenizer does, in terms that a GGUF can be held to."""

from dataclasses import dataclass, field
from typing import Any

from gguf import TokenType

from weightsmith.verification.checks.vocabulary.engine import EncodingMethod

SPACE_MARK = "\u2581"
HIDDEN = frozenset({TokenType.CONTROL, TokenType.UNKNOWN})
"""These behave alike: found whole in a prompt, and left out of the output."""
PRINTED = frozenset({TokenType.USER_DEFINED})


@dataclass
class SourceVocabulary:
    """A set holds every value that one of the source's files supports. They may disagree."""

    method: EncodingMethod | None
    """None for a method that has no counterpart here."""
    description: str
    texts: dict[int, str]
    types: dict[int, frozenset[TokenType]] = field(default_factory=dict)
    """Of the tokens that are not normal."""
    merges: list[tuple[str, str]] | None = None
    scores: dict[int, float] | None = None
    ignore_merges: bool = False
    pre_tokenizer: dict[str, Any] | None = None
    """As in tokenizer.json."""
    space_prefix: set[bool] = field(default_factory=set)
    leading: list[int] | None = None
    """The ids before every text; None if the tokenizer's own file does not say. So with the next."""
    trailing: list[int] | None = None
    strips_after: set[int] = field(default_factory=set)
    """The tokens that swallow the white space after them."""
    saved_by: str | None = None
    """The class, if transformers 5 wrote the files. A class replaces the rules that it loads with its own."""
    spare: set[str] = field(default_factory=set)
    """The tokens of roles that generation has no use for. A class appends one that the vocabulary lacks."""
    losses: list[str] = field(default_factory=list)
    """What it does that no key can express, as clauses that follow "the source's tokenizer"."""

    def id_of(self, text: str | None) -> int | None:
        """An added token comes before a normal one of the same text."""
        if text is None:
            return None
        return next((index for among in (self.types, self.texts) for index in among if self.texts[index] == text), None)
