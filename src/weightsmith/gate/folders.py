"""Finds the cases under a folder. A case has `source/`, and its golden or another tool's export of it."""

import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from weightsmith.checkpoint.config import CONFIG_NAME
from weightsmith.checkpoint.layout_names import DEFAULT_TARGET, HF
from weightsmith.checkpoint.opening import open_source
from weightsmith.gate.case import Case
from weightsmith.gate.targets import TARGETS_NAME, read_targets
from weightsmith.support.errors import InputError

SOURCE_NAME = "source"
BASE_NAME = "base"
GOLDEN_NAME = "expected.safetensors"
RELEASE_NAME = "expected"
RELEASE_GOLDEN_NAME = "logits.safetensors"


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
            f"either {GOLDEN_NAME} or {RELEASE_NAME}/. For a release list, give the YAML file itself. To judge "
            "one checkpoint, use `weightsmith verify`."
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
    has_release = (folder / RELEASE_NAME).is_dir() and not (folder / GOLDEN_NAME).exists()
    if not (folder / SOURCE_NAME).exists():
        raise InputError(f"{folder}: this case has no {SOURCE_NAME}. Add it, or move the case elsewhere.")
    if not (has_release or (folder / GOLDEN_NAME).exists()):
        raise InputError(
            f"{folder}: this case has no {GOLDEN_NAME} and no {RELEASE_NAME}/. Add one, or move the case elsewhere."
        )
    read = {SOURCE_NAME, BASE_NAME, *([RELEASE_NAME] if has_release else ())}
    others = [entry.name for entry in sorted(folder.iterdir()) if entry.is_dir() and entry.name not in read]
    case = Case(
        f"{name}/{DEFAULT_TARGET}",
        _if_there(folder / SOURCE_NAME),
        None if has_release else folder / GOLDEN_NAME,
        DEFAULT_TARGET,
        base=_if_there(folder / BASE_NAME),
        config=_if_there(folder / CONFIG_NAME),
        notes=(f"Folders of this case that the gate does not read: {', '.join(others)}.",) if others else (),
    )
    targets = read_targets(folder / TARGETS_NAME) if (folder / TARGETS_NAME).exists() else {}
    case = _with_config_of(folder / RELEASE_NAME, case) if has_release else case
    cases = [
        replace(case, name=f"{name}/{label}", layout=target.layout, parallelism=target.parallelism, target=target)
        for label, target in targets.items()
    ]
    if not has_release:
        return cases or [case]
    # That golden is the export's alone, which may be in another dtype than ours.
    golden = folder / RELEASE_GOLDEN_NAME if _if_there(folder / RELEASE_GOLDEN_NAME) else None
    theirs = replace(case, name=f"{name}/{RELEASE_NAME}", layout=None, converted=folder / RELEASE_NAME, golden=golden)
    return [theirs, *(cases or [replace(case, name=f"{name}/{HF}", layout=HF)])]


def _with_config_of(release: Path, case: Case) -> Case:
    """Some trainers save no config."""
    assert case.source is not None
    try:
        if case.config or open_source(case.source, base=case.base, headers_only=True).optional_config:
            return case
    except InputError:  # Running the case reports it.
        return case
    note = f"the source has no config, so the one in {RELEASE_NAME}/ was taken on trust."
    return replace(case, config=_if_there(release / CONFIG_NAME), notes=(*case.notes, note))


def _if_there(path: Path) -> str | None:
    """A broken link is there, and so becomes an error."""
    return str(path.absolute()) if os.path.lexists(path) else None
