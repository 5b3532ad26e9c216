"""The one way to say that a file cannot serve as a golden."""

from typing import NoReturn

from weightsmith.support.errors import InputError


def refuse(path: object, reason: str) -> NoReturn:
    raise InputError(f"{path}: not a usable golden: {reason}. See docs/verification.md for the format.")
