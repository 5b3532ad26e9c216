"""A GGUF's tokenizer as the engine reads it, defaults included."""

import json
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from gguf import TokenType

from weightsmith.checkpoint.contents import Checkpoint
from weightsmith.reference.mistakes import Mistake
from weightsmith.support.text import visible
from weightsmith.verification.checks.side.sides import differs
from weightsmith.verification.checks.vocabulary import keys
from weightsmith.verification.checks.vocabulary.engine import ENGINE, EncodingMethod, NamedSplitting, TokenizerModel
from weightsmith.verification.evidence.side_files.templates import DEFAULT
from weightsmith.verification.verdict import Aspect, Outcome, Result

_LONGEST_SHOWN = 100


class StoredVocabulary:
    """Most of this can be read only once `refusals` has found none."""

    def __init__(self, file: Checkpoint) -> None:
        self.file = file

    def get(self, key: str, default: Any = None) -> Any:
        entry = self.file.metadata.get(key)
        return default if entry is None else entry.value

    def finding(self, key: str, explanation: str, mistake: Mistake = Mistake.TOKENIZER) -> Result:
        """The explanation is a clause that follows the key."""
        name = Path(next(iter(self.file.weight_files), self.file.location)).name
        return differs(name, mistake, visible(f"{key} {explanation}"), key)

    def says(self, key: str, in_effect: object) -> str:
        """A clause that follows the key, and tells a default from a stated value."""
        stated = self.get(key)
        if stated == in_effect and stated is not None:
            return f"is {shown(stated)}"
        return f"is {'missing' if stated is None else shown(stated)}, so {ENGINE.name} takes {shown(in_effect)}"

    def token(self, index: int) -> str:
        return f"{index} ({shown(self.texts[index])})" if 0 <= index < len(self.texts) else str(index)

    @property
    def model(self) -> TokenizerModel:
        return ENGINE.models[self.get(keys.MODEL)]

    @property
    def pre(self) -> str:
        return str(self.get(keys.PRE) or "default")

    @property
    def splitting(self) -> NamedSplitting | None:
        """None if the model splits nothing, or the name's rules are not known here."""
        return ENGINE.splitting(self.pre) if self.model.method is EncodingMethod.BYTE_PAIRS else None

    @cached_property
    def texts(self) -> list[str]:
        return [text or f"[EMPTY_{index}]" for index, text in enumerate(self.get(keys.TOKENS))]

    @cached_property
    def ids(self) -> dict[str, int]:
        return {text: index for index, text in enumerate(self.texts)}

    @cached_property
    def types(self) -> Sequence[int]:
        """As stated. `overruled` comes first."""
        return list(self.get(keys.TYPES, [TokenType.NORMAL] * len(self.texts)))[: len(self.texts)]

    @cached_property
    def scores(self) -> Sequence[float]:
        return list(self.get(keys.SCORES, [0.0] * len(self.texts)))

    @cached_property
    def merges(self) -> list[str]:
        """Of two equal merges, the first counts."""
        return list(dict.fromkeys(self.get(keys.MERGES, ())))

    @property
    def add_bos(self) -> bool:
        return bool(self.get(keys.ADD_BOS, (self.splitting or self.model).add_bos))

    @property
    def add_eos(self) -> bool:
        return bool(self.get(keys.ADD_EOS, False))

    @property
    def add_space_prefix(self) -> bool:
        return bool(self.get(keys.SPACE_PREFIX, self.model.add_space_prefix))

    def id_of(self, role: str) -> int | None:
        """An id beyond the vocabulary is passed over."""
        has_bos = self.splitting is None or self.splitting.has_default_bos
        default = {"bos": self.model.bos if has_bos else None, "eos": self.model.eos}.get(role)
        former = self.get(keys.id_key(keys.FORMER_ROLES.get(role, role)))
        candidates = (former, self.get(keys.id_key(role)), default)
        return next((each for each in candidates if each is not None and each < len(self.texts)), None)

    @cached_property
    def guessed_roles(self) -> dict[str, int]:
        """Of several tokens that fit a role, any may be picked, so none is counted on."""
        fitting = {role: self._present(texts) for role, texts in ENGINE.role_texts.items() if self.id_of(role) is None}
        return {role: min(found) for role, found in fitting.items() if len(found) == 1}

    @cached_property
    def never_stops(self) -> set[int]:
        return self._present([each.text for each in ENGINE.reprieves if all(t in self.ids for t in each.beside)])

    @cached_property
    def stops_by_text(self) -> set[int]:
        guessed = {index for role, index in self.guessed_roles.items() if role in keys.STOP_ROLES}
        return (self._present(ENGINE.stop_texts) | guessed) - self.never_stops

    @cached_property
    def stops_by_role(self) -> dict[str, int]:
        stated = {role: self.id_of(role) for role in keys.STOP_ROLES}
        return {role: index for role, index in stated.items() if index is not None and index not in self.never_stops}

    @property
    def stops(self) -> set[int]:
        return self.stops_by_text | set(self.stops_by_role.values())

    @cached_property
    def overruled(self) -> set[int]:
        """The tokens whose type the engine sets by their text."""
        return self._present([*ENGINE.stop_texts, *ENGINE.printed_texts]) | set(self.guessed_roles.values())

    @cached_property
    def matched_whole(self) -> set[int]:
        """The tokens that are found in a text before it is split."""
        special = {TokenType.CONTROL, TokenType.USER_DEFINED, TokenType.UNKNOWN}
        return {index for index, kind in enumerate(self.types) if kind in special} | self.overruled

    @property
    def strips_after_special(self) -> bool:
        return any(name in self.get(keys.NAME, "").lower() for name in ENGINE.stripping.names)

    @cached_property
    def templates(self) -> dict[str, str]:
        """By name."""
        prefix = f"{keys.TEMPLATE}."
        named = {key.removeprefix(prefix): key for key in self.file.metadata if key.startswith(prefix)}
        texts = {name: self.get(key) for name, key in (named | {DEFAULT: keys.TEMPLATE}).items()}
        return {name: text for name, text in texts.items() if text and isinstance(text, str)}

    def _present(self, texts: Sequence[str]) -> set[int]:
        return {self.ids[text] for text in texts if text in self.ids}


def shown(value: object) -> str:
    text = "none" if value is None else json.dumps(value, ensure_ascii=False, default=str)
    return visible(text[:_LONGEST_SHOWN]) + "..." * (len(text) > _LONGEST_SHOWN)


def and_more(count: int, what: str) -> str:
    """Ends a sentence about the first of `count`."""
    return f" (and {count - 1} more {what})" if count > 1 else ""


def undecided(reason: str) -> Result:
    return Result(Aspect.SIDE_FILES, Outcome.UNKNOWN, reason=visible(reason))
