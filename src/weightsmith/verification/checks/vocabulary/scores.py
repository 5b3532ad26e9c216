"""Scores: by their order where they rank merges, and by their values where they are summed."""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby, pairwise, permutations

from weightsmith.verification.checks.side.sides import warning
from weightsmith.verification.checks.vocabulary import keys
from weightsmith.verification.checks.vocabulary.engine import ENGINE
from weightsmith.verification.checks.vocabulary.source import SourceVocabulary
from weightsmith.verification.checks.vocabulary.stored import StoredVocabulary, and_more, shown
from weightsmith.verification.verdict import Result

_MOST_TIED = 64
_MOST_SAMPLED = 2000
_STEP = 1e-4
"""The engine rounds summed scores to this."""


def joined_by_score(text: str, ids: Mapping[str, int], scores: Sequence[float]) -> list[str]:
    """The engine's pieces for a text. Of equal scores, the leftmost goes first."""
    parts = list(text)
    while joins := [(-scores[ids[a + b]], at) for at, (a, b) in enumerate(pairwise(parts)) if a + b in ids]:
        _, at = min(joins)
        parts[at : at + 2] = [parts[at] + parts[at + 1]]
    return parts


def compare_score_values(stored: StoredVocabulary, source: SourceVocabulary) -> Iterator[Result]:
    expected = source.scores or {}
    wrong = [
        index
        for index in _competing(stored, source, expected)
        if not math.isclose(stored.scores[index], expected[index], rel_tol=1e-6, abs_tol=_STEP / 2)
    ]
    if wrong:
        index = wrong[0]
        found = f"gives {stored.token(index)} {stored.scores[index]:g}, where the source gives {expected[index]:g}"
        yield _finding(stored, found + and_more(len(wrong), "scores differ"))


def compare_score_order(stored: StoredVocabulary, source: SourceVocabulary) -> Iterator[Result]:
    """A source may have both scores and merges, and either will do."""
    flaws = []
    if source.scores is not None:
        flaws.append(_against_scores(stored, source, source.scores))
    if source.merges is not None and all(flaws):
        flaws.append(_against_merges(stored, source, source.merges))
        yield from _merges_beyond_the_source(stored, source, source.merges)
    if all(flaws):
        yield _finding(stored, str(flaws[0]))


def _finding(stored: StoredVocabulary, explanation: str) -> Result:
    return stored.finding(
        keys.SCORES, ("" if keys.SCORES in stored.file.metadata else "is missing, which ") + explanation
    )


def _competing(stored: StoredVocabulary, source: SourceVocabulary, scores: Mapping[int, float]) -> list[int]:
    """The normal tokens, best first. A score means nothing for the others."""
    normal = [i for i in scores if i < len(stored.texts) and i not in source.types and i not in stored.matched_whole]
    return sorted(normal, key=scores.__getitem__, reverse=True)


def _against_scores(stored: StoredVocabulary, source: SourceVocabulary, expected: Mapping[int, float]) -> str | None:
    order = [index for index in _competing(stored, source, expected) if len(stored.texts[index]) > 1]
    for a, b in pairwise(order):
        if _relation(stored.scores[a], stored.scores[b]) != _relation(expected[a], expected[b]):
            return _misranked(stored, a, b, _relation(expected[a], expected[b]))
    return None


def _against_merges(stored: StoredVocabulary, source: SourceVocabulary, merges: list[tuple[str, str]]) -> str | None:
    """A list has no ties, so it may stand for scores that had some. A tie passes if it changes no text."""
    ids = {text: index for index, text in source.texts.items()}
    expected = {ids[a + b]: -float(rank) for rank, (a, b) in reversed(list(enumerate(merges))) if a + b in ids}
    order = _competing(stored, source, expected)
    for a, b in pairwise(order):
        if not stored.scores[a] >= stored.scores[b]:
            return _misranked(stored, a, b, "above")
    untied = [expected.get(index, -math.inf) for index in range(len(stored.texts))]
    for _, group in groupby(order, key=stored.scores.__getitem__):
        tied = list(group)
        if len(tied) > _MOST_TIED:
            return _misranked(stored, tied[0], tied[1], "above") + and_more(len(tied) - 1, "share that score")
        for text in _overlaps([stored.texts[index] for index in tied]):
            found, wanted = (joined_by_score(text, stored.ids, scores) for scores in (stored.scores, untied))
            if found != wanted:
                return f"has ties that cut {shown(text)} into {shown(found)}, where the source gives {shown(wanted)}"
    return None


def _overlaps(texts: list[str]) -> list[str]:
    """Texts in which two of these tokens want the same characters."""
    pairs = permutations(texts, 2)
    return sorted({a + b[size:] for a, b in pairs for size in range(1, len(b)) if a.endswith(b[:size])})


def _merges_beyond_the_source(
    stored: StoredVocabulary, source: SourceVocabulary, merges: list[tuple[str, str]]
) -> Iterator[Result]:
    listed = set(merges)
    normal = {text for index, text in source.texts.items() if index not in source.types}
    for text in filter(normal.__contains__, stored.texts[:: len(stored.texts) // _MOST_SAMPLED + 1]):
        for pair in ((text[:cut], text[cut:]) for cut in range(1, len(text))):
            if pair not in listed and normal.issuperset(pair):
                yield warning(
                    f"{ENGINE.name} joins any two pieces that make a token, such as {shown(pair)}, and the source "
                    "only those in its list of merges: some texts get other ids."
                )
                return


def _relation(a: float, b: float) -> str:
    return "above" if a > b else "below" if a < b else "level with" if a == b else "in no order with"


def _misranked(stored: StoredVocabulary, a: int, b: int, expected: str) -> str:
    found = _relation(stored.scores[a], stored.scores[b])
    return f"ranks the token {stored.token(a)} {found} {stored.token(b)}, where the source ranks it {expected} that one"
