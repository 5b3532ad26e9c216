"""Finds an adapter's base, and chooses between the two folders' side files."""

import re
from collections.abc import Callable, Mapping
from pathlib import Path

from weightsmith.checkpoint.adapters.settings import SettingsFile
from weightsmith.checkpoint.config import CONFIG_NAME
from weightsmith.checkpoint.contents import Checkpoint
from weightsmith.checkpoint.folders import HUB_ID
from weightsmith.checkpoint.layout_names import HF
from weightsmith.checkpoint.side_files import TEMPLATE_NAMES, Purpose, SideFile, is_vocabulary, purpose_of
from weightsmith.support.errors import InputError
from weightsmith.support.text import listing

OpenBase = Callable[[str | Path, str | None], Checkpoint]
"""Opens a location at a revision."""
_NAMED = "base_model_name_or_path"
_CACHED = re.compile(r"models--([\w.-]+?)--([\w.-]+)/snapshots/")
_CARD = re.compile(r"readme[^/]*", re.IGNORECASE)
_ASK = "Give the model that it was trained on with --base FOLDER or --base OWNER/NAME."


def find_base(file: SettingsFile, given: str | Path | None, open_base: OpenBase) -> tuple[Checkpoint, list[str]]:
    """The base, and warnings."""
    named, revision = file.text(_NAMED), file.text("revision")
    if given is not None:
        is_the_named_repo = str(given) == named and not Path(given).exists()
        base = open_base(given, revision if is_the_named_repo else None)
        return _plain(base), _doubts(named, base, file.path.parent)
    if named is None:
        raise InputError(f"{file.path}: does not name the adapter's base. {_ASK}")
    if local := _on_this_machine(named, file.path.parent):
        if len(local) > 1:
            raise InputError(f"{file.path}: {_NAMED} is {named!r}, which may be {local[0]} or {local[1]}. {_ASK}")
        return _plain(open_base(local[0], None)), []
    if not HUB_ID.fullmatch(named):
        raise InputError(f"{file.path}: {_NAMED} is {named!r:.200}, and there is no such folder here. {_ASK}")
    try:
        base = open_base(named, revision)
    except InputError as error:
        raise InputError(f"{file.path}: its base cannot be opened. {error} {_ASK}") from None
    return _plain(base), []


def _on_this_machine(named: str, adapter: Path) -> list[Path]:
    """What the name means from the working directory, and from the nearest folder at or above the adapter's."""

    def found(*starts: Path) -> list[Path]:
        try:
            paths = ((start / Path(named).expanduser()).resolve() for start in starts)
            return [path for path in paths if path != adapter and (path / CONFIG_NAME).is_file()][:1]
        except (OSError, ValueError, RuntimeError):
            return []

    return list(dict.fromkeys(found(Path.cwd()) + found(adapter, *adapter.parents)))


def _plain(base: Checkpoint) -> Checkpoint:
    layout = base.manifest.layout if base.manifest else base.own_layout or HF
    if layout != HF or base.rank_files:
        raise InputError(
            f"{base.location}: is not in the {HF} layout, so it cannot be an adapter's base. "
            f"Run `weightsmith convert {base.location} BASE --to {HF}`, and give --base BASE."
        )
    return base


def _doubts(named: str | None, base: Checkpoint, adapter: Path) -> list[str]:
    """A folder's name proves nothing, so a copy under another name raises none."""
    if named is None:
        return []
    if local := _on_this_machine(named, adapter):
        differs = base.folder not in local
    else:
        cached = _CACHED.search(f"{base.folder.as_posix()}/")
        differs = bool(cached and HUB_ID.fullmatch(named) and "/".join(cached.groups()).lower() != named.lower())
    doubt = (
        f"The adapter was trained on {named}, but --base is {base.location}. "
        "Unless the two hold the same weights, the result is not the trained model."
    )
    return [doubt] if differs else []


def side_files_of_both(adapter: Checkpoint, base: Checkpoint) -> tuple[Mapping[str, SideFile], list[str]]:
    """The files, and notes. Two tokenizers' files are never mixed: a loader would take a part from each."""
    own = {name: file for name, file in adapter.side_files.items() if not _CARD.fullmatch(name)}
    replaced: set[Purpose | None] = set()
    if any(is_vocabulary(name) for name in own):
        replaced = {Purpose.TOKENIZER, Purpose.TEMPLATE}
    kept = {name for name in base.side_files if purpose_of(name) not in replaced or name == TEMPLATE_NAMES[1]}
    if any(purpose_of(name) is Purpose.TEMPLATE for name in own):
        kept = {name for name in kept if purpose_of(name) is not Purpose.TEMPLATE}
    notes = [f"Taken from the adapter's folder: {listing(list(own))}."] if own else []
    if left := [name for name in base.side_files if name not in kept and name not in own]:
        notes.append(f"Left out, as the adapter has its own tokenizer or template: the base's {listing(left)}.")
    if cards := [name for name in base.side_files if _CARD.fullmatch(name)]:
        notes.append(f"Left out, as it describes another model: the base's {listing(cards)}.")
    return {name: file for name, file in base.side_files.items() if name in kept and name not in cards} | own, notes
