"""From a folder, file or hub id to a Checkpoint."""

import re
from dataclasses import replace
from pathlib import Path

from weightsmith.checkpoint.adapters.joining import adapter_sign, with_its_base
from weightsmith.checkpoint.assembling import assemble
from weightsmith.checkpoint.companions import GivenConfig, open_config
from weightsmith.checkpoint.containers import selection
from weightsmith.checkpoint.contents import Checkpoint
from weightsmith.checkpoint.folders import HUB_ID, LocalFolder
from weightsmith.checkpoint.gguf_format import is_gguf, whole_name
from weightsmith.checkpoint.layout_names import GGUF
from weightsmith.support.errors import InputError
from weightsmith.support.text import listing

_HUB_ADDRESS = re.compile(rf"(?:https?:/+)?(?:huggingface\.co|hf\.co)/({HUB_ID.pattern})(?:/.*)?", re.ASCII)
_HUB_FILE = re.compile(rf"({HUB_ID.pattern})/((?:\w[^/]*/)*\w[^/]*\.gguf)", re.ASCII)


def open_source(
    source: str | Path,
    *,
    base: str | Path | None = None,
    base_revision: str | None = None,
    config: str | Path | None = None,
    revision: str | None = None,
    headers_only: bool = False,
) -> Checkpoint:
    """As `open_checkpoint`, for a caller that merges an adapter."""
    stored = open_stored(source, config, revision, headers_only)
    if adapter_sign(stored):
        return with_its_base(
            stored,
            base,
            lambda where, at: open_checkpoint(
                where, config=config, revision=base_revision or at, headers_only=headers_only
            ),
        )
    if base is not None:
        raise InputError(f"{stored.location}: is no adapter, so it has no base. Leave --base out.")
    return unrivalled(stored)


def open_checkpoint(
    source: str | Path, *, config: str | Path | None = None, revision: str | None = None, headers_only: bool = False
) -> Checkpoint:
    """Read headers and config. With `headers_only`, a hub id's weights are not downloaded."""
    return unrivalled(_no_adapter(open_stored(source, config, revision, headers_only)))


def unrivalled(checkpoint: Checkpoint) -> Checkpoint:
    for rival in checkpoint.rivals[:1]:
        raise InputError(
            f"{checkpoint.location}: it is not clear which weights are meant. {rival.name} {rival.explanation}."
        )
    return checkpoint


def open_as_it_is(
    source: str | Path, *, config: str | Path | None = None, revision: str | None = None, headers_only: bool = False
) -> Checkpoint:
    """For a folder to be judged, in which rival weights are a finding."""
    return _no_adapter(open_stored(source, config, revision, headers_only, judged=True))


def _no_adapter(checkpoint: Checkpoint) -> Checkpoint:
    if sign := adapter_sign(checkpoint):
        raise InputError(
            f"{checkpoint.location}: holds a LoRA or other PEFT adapter that is not merged ({sign}). Merge it with "
            f"`weightsmith convert {checkpoint.location} OUT --to hf --verify`, and use OUT. "
            "It can also be the --source of `verify`."
        )
    return checkpoint


def open_stored(
    source: str | Path, config: str | Path | None, revision: str | None, headers_only: bool, judged: bool = False
) -> Checkpoint:
    """What the files hold, even if that is an adapter alone."""
    text = str(source)
    if not text.strip() or "\0" in text:
        raise InputError(f"expected a checkpoint folder, a file or a hub id, found {text!r}.")
    try:
        given = None if config is None else open_config(config)
        path = Path(text).expanduser()
        if not path.exists():
            if address := _HUB_ADDRESS.fullmatch(text):
                raise InputError(f"{text}: is a web address. Give the hub id: {address[1]}.")
            if (in_repo := _HUB_FILE.fullmatch(text)) and not Path(path.parts[0]).exists():
                return _open_hub(in_repo[1], given, revision, headers_only, judged, in_repo[2])
            names_a_file = text.endswith(".json") or any(each.takes(text) for each in selection.CONTAINERS)
            if names_a_file or not HUB_ID.fullmatch(text):
                raise InputError(f"{text}: no such file or folder.{_hint(path) or ' A hub id is owner/name.'}")
            return _open_hub(text, given, revision, headers_only, judged)
        if revision is not None:
            raise InputError(f"{text}: is on this machine, and --revision applies only to a hub id.")
        if path.is_dir():
            return assemble(LocalFolder(path.resolve()), None, given, judged=judged)
        # Not the file's own link: in a hub cache that leads away from the config.
        return assemble(LocalFolder(path.absolute().parent.resolve()), path.name, given, judged=judged)
    except OSError as error:
        raise InputError(f"{error.filename or text}: cannot be read: {error.strerror or error}.") from None


def _open_hub(
    repo: str,
    config: GivenConfig | None,
    revision: str | None,
    headers_only: bool,
    judged: bool,
    file: str | None = None,
) -> Checkpoint:
    from weightsmith.checkpoint.hub import open_hub

    try:
        folder, commit, notes = open_hub(repo, revision, headers_only)
    except InputError as error:
        raise InputError(f"{error}{_hint(Path(repo))}") from None
    if file and not folder.has(file):
        others = listing([name for name in folder.names if is_gguf(name)], 20)
        raise InputError(f"{repo}: has no file {file}. Its GGUF files are: {others or 'none'}.")
    checkpoint = assemble(folder, file, config, judged=judged)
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
