"""Text for people: sizes, lists, and a checkpoint's or a user's own words made harmless."""

import re
from collections.abc import Iterable, Sequence

from weightsmith.support.errors import InputError

_UNITS = {"": 1, "K": 10**3, "M": 10**6, "G": 10**9, "T": 10**12}
_UNITS |= {"KI": 1 << 10, "MI": 1 << 20, "GI": 1 << 30, "TI": 1 << 40}
_SPACES_AND_JOINERS = "\u00a0\u202f\u3000\u200c\u200d"  # Ordinary in many scripts, yet not `isprintable`.


def visible(text: str, keep: str = "") -> str:
    """`text` with control characters spelt out, so that it cannot move a cursor or break XML."""
    if text.isprintable():
        return text
    keep += _SPACES_AND_JOINERS
    return "".join(c if c.isprintable() or c in keep else c.encode("unicode_escape").decode() for c in text)


def as_lines(lines: Iterable[str]) -> str:
    """One line each, whatever names they hold."""
    return "\n".join(map(visible, lines))


def size_text(nbytes: int) -> str:
    power = min((len(str(nbytes)) - 1) // 3, 4)
    return f"{nbytes / 1000**power:.1f} {' kMGT'[power]}B" if power else f"{nbytes} B"


def listing(names: Sequence[str], most: int = 12) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")


def parse_size(size: int | str) -> int:
    """Bytes from `5GB`, `500 MiB` or a plain number."""
    found = re.fullmatch(r"(\d{1,20}(?:\.\d+)?)\s*((?:[KMGT]I?)?)B?", str(size).strip().upper())
    if not found or (count := int(float(found[1]) * _UNITS[found[2]])) < 1:
        raise InputError(f"--max-shard-size: expected a size such as 5GB or 500MiB, found {size!r}")
    return count
