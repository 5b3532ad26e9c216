"""Patterns over dotted names: `*` stays within a segment, and `**` is any run of whole segments."""

import re
from collections.abc import Iterable
from functools import lru_cache


def glob_regex(pattern: str) -> str:
    """Raises ValueError for a `**` that is not a whole segment."""
    segments, regex = pattern.split("."), ""
    for place, segment in enumerate(segments, 1):
        last = place == len(segments)
        if segment == "**":
            regex += ".+" if last else r"(?:[^.]*\.)*"
        elif "**" in segment:
            raise ValueError("`**` must be a whole segment, between dots")
        else:
            regex += re.escape(segment).replace(r"\*", "[^.]*") + ("" if last else r"\.")
    return regex


def any_of(patterns: Iterable[str]) -> str:
    return "|".join(f"(?:{glob_regex(pattern)})" for pattern in patterns)


@lru_cache(maxsize=4096)
def compiled(regex: str) -> re.Pattern[str]:
    """Patterns are kept as text until a name meets them: most never are, and compiling delays every start."""
    return re.compile(regex)
