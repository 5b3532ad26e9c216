"""Undoes the name prefixes that training wrappers add or remove."""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace

import msgspec

from weightsmith.checkpoint.contents import Checkpoint
from weightsmith.checkpoint.leftovers import is_trainer_state
from weightsmith.support.errors import InputError
from weightsmith.support.folding import summary

# Compilation, FSDP and activation checkpointing may wrap each block, so these can stand anywhere in a name.
_WRAPPER = re.compile(r"(?<![^.])(?:_orig_mod|_fsdp_wrapped_module|_checkpoint_wrapped_module)\.")
_HOLDERS = ("module.", "model.", "state_dict.", "model_state_dict.", "model_state.", "_forward_module.", "app.")
_HOLDER_RUN = re.compile(f"(?:{'|'.join(map(re.escape, _HOLDERS))})*")
_BODY = "model."
_WRAPPED_AS_MODEL = ("model.model.", "model.lm_head.", "model.embed_out.")
"""What a whole model has, and its body never: so this `model.` is a wrapper's attribute, as in Lightning."""


def unwrap(checkpoint: Checkpoint) -> Checkpoint:
    """The checkpoint without the prefixes that are certainly a trainer's, for a model whose names we do not know."""
    bare = {name: _WRAPPER.sub("", name) for name in checkpoint.tensors}
    prefix = ""
    while holder := _next_holder(bare.values(), prefix, checkpoint.nested_under):
        prefix += holder
    new_names = {name: stripped.removeprefix(prefix) for name, stripped in bare.items()}
    first: dict[str, str] = {}
    for name, new in new_names.items():
        if first.setdefault(new, name) != name:
            raise InputError(
                f"{checkpoint.location}: holds both {first[new]} and {name}, which are one name once the trainer's "
                "wrappers are removed. Save the model's own state dict alone."
            )
    if beside := [name for name in bare.values() if not name.startswith(prefix) and not is_trainer_state(name)]:
        note = f"Kept, though they lay outside {prefix!r} and may be the trainer's: {summary(beside)}."
        checkpoint = replace(checkpoint, notes=(*checkpoint.notes, note))
    return _renamed(checkpoint, new_names, prefix, "", new_names.values())


def _next_holder(names: Collection[str], prefix: str, nested_under: Collection[str]) -> str | None:
    """A dict around the model, or a module around all of it. `model.` is also a name that models use themselves."""
    own = [name.removeprefix(prefix) for name in names if name.startswith(prefix)]
    own = [name for name in own if not is_trainer_state(name)]
    for holder in _HOLDERS:
        inside = sum(name.startswith(holder) for name in own)
        is_dict = inside and any(nest.startswith(prefix + holder) for nest in nested_under)
        certain = holder != _BODY or any(name.startswith(_WRAPPED_AS_MODEL) for name in own)
        if is_dict or (certain and 0 < inside == len(own)):
            return holder
    return None


def align_names(checkpoint: Checkpoint, expected: Collection[str], *, may_add: bool = True) -> Checkpoint:
    """The checkpoint under the uniform change of prefix that best fits `expected`, with a note saying so."""
    names, wanted = list(checkpoint.tensors), set(expected)
    best_fit, best = len(wanted.intersection(names)), None
    if best_fit == len(wanted):
        return checkpoint
    for renamed, prefix, added in _uniform_changes([_WRAPPER.sub("", name) for name in names], wanted):
        fit = len(wanted.intersection(renamed))
        if fit > best_fit and len(set(renamed)) == len(names) and (may_add or not added):
            best_fit, best = fit, (dict(zip(names, renamed, strict=True)), prefix, added)
    return checkpoint if best is None else _renamed(checkpoint, *best, wanted)


def _uniform_changes(names: list[str], wanted: set[str]) -> Iterator[tuple[list[str], str, str]]:
    """(the new names, the prefix removed, the prefix added)."""
    wanted_roots = {_root(name) for name in wanted}
    for prefix in _prefixes(names):
        stripped = [name.removeprefix(prefix) for name in names]
        inside = {_root(name[len(prefix) :]) for name in names if name.startswith(prefix)}
        outside = {_root(name) for name in names if not name.startswith(prefix)}
        if inside & outside:
            continue  # Only a part of the model has this prefix.
        yield stripped, prefix, ""
        if "model" not in inside | outside and not prefix.endswith(_BODY) and "model" in wanted_roots:
            body = inside - wanted_roots - {"lm_head"}
            moved = [_BODY + n if _root(n) in body and not is_trainer_state(n) else n for n in stripped]
            yield moved, prefix, _BODY


def _prefixes(names: list[str]) -> list[str]:
    """Every leading run of holders' names, shortest first."""
    runs = {match[0] for match in map(_HOLDER_RUN.match, names) if match}
    found = {run[: end + 1] for run in runs for end, character in enumerate(run) if character == "."}
    return ["", *sorted(found, key=lambda prefix: (len(prefix), prefix))[:32]]


def _renamed(
    checkpoint: Checkpoint, new_names: Mapping[str, str], removed: str, added: str, examples: Collection[str]
) -> Checkpoint:
    old = next((name for name, new in new_names.items() if new != name and new in examples), None)
    if old is None:
        return checkpoint
    ranks = {
        rank: {new_names[name]: msgspec.structs.replace(tensor, name=new_names[name]) for name, tensor in table.items()}
        for rank, table in checkpoint.ranks.items()
    }
    wrappers = sorted({found for name in new_names for found in _WRAPPER.findall(name)})
    changes = [f"stripped the prefix {text!r}" for text in (removed, *wrappers) if text]
    if added:
        changes.append(f"added the prefix {added!r}")
    note = f"Tensor names: {' and '.join(changes)}, so {old} is read as {new_names[old]}."
    return replace(checkpoint, ranks=ranks, renamed=True, nested_under=frozenset(), notes=(*checkpoint.notes, note))


def _root(name: str) -> str:
    return name.partition(".")[0]
