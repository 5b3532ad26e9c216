"""Keeps text from a checkpoint or a user harmless when it is shown."""

_SPACES_AND_JOINERS = "\u00a0\u202f\u3000\u200c\u200d"  # Ordinary in many scripts, yet not `isprintable`.


def visible(text: str, keep: str = "") -> str:
    """`text` with control characters spelt out, so that it cannot move a cursor or break XML."""
    keep += _SPACES_AND_JOINERS
    return "".join(c if c.isprintable() or c in keep else c.encode("unicode_escape").decode() for c in text)
