"""`check`: the release gate."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from weightsmith.checkpoint.gguf_format import is_gguf
from weightsmith.gate.folders import find_cases
from weightsmith.gate.page import render_html
from weightsmith.gate.release import read_release
from weightsmith.gate.rendering import render_junit, render_markdown
from weightsmith.gate.results import CheckResult
from weightsmith.reports.files import report_writer
from weightsmith.support.errors import InputError, reporting_os_errors
from weightsmith.support.progress import Progress, silent


@reporting_os_errors()
def check(
    path: str | Path,
    *,
    junit: str | Path | None = None,
    markdown: str | Path | None = None,
    html: str | Path | None = None,
    mutate: bool = False,
    device: str = "auto",
    plugin: str | Path | None = None,
    trust_remote_code: bool = False,
    allow: Sequence[str] = (),
    progress: Progress = silent,
) -> CheckResult:
    """Convert and verify every case under a folder, or in a YAML release list.

    A case that fails, or cannot be run, does not stop the others. With `mutate`, faults are then planted in
    each case that passed, and one that goes unnoticed fails the case. Only `trust_remote_code` lets a
    checkpoint's own code run; a list has no key for it.
    """
    path = Path(path).expanduser()
    writers = {render_junit: junit, render_markdown: markdown, render_html: html}
    _require_distinct([file for file in writers.values() if file])
    reports = {render: report_writer(file) for render, file in writers.items()}
    if not path.exists():
        raise InputError(f"{path}: does not exist. Give a folder of cases or a YAML release list.")
    if is_gguf(path.name) or path.suffix == ".safetensors":
        raise InputError(f"{path}: is no release list. To judge it, run `weightsmith verify {path} --source SRC`.")
    cases = find_cases(path) if path.is_dir() else read_release(path)

    from weightsmith.gate.runner import Runner  # imports torch, which a mistyped path need not wait for

    results, allowed = [], [allow] if isinstance(allow, str) else allow
    with TemporaryDirectory(prefix="weightsmith-check-") as scratch:
        runner = Runner(Path(scratch), device, mutate, progress, trust_remote_code)
        for done, case in enumerate(cases):
            progress("check", done, len(cases))
            case = replace(case, plugin=case.plugin or (Path(plugin) if plugin else None))
            results.append(runner.run(replace(case, allow=(*case.allow, *allowed))))
    progress("check", len(cases), len(cases))
    result = CheckResult(str(path), tuple(results))
    for render, write in reports.items():
        write(partial(render, result))
    return result


def _require_distinct(files: Sequence[str | Path]) -> None:
    places = [Path(file).expanduser().resolve() for file in files]
    for place in places:
        if places.count(place) > 1 and (place.is_file() or not place.exists()):  # A stream takes any number.
            raise InputError(f"{place}: is named for two reports. Give each a file of its own.")
