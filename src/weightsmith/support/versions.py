"""The version that each stored format carries."""

import msgspec

from weightsmith.support.errors import InputError


class _Versioned(msgspec.Struct):
    format: int


def version_of(json: str | bytes) -> int:
    """Read alone, since a later format may have changed every other field."""
    return msgspec.json.decode(json, type=_Versioned).format


def require_readable(where: object, what: str, found: object, latest: int) -> None:
    """Every version up to the latest stays readable."""
    if type(found) is int and 1 <= found <= latest:
        return
    known = " or ".join(f"`format: {version}`" for version in range(1, latest + 1))
    later = type(found) is int and found > latest
    advice = "That needs a later weightsmith: upgrade it." if later else "Write it as a bare number."
    raise InputError(f"{where}: expected {known} in this {what}, found {found!r:.40}. {advice}")
