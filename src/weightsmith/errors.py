"""The one exception that callers are expected to catch."""


class InputError(Exception):
    """A file, option or environment that cannot be used. The message says what to do; the CLI exits 2."""
