"""The one exception that callers are expected to catch."""

import contextlib
from collections.abc import Iterator


class InputError(Exception):
    """A file, option or environment that cannot be used. The message says what to do; the CLI exits 2."""


@contextlib.contextmanager
def reporting_os_errors() -> Iterator[None]:
    """Turns an unreadable or unwritable file into an InputError. Works as a decorator too."""
    try:
        yield
    except OSError as error:
        raise InputError(f"{error.filename}: {error.strerror}" if error.filename else str(error)) from None
