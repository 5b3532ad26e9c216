"""A tokenizer as transformers loads it: its tables, rules and settings, and what it makes of varied text."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec

from weightsmith.checkpoint.contents import Checkpoint
from weightsmith.checkpoint.side_files import TOKENIZER_NAME, TOKENIZER_SETTINGS_NAME
from weightsmith.checkpoint.tokens import StatedTokens
from weightsmith.verification.evidence.side_files.digests import as_text, digest_of
from weightsmith.verification.evidence.side_files.loading import has_own_tokenizer_code, loaded_tokenizer
from weightsmith.verification.evidence.side_files.tables import Entries, TableSketch
from weightsmith.verification.evidence.side_files.templates import templates_by_name

_TEXTS = (
    "Hello world",
    "",
    "  two  spaces,\ta tab \r\n\n and a trailing one ",
    "I'M sure they'll agree , do n't you ?",
    "1234567 + 0.25e-3 = 89%",
    "if (a_b[i]->next != NULL) {\n        x++;}",
    "Caf\u00e9 cafe\u0301 Stra\u00dfe \u0130z \ufb01n \uff21\u00b2\u2026",
    "\u660e\u65e5\u306f\u96e8 \u0441\u043d\u0435\u0433 \u0633\u0644\u0627\u0645 \ud55c\uae00 \u0928\u092e\u0938\u094d",
    "\U0001f9d1\u200d\U0001f680 \u00a0\x00\x7f\ufffd\u2581",
)
_RULES = ("normalizer", "pre_tokenizer", "decoder")
"""The post-processor has many spellings, and shows whole in the ids of a text and of a pair."""
_NOT_SETTINGS = ("name_or_path", "verbose", "backend", "chat_template", "add_prefix_space")
"""The last is a part of the rules, where it has any effect."""
_NOTES_ON_LOADING = ("is_local", "local_files_only")
_FOR_OTHER_LOADERS = (
    (TOKENIZER_NAME, "truncation"),
    (TOKENIZER_NAME, "padding"),
    (TOKENIZER_SETTINGS_NAME, "processor_class"),
)
_LONGEST_OPTION = 1000
_FLAGS = ("special", "normalized", "lstrip", "rstrip", "single_word")


class EncodedText(msgspec.Struct, frozen=True):
    text: str
    ids: str
    """As JSON, and so is the next."""
    decoded: str


class TokenizerTraits(msgspec.Struct, frozen=True):
    """All that is small enough to keep whole. Values are JSON."""

    class_name: str
    own_code: bool
    rules: dict[str, str]
    """Empty for a tokenizer written in Python, whose rules cannot be read."""
    special: dict[str, str]
    options: dict[str, str]
    probes: list[EncodedText]
    pair: str
    stated: dict[str, str]
    """By `file: key`, digests of what the files say. A class may overrule it, where other loaders do not."""


class TokenizerFacts(msgspec.Struct, frozen=True):
    traits: TokenizerTraits
    tables: dict[str, TableSketch]


@dataclass(frozen=True)
class TokenizerReading:
    traits: TokenizerTraits
    tables: dict[str, Entries]
    templates: dict[str, str]
    in_effect: dict[str, str]
    """Like `traits.stated`, once loaded."""

    def facts(self) -> TokenizerFacts:
        return TokenizerFacts(self.traits, {name: TableSketch.of(entries) for name, entries in self.tables.items()})


def read_tokenizer(checkpoint: Checkpoint, trust_remote_code: bool, texts: Sequence[str] = ()) -> TokenizerReading:
    """Raises NotLoaded. `texts` are those of an earlier reading that this one is to be compared with."""
    with loaded_tokenizer(checkpoint, trust_remote_code) as tokenizer:
        backend = getattr(tokenizer, "backend_tokenizer", None)
        state = msgspec.json.decode(backend.to_str()) if backend else {}
        named = {role: str(token) for role, token in tokenizer.special_tokens_map.items()}
        unnamed = sorted({*map(str, tokenizer.all_special_tokens)} - {*named.values()})
        marked = "".join(f"{token}a {token} b" for token in [*sorted({*named.values()})[:8], *unnamed[:2]])
        traits = TokenizerTraits(
            class_name=type(tokenizer).__name__,
            own_code=has_own_tokenizer_code(checkpoint),
            rules=_rules(state),
            special={role: as_text(token) for role, token in (named | {"extra_special_tokens": unnamed}).items()},
            options=_options(tokenizer),
            probes=[_probe(tokenizer, text) for text in texts or (*_TEXTS, marked)],
            pair=_tried(lambda: dict(tokenizer("a b", "c", return_token_type_ids=True))),
            stated=_stated(checkpoint),
        )
        in_effect = _rule_digests(state)
        return TokenizerReading(
            traits, _tables(tokenizer, state), templates_by_name(tokenizer.chat_template), in_effect
        )


def _tables(tokenizer: Any, state: dict[str, Any]) -> dict[str, Entries]:
    added, model = tokenizer.added_tokens_decoder, state.get("model", {})
    vocabulary: dict[int, str] = {}
    for token, index in sorted(tokenizer.get_vocab().items()):
        if index not in added or token != added[index].content:
            vocabulary[index] = f"{vocabulary[index]} and {token!r}" if index in vocabulary else repr(token)
    scored = model["vocab"] if isinstance(model.get("vocab"), list) else ()
    return {
        "vocab": vocabulary,
        "added_tokens": {
            index: f"{token.content!r} ({', '.join(flag for flag in _FLAGS if getattr(token, flag)) or 'plain'})"
            for index, token in added.items()
        },
        "merges": {rank: f"{left!r} + {right!r}" for rank, (left, right) in enumerate(model.get("merges", ()))},
        # Scores start as float32, and the library may misread a last digit of the float64 that it wrote.
        "scores": {index: f"{score:.9g}" for index, (_, score) in enumerate(scored)},
    }


def _rules(state: dict[str, Any]) -> dict[str, str]:
    if not state:
        return {}
    model = {key: value for key, value in state["model"].items() if key not in ("vocab", "merges")}
    rules = {f"model.{key}": as_text(value) for key, value in model.items() if value or key == "unk_id"}
    return rules | {part: as_text(_steps(state[part], part)) for part in _RULES}


def _steps(rule: dict[str, Any] | None, part: str) -> list[dict[str, Any]]:
    """A flat list, without the options that change neither ids nor text."""
    if rule is None:
        return []
    if rule["type"] == "Sequence":
        members = next(value for value in rule.values() if isinstance(value, list))
        return [step for member in members for step in _steps(member, part)]
    if (part, rule["type"]) == ("decoder", "ByteLevel"):
        return [{"type": "ByteLevel"}]
    return [{key: value for key, value in rule.items() if key != "trim_offsets"}]


def _options(tokenizer: Any) -> dict[str, str]:
    found = {}
    for key, value in vars(tokenizer).items():
        plain = isinstance(value, str | int | float | None) or key in tokenizer.init_kwargs or key.endswith("_names")
        is_path = key.endswith(("_file", "_path")) or (isinstance(value, str) and tokenizer.name_or_path in value)
        if plain and not is_path and not key.startswith("_") and key not in _NOT_SETTINGS:
            text = json.dumps(value, default=lambda _: "an object", skipkeys=True)
            found[key] = text if len(text) <= _LONGEST_OPTION else as_text(digest_of(json.loads(text)))
    return found


def _probe(tokenizer: Any, text: str) -> EncodedText:
    def decoded() -> list[str]:
        ids = tokenizer.encode(text)
        return list(dict.fromkeys(tokenizer.decode(ids, skip_special_tokens=skip) for skip in (False, True)))

    return EncodedText(text, _tried(lambda: tokenizer.encode(text)), _tried(decoded))


def _tried(action: Callable[[], Any]) -> str:
    try:
        return as_text(action())
    except Exception:  # Such as a word outside a vocabulary that has no token for the unknown.
        return as_text("an error")


def _stated(checkpoint: Checkpoint) -> dict[str, str]:
    tokens = StatedTokens(checkpoint)
    switches = {
        f"{TOKENIZER_SETTINGS_NAME}: {key}": as_text(value)
        for key, value in tokens.object_in(TOKENIZER_SETTINGS_NAME).items()
        if isinstance(value, bool) and key not in _NOTES_ON_LOADING
    }
    for file, key in _FOR_OTHER_LOADERS:
        switches[f"{file}: {key}"] = digest_of(tokens.object_in(file).get(key))
    return switches | _rule_digests(tokens.object_in(TOKENIZER_NAME))


def _rule_digests(state: dict[str, Any]) -> dict[str, str]:
    return {f"{TOKENIZER_NAME}: {part}": digest_of(state[part]) for part in _RULES if part in state}
