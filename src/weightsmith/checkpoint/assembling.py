"""From a folder to a Checkpoint: its weights, with the config, side files and manifest that belong to them."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

from weightsmith.checkpoint.companions import GivenConfig, fetch_side_files, with_borrowed
from weightsmith.checkpoint.config import CONFIG_NAME, Config, read_config
from weightsmith.checkpoint.config_edits import with_dtype
from weightsmith.checkpoint.containers import selection
from weightsmith.checkpoint.containers.container import Opened
from weightsmith.checkpoint.containers.rank_files import RANK_FILE
from weightsmith.checkpoint.contents import Checkpoint
from weightsmith.checkpoint.dtypes import LONG_NAME
from weightsmith.checkpoint.files import LFS_POINTER
from weightsmith.checkpoint.folders import Folder
from weightsmith.checkpoint.loading_rules import rivals
from weightsmith.checkpoint.manifest import MANIFEST_NAME, Manifest, manifest_beside, read_manifest
from weightsmith.checkpoint.precision import commonest_dtype, stated_dtype
from weightsmith.checkpoint.ranks import ONLY_RANK
from weightsmith.checkpoint.runs import RELEASED_AS, Whereabouts, find_weights, folders_around
from weightsmith.checkpoint.side_files import SideFile, select_side_files
from weightsmith.checkpoint.trainers.recognition import recognised
from weightsmith.checkpoint.training import STATE_DICT_KINDS, DerivedConfig
from weightsmith.support.errors import InputError
from weightsmith.support.text import listing


def assemble(top: Folder, lone_file: str | None, given: GivenConfig | None, *, judged: bool) -> Checkpoint:
    """A folder that is `judged` must do with what it holds itself, unless it is a trainer's, which nothing loads."""
    found = Whereabouts(top) if lone_file else find_weights(top)
    folder = found.folder
    location, opened = _open_weights(folder, lone_file)
    if judged and found.above and not opened.training:
        raise InputError(f"{top.location}: holds no weights itself. Give the folder that is to be loaded: {location}.")
    config = given.config if given else None
    if opened.own_name:
        return _standing_alone(folder, opened, config)
    around = folders_around(found) if opened.training else [folder]
    notes = [*found.notes, *opened.notes, *(given.notes if given else ())]
    # A trainer's own settings outrank a config that merely lies near them.
    may_look_around = not opened.derive_config or folder.path.name == RELEASED_AS
    config = config or opened.config or _first_config(around if may_look_around else around[:1], notes)
    derived = opened.derive_config(config) if opened.derive_config else DerivedConfig(config)
    notes += derived.notes
    config = _true_to_the_weights(derived.config, opened, notes)
    if config and given:
        config = replace(config, folder=given.config.folder)
    carried = select_side_files(folder.names, whole_folder=lone_file is None)
    lenders = [*around[1:], *([given.folder] if given and given.folder and (opened.training or not judged) else ())]
    side_files = {} if folder.headers_only else _side_files(folder, carried, lenders, config, notes)
    if lone_file is None and (left := _ignored(folder.names, {*opened.files, *carried, *_names_used(around, folder)})):
        notes.append(f"Ignored files: {listing(left)}.")
    rank_files = all(map(RANK_FILE.fullmatch, opened.files))
    is_loadable = lone_file is None and not opened.training
    return Checkpoint(
        location=location,
        folder=folder.path,
        ranks=opened.ranks,
        rank_files=rank_files,
        optional_config=config,
        manifest=_manifest(folder, opened, whole_folder=lone_file is None),
        side_files={**side_files, **opened.side_files},
        weight_files=tuple(folder.path / name for name in opened.files),
        nested_under=opened.nested_under,
        notes=tuple(notes),
        names=tuple(folder.names) if lone_file is None else (),
        is_whole_folder=is_loadable and config is not None and _is_its_own(given.config if given else None, folder),
        unlisted=tuple(tensor.name for tensor in opened.strays if tensor.name not in opened.ranks[ONLY_RANK]),
        rivals=() if lone_file or folder.headers_only or rank_files else tuple(rivals(folder, opened, config)),
        own_layout=opened.own_layout,
        training=opened.training,
        warnings=(*opened.warnings, *derived.warnings),
        refusal=derived.refusal,
        unstated=derived.unstated,
        completed=derived.completed,
    )


def _open_weights(folder: Folder, lone_file: str | None) -> tuple[str, Opened]:
    location = folder.location if lone_file is None else str(folder.path / lone_file)
    if lone_file is None:
        container, files = selection.container_of_folder(folder.names, location)
    else:
        container, files = selection.container_of_file(lone_file, location), [lone_file]
    opened = recognised(folder, container.open(folder, files))
    if not any(opened.ranks.values()):
        raise InputError(f"{location}: holds no tensors.")
    return location, opened


def _first_config(around: Sequence[Folder], notes: list[str]) -> Config | None:
    holder = next((folder for folder in around if CONFIG_NAME in folder.names), None)
    if holder and holder is not around[0]:
        notes.append(f"The config is {holder.location}/{CONFIG_NAME}.")
    return read_config(holder.fetch([CONFIG_NAME])[0]) if holder else None


def _true_to_the_weights(config: Config | None, opened: Opened, notes: list[str]) -> Config | None:
    """A trainer copies the config that it started from, and keeps its master weights in another dtype."""
    if not config or not opened.training or opened.training.kind not in STATE_DICT_KINDS:
        return config
    dtype, stated = commonest_dtype(opened.ranks[ONLY_RANK]), stated_dtype(config)
    if stated not in (None, LONG_NAME[dtype]):
        notes.append(f"The weights are {LONG_NAME[dtype]}, so the config's dtype is no longer {stated}.")
    return with_dtype(config, dtype)


def _side_files(
    folder: Folder, carried: Sequence[str], lenders: Sequence[Folder], config: Config | None, notes: list[str]
) -> dict[str, SideFile]:
    files, borrowed = with_borrowed(fetch_side_files(folder, carried), lenders, config)
    notes += borrowed
    for name, file in files.items():
        if file.read(len(LFS_POINTER)) == LFS_POINTER:
            notes.append(f"{name} is a Git LFS pointer, not the data. Run `git lfs pull` in the source.")
    return files


def _names_used(around: Sequence[Folder], folder: Folder) -> list[str]:
    """Subfolders that hold the config or the tokenizer have notes of their own."""
    inner = [each for each in around if each.path.parent == folder.path]
    return [f"{each.path.name}/{name}" for each in inner for name in each.names]


def _standing_alone(folder: Folder, opened: Opened, config: Config | None) -> Checkpoint:
    notes, name = list(opened.notes), manifest_beside(opened.own_name)
    manifest = read_manifest(folder.fetch([name])[0].parent, Path(name).name) if folder.has(name) else None
    if manifest and manifest.headers != list(opened.header_digests):
        manifest = None
        notes.append(f"Ignored {name}, which was written for a file with other keys or tensors.")
    return Checkpoint(
        location=f"{folder.location.rstrip('/')}/{opened.files[0]}",
        folder=folder.path,
        ranks=opened.ranks,
        rank_files=False,
        optional_config=config,
        manifest=manifest,
        side_files={},
        weight_files=tuple(folder.path / name for name in opened.files),
        notes=tuple(notes),
        metadata=opened.metadata,
        own_layout=opened.own_layout,
    )


def _is_its_own(given: Config | None, folder: Folder) -> bool:
    own = folder.path / CONFIG_NAME
    return given is None or (own.is_file() and given.path.samefile(own))


def _ignored(names: Sequence[str], used: Collection[str]) -> list[str]:
    """What is neither read nor carried, with unused subfolders as one entry each."""
    used_folders = {name.partition("/")[0] for name in used if "/" in name}
    left = []
    for name in names:
        head, slash, _ = name.partition("/")
        if name in used or name in (CONFIG_NAME, MANIFEST_NAME) or name.startswith("."):
            continue
        if head not in used_folders:
            left.append(head + slash)
        elif not any(other.startswith(f"{name}/") for other in used):
            left.append(name)
    return list(dict.fromkeys(left))


def _manifest(folder: Folder, opened: Opened, whole_folder: bool) -> Manifest | None:
    if MANIFEST_NAME not in folder.names:
        return None
    manifest = read_manifest(folder.fetch([MANIFEST_NAME])[0].parent)
    if manifest is None:
        return None
    if not whole_folder:  # The file may merely lie in a converted folder.
        return manifest if all(table.keys() <= manifest.tensors.keys() for table in opened.ranks.values()) else None
    recorded = manifest.parallelism
    if recorded.ranks != tuple(opened.ranks):
        raise InputError(
            f"{folder.location}: {MANIFEST_NAME} records {manifest.ranks} ranks ({recorded.flags or '--tp 1'}), but "
            f"the files are for {len(opened.ranks)}, or are split another way. Copy the folder again, whole."
        )
    return manifest
