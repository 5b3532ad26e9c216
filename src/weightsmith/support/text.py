"""Text for people: sizes, lists, and a checkpoint's or a user's own words made harmless."""

from collections.abc import Sequence

_SPACES_AND_JOINERS = "\u00a0\u202f\u3000\u200c\u200d"  # Ordinary in many scripts, yet not `isprintable`.


def visible(text: str, keep: str = "") -> str:
    """`text` with control characters spelt out, so that it cannot move a cursor or break XML."""
    keep += _SPACES_AND_JOINERS
    return "".join(c if c.isprintable() or c in keep else c.encode("unicode_escape").decode() for c in text)


def size_text(nbytes: int) -> str:
    power = min((len(str(nbytes)) - 1) // 3, 4)
    return f"{nbytes / 1000**power:.1f} {' kMGT'[power]}B" if power else f"{nbytes} B"


def listing(names: Sequence[str], most: int = 12) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")
