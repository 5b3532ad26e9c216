"""Finds the cases under a folder. A case is a folder with `source/` and `expected.safetensors`."""

from collections.abc import Iterator
from pathlib import Path

from weightsmith.checkpoint.layout_names import DEFAULT_TARGET
from weightsmith.gate.case import Case
from weightsmith.gate.targets import TARGETS_NAME, read_targets
from weightsmith.support.errors import InputError

SOURCE_NAME = "source"
GOLDEN_NAME = "expected.safetensors"


def find_cases(root: Path) -> list[Case]:
    """One case for each target of each folder, in name order."""
    cases = [
        case
        for folder in _case_folders(root, set())
        for case in _cases(folder, root.resolve().name if folder == root else folder.relative_to(root).as_posix())
    ]
    if not cases:
        raise InputError(
            f"{root}: holds no case, so nothing was checked. A case is a folder with {SOURCE_NAME}/ and "
            f"{GOLDEN_NAME}; for a release list, give the YAML file itself."
        )
    return cases


def _case_folders(folder: Path, seen: set[Path]) -> Iterator[Path]:
    if folder.resolve() in seen:  # a link back up the tree
        return
    seen.add(folder.resolve())
    try:
        entries = sorted(folder.iterdir())
    except OSError as error:
        raise InputError(f"{folder}: cannot be listed: {error.strerror}") from None
    # Any part marks a case, so that one which has lost the others is an error and not left out.
    if {entry.name for entry in entries} & {SOURCE_NAME, GOLDEN_NAME, TARGETS_NAME}:
        yield folder
        return
    for entry in entries:
        if entry.is_symlink() and not entry.exists():
            raise InputError(f"{entry}: is a broken link, perhaps to a case. Repair or remove it.")
        if entry.is_dir() and not entry.name.startswith("."):
            yield from _case_folders(entry, seen)


def _cases(folder: Path, name: str) -> list[Case]:
    for part in (SOURCE_NAME, GOLDEN_NAME):
        if not (folder / part).exists():
            raise InputError(f"{folder}: this case has no {part}. Add it, or move the case elsewhere.")
    source, golden = str((folder / SOURCE_NAME).absolute()), folder / GOLDEN_NAME
    others = [entry.name for entry in sorted(folder.iterdir()) if entry.is_dir() and entry.name != SOURCE_NAME]
    notes = (f"Folders of this case that the gate does not read: {', '.join(others)}.",) if others else ()
    if not (folder / TARGETS_NAME).exists():
        return [Case(f"{name}/{DEFAULT_TARGET}", source, golden, DEFAULT_TARGET, notes=notes)]
    return [
        Case(
            f"{name}/{label}", source, golden, target.layout, parallelism=target.parallelism, target=target, notes=notes
        )
        for label, target in read_targets(folder / TARGETS_NAME).items()
    ]
