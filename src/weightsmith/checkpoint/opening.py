"""From a folder, file or hub id to a Checkpoint."""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

from weightsmith.checkpoint.adapters.joining import adapter_sign, with_its_base
from weightsmith.checkpoint.config import CONFIG_NAME, Config, read_config
from weightsmith.checkpoint.containers import selection
from weightsmith.checkpoint.containers.container import Opened
from weightsmith.checkpoint.containers.rank_files import RANK_FILE
from weightsmith.checkpoint.contents import Checkpoint
from weightsmith.checkpoint.files import LFS_POINTER
from weightsmith.checkpoint.folders import Folder, LocalFolder
from weightsmith.checkpoint.gguf_format import is_gguf, whole_name
from weightsmith.checkpoint.layout_names import GGUF
from weightsmith.checkpoint.loading_rules import rivals
from weightsmith.checkpoint.manifest import MANIFEST_NAME, Manifest, manifest_beside, read_manifest
from weightsmith.checkpoint.ranks import ONLY_RANK
from weightsmith.checkpoint.side_files import SideFile, select_side_files
from weightsmith.checkpoint.tensors import FileStore
from weightsmith.support.errors import InputError
from weightsmith.support.text import listing

_HUB_ID = re.compile(r"[A-Za-z0-9][\w.-]*/\w[\w.-]*", re.ASCII)
_HUB_FILE = re.compile(rf"({_HUB_ID.pattern})/((?:\w[^/]*/)*\w[^/]*\.gguf)", re.ASCII)


def open_source(
    source: str | Path,
    *,
    base: str | Path | None = None,
    config: str | Path | None = None,
    revision: str | None = None,
    headers_only: bool = False,
) -> Checkpoint:
    """As `open_checkpoint`, for a caller that merges an adapter."""
    stored = _unrivalled(_open_stored(source, config, revision, headers_only))
    if adapter_sign(stored):
        return with_its_base(
            stored,
            base,
            lambda where, at: open_checkpoint(where, config=config, revision=at, headers_only=headers_only),
        )
    if base is not None:
        raise InputError(f"{stored.location}: is no adapter, so it has no base. Leave --base out.")
    return stored


def open_checkpoint(
    source: str | Path, *, config: str | Path | None = None, revision: str | None = None, headers_only: bool = False
) -> Checkpoint:
    """Read headers and config. With `headers_only`, a hub id's weights are not downloaded."""
    return _unrivalled(open_as_it_is(source, config=config, revision=revision, headers_only=headers_only))


def _unrivalled(checkpoint: Checkpoint) -> Checkpoint:
    for rival in checkpoint.rivals[:1]:
        raise InputError(
            f"{checkpoint.location}: it is not clear which weights are meant. {rival.name} {rival.explanation}."
        )
    return checkpoint


def open_as_it_is(
    source: str | Path, *, config: str | Path | None = None, revision: str | None = None, headers_only: bool = False
) -> Checkpoint:
    """For a folder to be judged, in which rival weights are a finding."""
    checkpoint = _open_stored(source, config, revision, headers_only)
    if sign := adapter_sign(checkpoint):
        raise InputError(
            f"{checkpoint.location}: holds a LoRA or other PEFT adapter that is not merged ({sign}). Merge it with "
            f"`weightsmith convert {checkpoint.location} OUT --to hf --verify`, and use OUT. "
            "It can also be the --source of `verify`."
        )
    return checkpoint


def _open_stored(source: str | Path, config: str | Path | None, revision: str | None, headers_only: bool) -> Checkpoint:
    text = str(source)
    if not text.strip() or "\0" in text:
        raise InputError(f"expected a checkpoint folder, a file or a hub id, found {text!r}.")
    try:
        given = None if config is None else read_config(Path(config).expanduser().absolute())
        path = Path(text).expanduser()
        if not path.exists():
            if (in_repo := _HUB_FILE.fullmatch(text)) and not Path(path.parts[0]).exists():
                return _open_hub(in_repo[1], given, revision, headers_only, in_repo[2])
            names_a_file = text.endswith(".json") or any(each.takes(text) for each in selection.CONTAINERS)
            if names_a_file or not _HUB_ID.fullmatch(text):
                raise InputError(f"{text}: no such file or folder.{_hint(path) or ' A hub id is owner/name.'}")
            return _open_hub(text, given, revision, headers_only)
        if revision is not None:
            raise InputError(f"{text}: is on this machine, and --revision applies only to a hub id.")
        if path.is_dir():
            return _open(LocalFolder(path.resolve()), None, given)
        # Not the file's own link: in a hub cache that leads away from the config.
        return _open(LocalFolder(path.absolute().parent.resolve()), path.name, given)
    except OSError as error:
        raise InputError(f"{error.filename or text}: cannot be read: {error.strerror or error}.") from None


def _open_hub(
    repo: str, config: Config | None, revision: str | None, headers_only: bool, file: str | None = None
) -> Checkpoint:
    from weightsmith.checkpoint.hub import open_hub

    try:
        folder, commit, notes = open_hub(repo, revision, headers_only)
    except InputError as error:
        raise InputError(f"{error}{_hint(Path(repo))}") from None
    if file and not folder.has(file):
        others = listing([name for name in folder.names if is_gguf(name)], 20)
        raise InputError(f"{repo}: has no file {file}. Its GGUF files are: {others or 'none'}.")
    checkpoint = _open(folder, file, config)
    location = repo + checkpoint.location.removeprefix(folder.location) if checkpoint.own_layout == GGUF else repo
    return replace(checkpoint, location=location, revision=commit, notes=(*notes, *checkpoint.notes))


def _hint(path: Path) -> str:
    import difflib

    if path.is_symlink():
        return " It is a link to something that is missing."
    siblings = [entry.name for entry in path.parent.iterdir()] if path.parent.is_dir() else []
    close = sorted(name for name in siblings if whole_name(name) == path.name) or difflib.get_close_matches(
        path.name, siblings, 1
    )
    return f" Did you mean {path.parent / close[0]}?" if close else ""


def _open(folder: Folder, lone_file: str | None, config: Config | None) -> Checkpoint:
    location = folder.location if lone_file is None else str(folder.path / lone_file)
    if lone_file is None:
        container, files = selection.container_of_folder(folder.names, location)
    else:
        container, files = selection.container_of_file(lone_file, location), [lone_file]
    opened = container.open(folder, files)
    _check_contents(opened, location)
    if opened.own_name:
        return _standing_alone(folder, opened, config)
    given, config = config, config or opened.config
    if config is None and CONFIG_NAME in folder.names:
        config = read_config(folder.fetch([CONFIG_NAME])[0])
    derived = opened.derive_config() if config is None and opened.derive_config else None
    config = derived.config if derived else config
    carried = select_side_files(folder.names, whole_folder=lone_file is None)
    side_files = {} if folder.headers_only else _side_files(folder, carried)
    notes = [*opened.notes, *(derived.notes if derived else ())]
    for name, file in side_files.items():
        if file.read(len(LFS_POINTER)) == LFS_POINTER:
            notes.append(f"{name} is a Git LFS pointer, not the data. Run `git lfs pull` in the source.")
    if lone_file is None and (left := _ignored(folder.names, {*opened.files, *carried})):
        notes.append(f"Ignored files: {listing(left)}.")
    rank_files = all(map(RANK_FILE.fullmatch, files))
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
        is_whole_folder=lone_file is None and config is not None and _is_its_own(given, folder),
        unlisted=tuple(tensor.name for tensor in opened.strays if tensor.name not in opened.ranks[ONLY_RANK]),
        rivals=() if lone_file or folder.headers_only or rank_files else tuple(rivals(folder, opened, config)),
        own_layout=opened.own_layout,
        training=opened.training,
        warnings=tuple(derived.warnings) if derived else (),
    )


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


def _check_contents(opened: Opened, location: str) -> None:
    if not any(opened.ranks.values()):
        raise InputError(f"{location}: holds no tensors.")


def _side_files(folder: Folder, names: Sequence[str]) -> dict[str, SideFile]:
    names = [name for name in names if not (folder.path / name).is_dir()]
    paths = zip(names, folder.fetch(names), strict=True)
    return {name: SideFile(FileStore(str(path)), path.stat().st_size) for name, path in paths}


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
