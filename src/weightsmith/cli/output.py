"""Results go to stdout; progress, notes and errors go to stderr."""

import contextlib
import json
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NoReturn, TextIO

from weightsmith.support.errors import InputError
from weightsmith.support.progress import Progress, silent
from weightsmith.support.text import visible


def _print(text: str, stream: TextIO) -> None:
    encoding = stream.encoding or "utf-8"
    print(
        visible(text.rstrip("\n"), keep="\n\t").encode(encoding, "backslashreplace").decode(encoding),
        file=stream,
    )


def say(text: str) -> None:
    _print(text, sys.stdout)


def log(text: str) -> None:
    _print(text, sys.stderr)


def finish(as_json: bool, data: Callable[[], Mapping[str, Any]], text: Callable[[], str], code: int = 0) -> NoReturn:
    try:
        if as_json:
            print(json.dumps(data(), indent=2))
        else:
            say(text())
        sys.stdout.flush()
    except BrokenPipeError:  # A reader such as `head` has seen enough, which must not change the verdict.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    sys.exit(code)


def fail(message: str, as_json: bool) -> NoReturn:
    log(f"error: {message}")
    if as_json:
        print(json.dumps({"error": message}, indent=2))
    sys.exit(2)


def report_writer(path: Path | None) -> Callable[[Callable[[], str]], None]:
    """Checks the place now, so that a long run does not end by failing to save its report."""
    if path is not None:
        if path.is_dir():
            raise InputError(f"{path}: is a folder; name the report's file")
        path.parent.mkdir(parents=True, exist_ok=True)

    def write(render: Callable[[], str]) -> None:
        if path is not None:
            path.write_text(render(), "utf-8")

    return write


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
