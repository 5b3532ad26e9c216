"""From a folder, file or hub id to a Checkpoint."""

import re
from pathlib import Path

from weightsmith.checkpoint import selection
from weightsmith.checkpoint.config import CONFIG_NAME, Config, read_config
from weightsmith.checkpoint.contents import Checkpoint
from weightsmith.checkpoint.files import LFS_POINTER
from weightsmith.checkpoint.folders import Folder, LocalFolder
from weightsmith.checkpoint.manifest import MANIFEST_NAME, Manifest, read_manifest
from weightsmith.checkpoint.selection import INDEX, PICKLES, SAFETENSORS, Selection
from weightsmith.checkpoint.shards import ShardReader, Table
from weightsmith.support.errors import InputError

_HUB_ID = re.compile(r"[A-Za-z0-9][\w.-]*/\w[\w.-]*", re.ASCII)
_ADAPTER_PARTS = (".lora_A.", ".lora_B.", ".lora_embedding_A", ".base_layer.")


def open_checkpoint(
    source: str | Path, *, config: str | Path | None = None, revision: str | None = None, headers_only: bool = False
) -> Checkpoint:
    """Read headers and config. With `headers_only`, a hub id's weights are not downloaded."""
    text = str(source)
    if not text.strip() or "\0" in text:
        raise InputError(f"expected a checkpoint folder, a file or a hub id, found {text!r}.")
    try:
        given = None if config is None else read_config(Path(config).expanduser().absolute())
        path = Path(text).expanduser()
        if not path.exists():
            if not _HUB_ID.fullmatch(text) or text.endswith((SAFETENSORS, *PICKLES, ".json")):
                raise InputError(f"{text}: no such file or folder.{_hint(path) or ' A hub id is owner/name.'}")
            return _open_hub(text, given, revision, headers_only)
        if revision is not None:
            raise InputError(f"{text}: is on this machine, and --revision applies only to a hub id.")
        if path.is_dir():
            folder = LocalFolder(path.resolve())
            return _open(folder, folder.location, None, given)
        # Not the file's own link: in a hub cache that leads away from the config.
        folder = LocalFolder(path.absolute().parent.resolve())
        return _open(folder, str(folder.path / path.name), _select_file(path), given)
    except OSError as error:
        raise InputError(f"{error.filename or text}: cannot be read: {error.strerror or error}.") from None


def _open_hub(repo: str, config: Config | None, revision: str | None, headers_only: bool) -> Checkpoint:
    from weightsmith.checkpoint.hub import open_hub

    try:
        folder, commit, notes = open_hub(repo, revision, headers_only)
    except InputError as error:
        raise InputError(f"{error}{_hint(Path(repo))}") from None
    remote = headers_only and not isinstance(folder, LocalFolder)
    return _open(folder, repo, None, config, commit, notes, may_download=not remote)


def _hint(path: Path) -> str:
    import difflib

    if path.is_symlink():
        return " It is a link to something that is missing."
    siblings = [entry.name for entry in path.parent.iterdir()] if path.parent.is_dir() else []
    close = difflib.get_close_matches(path.name, siblings, 1)
    return f" Did you mean {path.parent / close[0]}?" if close else ""


def _select_file(path: Path) -> Selection:
    if path.name.endswith(INDEX):
        return Selection("index", [path.name])
    if path.name == selection.METADATA_NAME:
        return Selection("distributed", [path.name])
    if path.suffix in (".json", ".distcp"):
        raise InputError(f"{path}: is not a file of weights on its own. Give its folder.")
    return Selection("files", [path.name])


def _open(
    folder: Folder,
    location: str,
    chosen: Selection | None,
    config: Config | None,
    commit: str | None = None,
    notes: list[str] | None = None,
    *,
    may_download: bool = True,
) -> Checkpoint:
    whole_folder = chosen is None
    chosen = chosen or selection.select_weights(folder.names, location)
    if config is None and CONFIG_NAME in folder.names:
        config = read_config(folder.fetch([CONFIG_NAME])[0])
    reader = ShardReader(folder, may_download=may_download)
    ranks = reader.read(chosen)
    _check_contents(ranks, location)
    notes = [*(notes or ()), *reader.notes]
    carried = selection.select_side_files(folder.names, whole_folder=whole_folder)
    side_files = _side_files(folder, carried, notes) if may_download else {}
    if whole_folder and (left := selection.ignored(folder.names, reader.used.union(carried))):
        notes.append(f"Ignored files: {selection.listing(left)}.")
    return Checkpoint(
        location=location,
        folder=folder.path,
        ranks=tuple(ranks),
        rank_files=all(map(selection.RANK_FILE.fullmatch, chosen.files)),
        optional_config=config,
        manifest=_manifest(folder, ranks, whole_folder),
        side_files=side_files,
        notes=tuple(notes),
        revision=commit,
    )


def _check_contents(ranks: list[Table], location: str) -> None:
    if not any(ranks):
        raise InputError(f"{location}: holds no tensors.")
    names = "\n".join(ranks[0])
    for part in _ADAPTER_PARTS:
        if part in names:
            raise selection.adapter_error(location, next(name for name in ranks[0] if part in name))


def _side_files(folder: Folder, names: list[str], notes: list[str]) -> dict[str, Path]:
    names = [name for name in names if not (folder.path / name).is_dir()]
    files = dict(zip(names, folder.fetch(names), strict=True))
    for name, path in files.items():
        with path.open("rb") as stream:
            if stream.read(len(LFS_POINTER)) == LFS_POINTER:
                notes.append(f"{name} is a Git LFS pointer, not the data. Run `git lfs pull` in the source.")
    return files


def _manifest(folder: Folder, ranks: list[Table], whole_folder: bool) -> Manifest | None:
    if MANIFEST_NAME not in folder.names:
        return None
    manifest = read_manifest(folder.fetch([MANIFEST_NAME])[0].parent)
    if manifest is None or not (whole_folder or ranks[0].keys() <= manifest.tensors.keys()):
        return None  # a file that merely lies in a converted folder
    if whole_folder and manifest.ranks != len(ranks):
        raise InputError(
            f"{folder.location}: {MANIFEST_NAME} records {manifest.ranks} ranks, but there are files for "
            f"{len(ranks)}. Copy the folder again, whole."
        )
    return manifest
