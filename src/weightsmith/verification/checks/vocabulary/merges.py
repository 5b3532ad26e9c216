"""The merges of byte-level BPE, and their order."""

from collections.abc import Iterator

from weightsmith.verification.checks.vocabulary import keys
from weightsmith.verification.checks.vocabulary.source import SourceVocabulary
from weightsmith.verification.checks.vocabulary.stored import StoredVocabulary, and_more, shown
from weightsmith.verification.verdict import Result


def compare_merges(stored: StoredVocabulary, source: SourceVocabulary) -> Iterator[Result]:
    # Of two equal merges, the source's library keeps the last.
    expected = list(dict.fromkeys(map(" ".join, reversed(source.merges or []))))[::-1]
    found = stored.merges
    if found == expected:
        return
    has, had = set(found), set(expected)
    if lost := [merge for merge in expected if merge not in has]:
        explanation = f"lacks the source's merge {shown(lost[0])}{and_more(len(lost), 'merges')}"
    elif added := [merge for merge in found if merge not in had]:
        explanation = f"has the merge {shown(added[0])}, which the source lacks{and_more(len(added), 'merges')}"
    else:
        rank = next(rank for rank, merge in enumerate(found) if merge != expected[rank])
        explanation = (
            f"is in another order: {shown(found[rank])} is at {rank}, where the source has {shown(expected[rank])}"
        )
    yield stored.finding(keys.MERGES, explanation)


def merges_without_tokens(stored: StoredVocabulary) -> Iterator[Result]:
    """Text that such a merge joins is lost, or comes out as other bytes."""
    if stray := [merge for merge in stored.merges if merge[:1] + merge[1:].replace(" ", "", 1) not in stored.ids]:
        explanation = f"has {shown(stray[0])}, which makes no token of {keys.TOKENS}"
        yield stored.finding(keys.MERGES, explanation + and_more(len(stray), "such"))
