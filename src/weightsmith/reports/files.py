"""Saves a report where the user asked, and never over anything but an earlier report."""

import re
from collections.abc import Callable, Collection
from pathlib import Path

from weightsmith.support.errors import InputError

_REPORT_STARTS = (
    rb"<!doctype html>.*Content-Security-Policy.*<title>(PASS|FAIL|INCONCLUSIVE|ERROR): ",
    rb'<\?xml [^>]*>\s*<testsuites [^>]*>\s*<testsuite [^>]*>\s*<testcase classname="weightsmith"',
    rb"## weightsmith check: ",
)
_START_BYTES = 8192


def report_writer(file: str | Path | None) -> Callable[[Callable[[], str]], None]:
    """Checks the place now, so that a long run does not end by failing to save its report."""
    path = None if file is None else Path(file).expanduser()
    if path is not None:
        if path.parent.is_file():
            raise InputError(f"{path.parent}: is a file, so the report cannot go in it. Name another place.")
        path.parent.mkdir(parents=True, exist_ok=True)  # First, as `new/../file` leads nowhere until then.
        _require_report(path, _REPORT_STARTS)

    def write(render: Callable[[], str]) -> None:
        if path is not None:
            data = render().encode()
            _require_report(path, _kinds_of(data))
            path.write_bytes(data)

    return write


def _kinds_of(data: bytes) -> list[bytes]:
    return [start for start in _REPORT_STARTS if re.match(start, data[:_START_BYTES], re.DOTALL)]


def _require_report(path: Path, kinds: Collection[bytes]) -> None:
    """Only an empty file, a stream or an earlier report may be written over."""
    if path.is_dir():
        raise InputError(f"{path}: is a folder; name the report's file")
    if path.is_file() or path.is_block_device():
        with path.open("rb") as stream:
            start = stream.read(_START_BYTES)
        if start and not set(_kinds_of(start)).intersection(kinds):
            raise InputError(f"{path}: exists and is not such a report, so it is not replaced. Name another file.")
