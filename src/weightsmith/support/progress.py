"""How long-running functions tell a caller how far they are."""

from collections.abc import Callable

Progress = Callable[[str, int, int], None]
"""Called with (stage, done, total), possibly from worker threads."""


def silent(stage: str, done: int, total: int) -> None:
    """The default: report nothing."""
