"""`check`: the release gate."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from weightsmith.gate.folders import find_cases
from weightsmith.gate.release import read_release
from weightsmith.gate.results import CheckResult
from weightsmith.support.errors import InputError, reporting_os_errors
from weightsmith.support.progress import Progress, silent


@reporting_os_errors()
def check(
    path: str | Path,
    *,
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
    path = Path(path)
    if not path.exists():
        raise InputError(f"{path}: does not exist. Give a folder of cases or a YAML release list.")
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
    return CheckResult(str(path), tuple(results))
