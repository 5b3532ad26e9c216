"""Reads the source's tokenizer from its files. transformers is asked only for forms that are not known here."""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import msgspec
from gguf import TokenType
from tokenizers import Tokenizer

from weightsmith.checkpoint.contents import Checkpoint
from weightsmith.checkpoint.side_files import (
    SPECIAL_TOKENS_NAME,
    TOKENIZER_NAME,
    TOKENIZER_SETTINGS_NAME,
    Purpose,
    purpose_of,
)
from weightsmith.checkpoint.tokens import StatedTokens
from weightsmith.support.errors import cause
from weightsmith.verification.checks.vocabulary.engine import EncodingMethod
from weightsmith.verification.checks.vocabulary.refusals import BYTE_TEXTS
from weightsmith.verification.checks.vocabulary.sentencepiece import SentencePieces, read_piece_model
from weightsmith.verification.checks.vocabulary.source import HIDDEN, PRINTED, SPACE_MARK, SourceVocabulary
from weightsmith.verification.evidence.side_files.loading import NotLoaded, loaded_tokenizer

_PIECES_NAME, _LINES_NAME, _ADDED_NAME = "tokenizer.model", "tokenizer.jsonl", "added_tokens.json"
_WITHOUT_VOCABULARY = (TOKENIZER_SETTINGS_NAME, SPECIAL_TOKENS_NAME, _ADDED_NAME)
_LISTS_OF_SPECIAL = ("additional_special_tokens", "extra_special_tokens")
_SPARE_ROLES = ("mask_token", "pad_token", "unk_token")
_BYTE = frozenset({TokenType.BYTE})
_TYPES: dict[int, frozenset[TokenType]] = {
    TokenType.UNKNOWN: HIDDEN,
    TokenType.CONTROL: HIDDEN,
    TokenType.USER_DEFINED: PRINTED,
    TokenType.UNUSED: frozenset({TokenType.UNUSED, TokenType.NORMAL}),
    TokenType.BYTE: _BYTE,
}


def has_tokenizer(source: Checkpoint) -> bool:
    return any(purpose_of(name) is Purpose.TOKENIZER and name not in _WITHOUT_VOCABULARY for name in source.side_files)


def read_source(source: Checkpoint, trust_remote_code: bool) -> SourceVocabulary:
    """Raises NotLoaded."""
    try:
        vocabulary = _from_own_file(source, trust_remote_code)
        _add_settings(vocabulary, StatedTokens(source), overriding=TOKENIZER_NAME not in source.side_files)
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError, msgspec.DecodeError) as error:
        raise NotLoaded(cause(error)) from None
    return vocabulary


def rules_only(**rules: Any) -> Tokenizer:
    """Some parts of a tokenizer.json, such as `pre_tokenizer`, around a model that knows one word."""
    model = {"type": "WordLevel", "vocab": {"?": 0}, "unk_token": "?"}
    try:
        return Tokenizer.from_str(json.dumps({"model": model, **rules}))
    except Exception as error:  # The library has no narrower type.
        raise ValueError(error) from None


def steps_of(rule: Mapping[str, Any] | None) -> list[Mapping[str, Any]]:
    if rule is None:
        return []
    if rule["type"] != "Sequence":
        return [rule]
    members = next(value for value in rule.values() if isinstance(value, list))
    return [step for member in members for step in steps_of(member)]


def _from_own_file(source: Checkpoint, trust_remote_code: bool) -> SourceVocabulary:
    files, pieces = source.side_files, None
    if _PIECES_NAME in files:
        with suppress(ValueError):  # tiktoken's files have the same name.
            pieces = read_piece_model(files[_PIECES_NAME].read())
    if TOKENIZER_NAME in files:
        vocabulary = _from_state(msgspec.json.decode(files[TOKENIZER_NAME].read()))
        if pieces:
            _add_scores(vocabulary, pieces)
        return vocabulary
    if pieces and pieces.texts:
        return _from_pieces(pieces)
    if _LINES_NAME in files:
        return _from_lines(files[_LINES_NAME].read())
    with loaded_tokenizer(source, trust_remote_code) as tokenizer:
        if not hasattr(tokenizer, "backend_tokenizer"):
            raise NotLoaded(f"the rules of {type(tokenizer).__name__} are Python code", our_limit=True)
        return _from_state(json.loads(tokenizer.backend_tokenizer.to_str()))


def _from_pieces(pieces: SentencePieces) -> SourceVocabulary:
    return SourceVocabulary(
        method=EncodingMethod.SCORED_PAIRS if pieces.is_bpe else None,
        description=f"a SentencePiece model {'of' if pieces.is_bpe else 'that is not'} BPE",
        texts=dict(enumerate(pieces.texts)),
        types={index: _TYPES[kind] for index, kind in enumerate(pieces.types) if kind in _TYPES},
        scores=dict(enumerate(pieces.scores)),
        space_prefix={pieces.adds_space},
        losses=["normalises characters or white space"] if pieces.normalizes else [],
    )


def _from_lines(data: bytes) -> SourceVocabulary:
    """Each line has a token, its score and perhaps its type."""
    rows = [msgspec.json.decode(line) for line in data.splitlines() if line.strip()]
    kinds = {index: TokenType[row[2]] for index, row in enumerate(rows) if len(row) > 2}
    return SourceVocabulary(
        method=EncodingMethod.BEST_PATH,
        description=f"the scored tokens of a {_LINES_NAME}",
        texts={index: row[0] for index, row in enumerate(rows)},
        types={index: _TYPES[kind] for index, kind in kinds.items() if kind in _TYPES},
        scores={index: float(row[1]) for index, row in enumerate(rows)},
    )


def _from_state(state: dict[str, Any]) -> SourceVocabulary:
    """From the contents of a tokenizer.json."""
    model = state["model"]
    rules = rules_only(**{part: state.get(part) for part in ("normalizer", "pre_tokenizer", "post_processor")})
    method, description = _method(state, rules)
    if method is None:
        return SourceVocabulary(None, description, {})
    framed = rules.post_process(rules_only().encode("a"))
    text_at = framed.special_tokens_mask.index(0)
    rows = model["vocab"] if method is EncodingMethod.BEST_PATH else None
    ids = {text: index for index, (text, _) in enumerate(rows)} if rows else model["vocab"]
    merges = (each.split(" ") if isinstance(each, str) else each for each in model.get("merges", ()))
    vocabulary = SourceVocabulary(
        method=method,
        description=description,
        texts={index: text for text, index in ids.items()},
        merges=[(a, b) for a, b in merges],
        scores={index: float(score) for index, (_, score) in enumerate(rows)} if rows else None,
        ignore_merges=bool(model.get("ignore_merges")),
        pre_tokenizer=state.get("pre_tokenizer"),
        space_prefix={_prepared(rules, "a")[0].startswith(SPACE_MARK)},
        leading=framed.ids[:text_at],
        trailing=framed.ids[text_at + 1 :],
        losses=list(_losses(state, method, rules)),
    )
    if model.get("byte_fallback") and method is not EncodingMethod.BYTE_PAIRS:
        vocabulary.types |= {ids[text]: _BYTE for text in BYTE_TEXTS if text in ids}
    if (unknown := ids.get(model.get("unk_token"), model.get("unk_id"))) is not None:
        vocabulary.types[unknown] = HIDDEN | {TokenType.NORMAL}
    _add_tokens(vocabulary, {token["id"]: token for token in state.get("added_tokens") or ()})
    return vocabulary


def _method(state: Mapping[str, Any], rules: Tokenizer) -> tuple[EncodingMethod | None, str]:
    model = state["model"]
    on_the_raw_text = not (steps_of(state.get("normalizer")) or steps_of(state.get("pre_tokenizer")))
    if model.get("type") == "Unigram" and model.get("byte_fallback") and on_the_raw_text:
        return EncodingMethod.BEST_PATH, "a Unigram model"
    if "merges" not in model:
        return None, f"a {model.get('type', 'tokenizer')} model with no merges"
    if model.get("continuing_subword_prefix") or model.get("end_of_word_suffix"):
        return None, "BPE that marks the parts of a word"
    if any(step["type"] == "ByteLevel" for step in steps_of(state.get("pre_tokenizer"))):
        return EncodingMethod.BYTE_PAIRS, "byte-level BPE"
    if SPACE_MARK in "".join(_prepared(rules, "a b")):
        return EncodingMethod.SCORED_PAIRS, "BPE in SentencePiece's manner"
    return None, "BPE on characters"


def _prepared(rules: Tokenizer, text: str) -> list[str]:
    text = rules.normalizer.normalize_str(text) if rules.normalizer else text
    return [word for word, _ in rules.pre_tokenizer.pre_tokenize_str(text)] if rules.pre_tokenizer else [text]


def _losses(state: Mapping[str, Any], method: EncodingMethod, rules: Tokenizer) -> Iterator[str]:
    scored = method is EncodingMethod.SCORED_PAIRS
    for step in steps_of(state.get("normalizer")):
        if not (scored and set(step.get("prepend") or step.get("content") or "") == {SPACE_MARK}):
            yield f"normalises text ({step['type']})"
    for step in steps_of(state.get("pre_tokenizer")):
        if step["type"] == "ByteLevel" and step.get("add_prefix_space"):
            yield "puts a space before a text"
        if step.get("prepend_scheme") == "first":
            yield "puts a space before a text, but none after a special token"
    if scored and len(_prepared(rules, "a  b, 12\nc")) > 1:
        yield "splits a text before it merges"


def _add_scores(vocabulary: SourceVocabulary, pieces: SentencePieces) -> None:
    """A SentencePiece model beside a tokenizer.json counts only if it has all of its normal tokens."""
    normal = (index for index in vocabulary.texts if index not in vocabulary.types)
    if all(index < len(pieces.texts) and pieces.texts[index] == vocabulary.texts[index] for index in normal):
        vocabulary.scores = dict(enumerate(pieces.scores))
        for index, kind in enumerate(pieces.types):
            if kind in _TYPES and vocabulary.texts.get(index) == pieces.texts[index]:
                vocabulary.types[index] = vocabulary.types.get(index, frozenset({TokenType.NORMAL})) | _TYPES[kind]


def _add_tokens(vocabulary: SourceVocabulary, tokens: Mapping[int, Mapping[str, Any]]) -> None:
    for index, token in tokens.items():
        vocabulary.texts[index] = token["content"]
        vocabulary.types[index] = HIDDEN if token.get("special") else PRINTED
        if token.get("rstrip"):
            vocabulary.strips_after.add(index)
    if fussy := [token["content"] for token in tokens.values() if token.get("lstrip") or token.get("single_word")]:
        vocabulary.losses.append(f"heeds what comes before the token {fussy[0]!r}")


def _add_settings(vocabulary: SourceVocabulary, stated: StatedTokens, overriding: bool) -> None:
    """The files beside the tokenizer's own add tokens, and make some special."""
    settings = stated.settings
    listed = {index: {"content": text} for text, index in stated.object_in(_ADDED_NAME).items()}
    listed |= {int(index): token for index, token in (settings.get("added_tokens_decoder") or {}).items()}
    _add_tokens(vocabulary, {i: token for i, token in listed.items() if overriding or i not in vocabulary.texts})
    special = {*stated.special.values(), *(token["content"] for token in listed.values() if token.get("special"))}
    for key in _LISTS_OF_SPECIAL:
        tokens = settings.get(key) or ()
        tokens = tokens.values() if isinstance(tokens, dict) else tokens
        special |= {token["content"] if isinstance(token, dict) else token for token in tokens}
    for index in [index for index, text in vocabulary.texts.items() if text in special]:
        vocabulary.types[index] = vocabulary.types.get(index, frozenset({TokenType.NORMAL})) | HIDDEN
    vocabulary.saved_by = settings.get("tokenizer_class") if "backend" in settings else None
    vocabulary.spare = {text for role, text in stated.special.items() if role in _SPARE_ROLES}
    vocabulary.spare -= {text for role, text in stated.special.items() if role not in _SPARE_ROLES}
    if isinstance(prefix := settings.get("add_prefix_space"), bool):
        vocabulary.space_prefix = {prefix} if overriding else {prefix, *vocabulary.space_prefix}
