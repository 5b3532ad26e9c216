"""Finds the weights in a training run's folder, and the folders around them that may hold a config or a tokenizer."""

import re
from collections.abc import Iterator
from contextlib import suppress

from msgspec import Struct

from weightsmith.checkpoint.containers import selection
from weightsmith.checkpoint.files import inside_folder, read_limited
from weightsmith.checkpoint.folders import Folder
from weightsmith.support.errors import InputError
from weightsmith.support.text import listing

_TAG_FILE = "latest"
_ITERATION_FILE = "latest_checkpointed_iteration.txt"
_STEP = re.compile(r"(checkpoint[-_]|global_step_?|iter_|step[-_])([0-9]{1,18})")
_HOLDER = re.compile(r"actor|dist_ckpt|pytorch_model_fsdp_[0-9]+|checkpoints?|original")
_ANYBODYS = ("checkpoint", "checkpoints")
"""What lies beside such a folder is a project's, and need not belong to this model."""
RELEASED_AS = "original"
"""The folder for a maker's own files, inside the same model's repository."""
_ASSETS = ("huggingface", "tokenizer")
_BOOKKEEPING = re.compile(r"(data|(latest_)?train_state|custom_checkpoint_\d+)\.pt|(dl_state_dict|sampler)(_\d+)?\.bin")
"""Pickles that trainers leave beside the folder with the weights."""
_STEP_SIGN = re.compile(r"trainer_state\.json|adapter_config\.json|params\.json|\.metadata|.*\.distcp|.*\.pth?")
_MOST_LEVELS = 5


class Whereabouts(Struct, frozen=True):
    folder: Folder
    """The one that holds the weights."""
    above: tuple[Folder, ...] = ()
    """Those that led to it, the nearest first."""
    notes: tuple[str, ...] = ()


def find_weights(given: Folder) -> Whereabouts:
    """A folder with weights of its own is taken as it is. So is one with none anywhere, for its own error."""
    folder, reasons = given, []
    above: list[Folder] = []
    while len(above) < _MOST_LEVELS and not _holds_weights(folder) and (choice := _choose(folder)):
        above.insert(0, folder)
        reasons.append(choice[1])
        folder = folder.inner(choice[0])
    is_trainers = any(map(_STEP_SIGN.fullmatch, folder.names)) or any(map(_points, above))
    if not above or (_holds_weights(folder) and not is_trainers and not _is_adapter(folder)):
        return Whereabouts(given)
    why = "; ".join(filter(None, reasons))
    return Whereabouts(
        folder, tuple(above), (f"Read {folder.location.removeprefix(given.location + '/')}{why and ': '}{why}.",)
    )


def folders_around(found: Whereabouts) -> list[Folder]:
    """The nearest first. A step's folder has the same ones whether it was given or found."""
    chain = [found.folder]
    while len(chain) <= _MOST_LEVELS and chain[-1].path.name not in _ANYBODYS:
        outer = found.above[len(chain) - 1] if len(chain) <= len(found.above) else _holder_of(chain[-1])
        if outer is None:
            break
        chain.append(outer)
    return [each for folder in chain for each in (folder, *map(folder.inner, sorted(_subfolders(folder) & {*_ASSETS})))]


def _holder_of(folder: Folder) -> Folder | None:
    name = folder.path.name
    with suppress(OSError, InputError):  # What lies above need not be ours to read.
        if _STEP.fullmatch(name) or _HOLDER.fullmatch(name):
            return folder.outer()
        if any((folder.path.parent / pointer).is_file() for pointer in (_TAG_FILE, _ITERATION_FILE)):
            return folder.outer()
    return None


def _holds_weights(folder: Folder) -> bool:
    return bool(selection.claimed([name for name in folder.names if not _BOOKKEEPING.fullmatch(name)], folder.location))


def _is_adapter(folder: Folder) -> bool:
    return any(name.startswith("adapter_model.") for name in folder.names)


def _points(folder: Folder) -> bool:
    return _TAG_FILE in folder.names or _ITERATION_FILE in folder.names


def _subfolders(folder: Folder) -> set[str]:
    return {name.partition("/")[0] for name in folder.names if "/" in name}


def _choose(folder: Folder) -> tuple[str, str] | None:
    """A subfolder, and why that one, where there was a choice."""
    subfolders = sorted(_subfolders(folder))
    series: dict[str, dict[int, str]] = {}
    for match in filter(None, map(_STEP.fullmatch, subfolders)):
        series.setdefault(match[1], {})[int(match[2])] = match[0]
    choices = dict(_pointed(folder, series)) or {
        steps[max(steps)]: f"it is the last of {len(steps)} steps" * (len(steps) > 1) for steps in series.values()
    }
    if not _points(folder):
        choices |= {name: _beside(name, subfolders) for name in filter(_HOLDER.fullmatch, subfolders)}
    if len(choices) > 1:
        raise InputError(
            f"{folder.location}: may mean several checkpoints. Give one of them: {listing([*choices], 20)}."
        )
    return next(iter(choices.items()), None)


def _beside(name: str, subfolders: list[str]) -> str:
    return "the actor, not the critic" if name == "actor" and "critic" in subfolders else ""


def _pointed(folder: Folder, series: dict[str, dict[int, str]]) -> Iterator[tuple[str, str]]:
    for pointer in (_TAG_FILE, _ITERATION_FILE):
        if pointer not in folder.names:
            continue
        (path,) = folder.fetch([pointer])
        text = inside_folder(path, read_limited(path, 4096).decode("utf-8-sig", "replace").strip())
        named = [text] if text.partition("/")[0] in _subfolders(folder) and text != "." else []
        if pointer == _ITERATION_FILE and text.isascii() and text.isdecimal():
            named += [steps[int(text)] for steps in series.values() if int(text) in steps]
        if not named:
            others = listing([name for steps in series.values() for _, name in sorted(steps.items())], 20)
            advice = f"Give one of these: {others}." if others else "Copy that step's folder here."
            raise InputError(f"{path}: names the step {text!r:.80}, whose folder is missing or empty. {advice}")
        yield from ((name, f"`{pointer}` names the step") for name in named)
