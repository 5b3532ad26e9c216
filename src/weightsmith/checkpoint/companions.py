"""The config and side files of weights that lack their own: from the run's other folders, or from `--config`."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from msgspec import Struct

from weightsmith.checkpoint.config import CONFIG_NAME, Config, read_config
from weightsmith.checkpoint.folders import HUB_ID, Folder, LocalFolder
from weightsmith.checkpoint.side_files import (
    QUANTIZATION_NAMES,
    Purpose,
    SideFile,
    is_vocabulary,
    purpose_of,
    select_side_files,
)
from weightsmith.checkpoint.tensors import FileStore
from weightsmith.support.errors import InputError
from weightsmith.support.text import listing


class GivenConfig(Struct, frozen=True):
    config: Config
    folder: Folder | None = None
    """Unless a file was given."""
    notes: Sequence[str] = ()


def open_config(given: str | Path) -> GivenConfig:
    """A file, a folder or a hub id."""
    text, path = str(given), Path(given).expanduser().absolute()
    folder: Folder
    notes: list[str] = []
    if path.is_dir():
        config, folder = read_config(path), LocalFolder(path.resolve())
    elif path.exists() or text.endswith(".json") or not HUB_ID.fullmatch(text):
        return GivenConfig(read_config(path))
    else:
        from weightsmith.checkpoint.hub import open_hub

        folder, _, notes = open_hub(text, None, False)
        if CONFIG_NAME not in folder.names:
            raise InputError(f"{text}: has no {CONFIG_NAME}, so it cannot serve as --config.")
        config = read_config(folder.fetch([CONFIG_NAME])[0])
    return GivenConfig(replace(config, folder=folder.path), folder, notes)


def fetch_side_files(folder: Folder, names: Sequence[str]) -> dict[str, SideFile]:
    names = [name for name in names if not (folder.path / name).is_dir()]
    paths = zip(names, folder.fetch(names), strict=True)
    return {name: SideFile(FileStore(str(path)), path.stat().st_size) for name, path in paths}


def with_borrowed(
    own: Mapping[str, SideFile], lenders: Sequence[Folder], config: Config | None
) -> tuple[dict[str, SideFile], list[str]]:
    """The side files, and notes. A tokenizer comes from one folder, since a loader would take a part from each."""
    files, notes = dict(own), []
    for lender in lenders:
        names = _to_borrow(select_side_files(lender.names, whole_folder=True), files, config)
        if borrowed := fetch_side_files(lender, names):
            files |= borrowed
            notes.append(f"Taken from {lender.location}: {listing(list(borrowed))}.")
    return files, notes


def _to_borrow(offered: Sequence[str], held: Collection[str], config: Config | None) -> list[str]:
    purposes = set(map(purpose_of, held))
    wanted = {Purpose.SETTINGS, Purpose.DATA}
    if not any(map(is_vocabulary, held)):
        wanted.add(Purpose.TOKENIZER)
        wanted |= {Purpose.TEMPLATE} - purposes
    elif not any(map(is_vocabulary, offered)):
        wanted |= {Purpose.TEMPLATE} - purposes
    if config and "auto_map" in config.raw:  # Other code in a run's folder is the user's own.
        wanted |= {Purpose.CODE} - purposes
    return [name for name in offered if purpose_of(name) in wanted and name not in (*held, *QUANTIZATION_NAMES)]
