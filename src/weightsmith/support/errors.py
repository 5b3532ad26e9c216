"""The one exception that callers are expected to catch."""

import contextlib
import errno
from collections.abc import Iterator

_NEXT_STEPS = {
    errno.ENOENT: "Check the path.",
    errno.ENOTDIR: "A part of the path is a file; name another place.",
    errno.EEXIST: "Name another place.",
    errno.EISDIR: "Name a file.",
    errno.EACCES: "Change its permissions, or name another place.",
    errno.EROFS: "Name a place that can be written.",
    errno.ENOSPC: "Free some space, or name a place on another disk.",
    errno.ENAMETOOLONG: "Use a shorter name.",
    errno.EMFILE: "Raise the limit with `ulimit -n`.",
}


class InputError(Exception):
    """A file, option or environment that cannot be used. The message says what to do; the CLI exits 2."""

    def __init__(self, *lines: str) -> None:
        """One argument for each line. A line break within one came with a name, and is spelt out."""
        super().__init__(*(line.replace("\n", "\\n") for line in lines))

    def __str__(self) -> str:
        return "\n".join(self.args)


def cause(error: BaseException) -> str:
    """Another library's exception as one short clause, without Python's own spelling of it."""
    if isinstance(error, OSError) and error.strerror:
        return error.strerror
    if isinstance(error, KeyError) and len(error.args) == 1 and " " not in str(error.args[0]):
        return f"`{error.args[0]!s:.100}` is missing"
    text = str(error.args[0]) if isinstance(error, KeyError) and error.args else str(error)
    return " ".join(text[:2000].split())[:300].rstrip(".") or "no reason was given"


@contextlib.contextmanager
def reporting_os_errors() -> Iterator[None]:
    """Turns an unreadable or unwritable file into an InputError. Works as a decorator too."""
    try:
        yield
    except OSError as error:
        where = f"{error.filename}: " if error.filename else ""
        raise InputError(f"{where}{cause(error)}. {_NEXT_STEPS.get(error.errno or 0, '')}".rstrip()) from None
