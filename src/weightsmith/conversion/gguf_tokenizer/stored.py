"""A GGUF file's tokenizer keys, checked, and with the engine's defaults."""

from functools import cached_property
from typing import Any

import msgspec

from weightsmith.checkpoint.metadata import Metadata
from weightsmith.conversion.gguf_tokenizer.engine import DEFAULT_PRE, ID_KEYS, PREFIX, Splitter, engine
from weightsmith.conversion.gguf_tokenizer.table import NORMAL, UNUSED
from weightsmith.support.errors import InputError


def stored_value(metadata: Metadata, key: str, expected: str, default: Any = None) -> Any:
    entry = metadata.get(key)
    if entry is None and default is not None:
        return default
    if entry is None or entry.type != expected:
        raise damaged_key(key, expected, entry.type if entry else "no such key")
    return entry.value


def damaged_key(key: str, expected: str, found: str) -> InputError:
    return InputError(f"The GGUF file's {key}: expected {expected}, found {found}. Convert or download it again.")


class StoredTokenizer:
    def __init__(self, metadata: Metadata) -> None:
        self._metadata = metadata
        self.model: str = stored_value(metadata, f"{PREFIX}model", "string")
        if self.model not in (known := msgspec.structs.astuple(engine().models)):
            raise _unknown("model", self.model, f"only {', '.join(known)}")
        self.tokens: list[str] = stored_value(metadata, f"{PREFIX}tokens", "string[]")
        self.types: list[int] = self._for_each_token("token_type", "i32[]", NORMAL)
        self.scores: list[float] = self._for_each_token("scores", "f32[]", 0.0)
        if len(set(self.tokens)) < len(self.tokens):
            raise damaged_key(f"{PREFIX}tokens", "each token once", "one twice")

    @cached_property
    def entries(self) -> list[tuple[int, str, int]]:
        """Id, text and type, without the padding at the end. Padding further up keeps the later ids in place."""
        entries = list(zip(range(len(self.tokens)), self.tokens, self.types, strict=True))
        while entries and entries[-1][2] == UNUSED and entries[-1][0] not in self.ids.values():
            entries.pop()
        return entries

    @cached_property
    def ids(self) -> dict[str, int]:
        """By role. Like the engine, it passes over an id that no token has."""
        keys = {role: key for role, key in ID_KEYS.items() if key in self._metadata}
        stated = {role: stored_value(self._metadata, key, "u32") for role, key in keys.items()}
        defaults = dict(engine().default_ids.get(self.model, {}))
        if "unk" in defaults and "<unk>" in self.tokens:
            defaults["unk"] = self.tokens.index("<unk>")
        return {role: index for ids in (defaults, stated) for role, index in ids.items() if index < len(self.tokens)}

    @cached_property
    def splitter(self) -> Splitter:
        name = stored_value(self._metadata, f"{PREFIX}pre", "string", DEFAULT_PRE) or DEFAULT_PRE
        splitter = engine().splitter(name)
        if splitter is None:
            raise _unknown("pre", name, "no splits for it")
        return splitter

    @property
    def merges(self) -> list[str]:
        return list(stored_value(self._metadata, f"{PREFIX}merges", "string[]"))

    def flag(self, key: str, default: bool) -> bool:
        return bool(stored_value(self._metadata, PREFIX + key, "bool", default))

    def adds(self, role: str) -> bool:
        models = engine().models
        adds_bos = self.splitter.adds_bos if self.model == models.byte_pairs else self.model == models.pieces
        return role in self.ids and self.flag(f"add_{role}_token", role == "bos" and adds_bos)

    def stop_ids(self) -> list[int]:
        """Those of the keys first, then those that the engine knows by their text."""
        known = {token: index for index, token in enumerate(self.tokens) if token in engine().stop_tokens}
        overruled = {
            known.get(token)
            for token, causes in engine().overruled_stop_tokens.items()
            if any(cause <= known.keys() for cause in causes)
        }
        stated = [self.ids[role] for role in ("eos", "eot", "eom") if role in self.ids]
        return list(dict.fromkeys(stated + [index for index in known.values() if index not in overruled]))

    def _for_each_token(self, key: str, expected: str, default: float) -> list[Any]:
        values = stored_value(self._metadata, PREFIX + key, expected, [default] * len(self.tokens))
        if len(values) < len(self.tokens):
            raise damaged_key(PREFIX + key, f"{len(self.tokens)} values, one for each token", str(len(values)))
        return list(values[: len(self.tokens)])


def _unknown(key: str, found: str, known: str) -> InputError:
    return InputError(
        f"The GGUF file's {PREFIX}{key} is {found!r}, and we know {known}, so its tokenizer cannot be rebuilt. "
        "Start from the model that the file was made from."
    )
