"""The one exception that callers are expected to catch."""

import contextlib
from collections.abc import Iterator


class InputError(Exception):
    """A file, option or environment that cannot be used. The message says what to do; the CLI exits 2."""

    def __init__(self, *lines: str) -> None:
        """One argument for each line. A line break within one came with a name, and is spelt out."""
        super().__init__(*(line.replace("\n", "\\n") for line in lines))

    def __str__(self) -> str:
        return "\n".join(self.args)


@contextlib.contextmanager
def reporting_os_errors() -> Iterator[None]:
    """Turns an unreadable or unwritable file into an InputError. Works as a decorator too."""
    try:
        yield
    except OSError as error:
        raise InputError(f"{error.filename}: {error.strerror}" if error.filename else str(error)) from None
