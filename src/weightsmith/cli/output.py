"""Results go to stdout; progress, notes and errors go to stderr."""

import contextlib
import json
import os
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NoReturn, TextIO

from weightsmith.support.errors import InputError
from weightsmith.support.progress import Progress, silent
from weightsmith.support.text import visible

_RUNNER_COMMAND = r"(?m)^[^\S\n]*::|##(?=(?:vso)?\[)"
"""How the commands start that CI runners take from a log. A line may begin with a tensor's name."""


def _print(text: str, stream: TextIO) -> None:
    text = visible(text.rstrip("\n"), keep="\n\t")
    if "::" in text or "##" in text:
        text = re.sub(_RUNNER_COMMAND, lambda found: f"{found[0][:-1]}\\x{ord(found[0][-1]):x}", text)
    encoding = stream.encoding or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding), file=stream)


def log(line: str) -> None:
    _print(visible(line), sys.stderr)


def finish(as_json: bool, data: Callable[[], Mapping[str, Any]], text: Callable[[], str], code: int = 0) -> NoReturn:
    try:
        if as_json:
            print(json.dumps(data(), indent=2))
        else:
            _print(text(), sys.stdout)
        sys.stdout.flush()
    except BrokenPipeError:  # A reader such as `head` has seen enough, which must not change the verdict.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    sys.exit(code)


def fail(error: InputError, as_json: bool) -> NoReturn:
    _print(f"error: {error}", sys.stderr)
    if as_json:
        print(json.dumps({"error": str(error)}, indent=2))
    sys.exit(2)


@contextlib.contextmanager
def progress_bar() -> Iterator[Progress]:
    """A bar on a terminal, and nothing in a log."""
    if not sys.stderr.isatty():
        yield silent
        return
    from rich import progress
    from rich.console import Console

    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeRemainingColumn(),
    )
    with progress.Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task("starting", total=None)
        yield lambda stage, done, total: bar.update(task, description=visible(stage), completed=done, total=total)
