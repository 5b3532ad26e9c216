"""Each token's text and type, by id."""

import re
from collections.abc import Iterator

from gguf import TokenType

from weightsmith.verification.checks.side.sides import warning
from weightsmith.verification.checks.vocabulary import keys
from weightsmith.verification.checks.vocabulary.engine import ENGINE, EncodingMethod
from weightsmith.verification.checks.vocabulary.scores import joined_by_score
from weightsmith.verification.checks.vocabulary.source import HIDDEN, SPACE_MARK, SourceVocabulary
from weightsmith.verification.checks.vocabulary.stored import StoredVocabulary, and_more, shown
from weightsmith.verification.verdict import Result

_NORMAL = frozenset({TokenType.NORMAL})
_FILLER = re.compile(r"[\[<]\|?(pad|empty|dummy|unused)_?\d+\|?[\]>]", re.IGNORECASE)
_BRACKETED = re.compile(r"[\[<].+[\]>]")
_TYPE_NAMES: dict[int, str] = {
    TokenType.NORMAL: "normal (built by merging)",
    TokenType.CONTROL: "control (found whole, never printed)",
    TokenType.UNKNOWN: "unknown (found whole, never printed)",
    TokenType.USER_DEFINED: "user-defined (found whole, and printed)",
    TokenType.UNUSED: "unused (never printed)",
    TokenType.BYTE: "a byte",
}


def compare_tokens(stored: StoredVocabulary, source: SourceVocabulary) -> Iterator[Result]:
    misspelt = _misspelt_tokens(stored, source)
    appended = [i for i in misspelt if source.texts.get(i) in source.spare and _appended_by_saving(stored, source, i)]
    for index in appended:
        yield warning(
            f"{keys.TOKENS} has padding at id {index}, where the source has {shown(source.texts[index])}. "
            "transformers appends such a token when it saves a tokenizer."
        )
    if wrong := sorted({*misspelt} - {*appended}):
        index = wrong[0]
        text, was = stored.texts[index], source.texts.get(index)
        was = text.replace(SPACE_MARK, " ") if was == text else was
        found = f"has {shown(text)} at id {index}, where the source has {shown(was)}"
        yield stored.finding(keys.TOKENS, found + and_more(len(wrong), "tokens differ"))
    if beyond := [index for index in source.texts if index >= len(stored.texts)]:
        first = f"{min(beyond)} ({shown(source.texts[min(beyond)])})"
        yield warning(f"the source's token {first} has no row, so {keys.TOKENS} lacks it{and_more(len(beyond), 'do')}.")
    yield from _compare_types(stored, source, skipped={*misspelt, *stored.overruled})
    yield from _compare_stripping(stored, source)


def _misspelt_tokens(stored: StoredVocabulary, source: SourceVocabulary) -> list[int]:
    unequal = (index for index, text in enumerate(stored.texts) if text != source.texts.get(index))
    wrong = [index for index in unequal if not _means_the_same(stored, source, index)]
    if source.method is EncodingMethod.SCORED_PAIRS:  # Only a normal token's marks are printed as spaces.
        marks = (index for index in stored.matched_whole if not stored.texts[index].strip(SPACE_MARK))
        wrong += [index for index in marks if stored.types[index] == TokenType.USER_DEFINED]
    return sorted(set(wrong))


def _means_the_same(stored: StoredVocabulary, source: SourceVocabulary, index: int) -> bool:
    text, kind, was = stored.texts[index], stored.types[index], source.texts.get(index)
    if not was:
        idle = kind == TokenType.UNUSED and index not in stored.overruled and _BRACKETED.fullmatch(text)
        return bool(idle or _FILLER.fullmatch(text))
    spaced = source.method is EncodingMethod.SCORED_PAIRS and kind == TokenType.USER_DEFINED
    return spaced and text == was.replace(SPACE_MARK, " ")


def _appended_by_saving(stored: StoredVocabulary, source: SourceVocabulary, index: int) -> bool:
    is_last = all(text in source.spare for later, text in source.texts.items() if later > index)
    return bool(source.saved_by and is_last and _FILLER.fullmatch(stored.texts[index]))


def _compare_types(stored: StoredVocabulary, source: SourceVocabulary, skipped: set[int]) -> Iterator[Result]:
    unequal = [
        index
        for index, kind in enumerate(stored.types)
        if kind not in source.types.get(index, _NORMAL) and source.texts.get(index) and index not in skipped
    ]
    hidden = [index for index in unequal if _hidden_by_custom(stored, source, index)]
    merged = [index for index in unequal if _merged_all_the_same(stored, source, index)]
    if wrong := sorted({*unequal} - {*hidden, *merged}):
        index = wrong[0]
        found = _TYPE_NAMES.get(stored.types[index], f"of no known type ({stored.types[index]})")
        expected = _TYPE_NAMES[next(kind for kind in _TYPE_NAMES if kind in source.types.get(index, _NORMAL))]
        lead = "makes" if keys.TYPES in stored.file.metadata else "is missing, which makes"
        explanation = f"{lead} the token {stored.token(index)} {found}, where the source's is {expected}"
        yield stored.finding(keys.TYPES, explanation + and_more(len(wrong), "types differ"))
    printed = (TokenType.NORMAL, TokenType.USER_DEFINED)
    padding = [
        i for i, kind in enumerate(stored.types) if i not in source.texts and kind in printed and i not in skipped
    ]
    for indices, remark in (
        (padding, "printable; to the source it is padding"),
        (hidden, f"a control token, as {ENGINE.name}'s converter does; the source prints it"),
        (merged, "normal, so only merging builds it; the source finds it whole"),
    ):
        if indices:
            yield warning(f"{keys.TYPES} makes {stored.token(indices[0])} {remark}{and_more(len(indices), 'such')}.")


def _hidden_by_custom(stored: StoredVocabulary, source: SourceVocabulary, index: int) -> bool:
    found_whole = TokenType.USER_DEFINED in source.types.get(index, ()) or source.method is EncodingMethod.BEST_PATH
    customary = re.fullmatch(ENGINE.customary_controls, stored.texts[index])
    return bool(found_whole and customary and stored.types[index] in HIDDEN)


def _merged_all_the_same(stored: StoredVocabulary, source: SourceVocabulary, index: int) -> bool:
    """Such as a run of line ends that the source lists as an added token."""
    if source.method is not EncodingMethod.SCORED_PAIRS or stored.types[index] != TokenType.NORMAL:
        return False
    text = stored.texts[index]
    listed = TokenType.USER_DEFINED in source.types.get(index, ())
    return listed and joined_by_score(text, stored.ids, stored.scores) == [text]


def _compare_stripping(stored: StoredVocabulary, source: SourceVocabulary) -> Iterator[Result]:
    stripping: set[int] = set()
    if stored.strips_after_special:
        stripping = {index for index in stored.matched_whole if stored.texts[index] not in ENGINE.stripping.spares}
    if added := sorted((stripping & source.texts.keys()) - source.strips_after):
        yield stored.finding(
            keys.NAME,
            f"is {shown(stored.get(keys.NAME))}, a name for which {ENGINE.name} drops the white space after "
            f"{stored.token(added[0])}, where the source keeps it{and_more(len(added), 'tokens')}",
        )
    if lost := sorted(source.strips_after - stripping):
        yield warning(
            f"the source drops the white space after the token {stored.token(lost[0])}, and {ENGINE.name} keeps it"
            f"{and_more(len(lost), 'such')}."
        )
