"""Undoes the name prefixes that training wrappers add or remove."""

import re
from collections.abc import Collection
from dataclasses import replace

from weightsmith.checkpoint.contents import Checkpoint
from weightsmith.checkpoint.tensors import StoredTensor

# Compilation, FSDP and activation checkpointing may wrap each block, so these can stand anywhere in a name.
_WRAPPER = re.compile(r"(?<![^.])(?:_orig_mod|_fsdp_wrapped_module|_checkpoint_wrapped_module)\.")
_CONTAINER = re.compile(r"(?:(?:module|model|state_dict|model_state_dict|model_state|_forward_module|app)\.)*")
_BESIDE_THE_MODEL = {"lm_head", "optimizer", "optimizer_states", "lr_scheduler", "dataloader", "train_state"}
_BODY = "model."


def align_names(checkpoint: Checkpoint, expected: Collection[str]) -> Checkpoint:
    """The checkpoint under the uniform change of prefix that best fits `expected`, with a note saying so."""
    best_fit = sum(name in checkpoint.tensors for name in expected)
    if best_fit == len(expected):
        return checkpoint
    wanted = set(expected)
    wanted_roots = {_root(name) for name in wanted}
    names = list(dict.fromkeys(name for rank in checkpoint.ranks for name in rank))
    bare = [_WRAPPER.sub("", name) for name in names]
    best_fit = len(wanted.intersection(names))
    best = None
    for prefix in _prefixes(bare):
        stripped = [name.removeprefix(prefix) for name in bare]
        inside = {_root(name[len(prefix) :]) for name in bare if name.startswith(prefix)}
        outside = {_root(name) for name in bare if not name.startswith(prefix)}
        if inside & outside:
            continue  # only a part of the model has this prefix
        options = [(stripped, "")]
        if "model" not in inside | outside and not prefix.endswith(_BODY) and "model" in wanted_roots:
            beside = _BESIDE_THE_MODEL | wanted_roots
            body = inside - beside
            options.append(([_BODY + name if _root(name) in body else name for name in stripped], _BODY))
        for renamed, added in options:
            fit = len(wanted.intersection(renamed))
            if fit > best_fit and len(set(renamed)) == len(names):
                best_fit, best = fit, (renamed, prefix, added)
    if best is None:
        return checkpoint
    renamed, prefix, added = best
    new_name = dict(zip(names, renamed, strict=True))
    ranks = tuple(
        {new_name[n]: StoredTensor(new_name[n], t.dtype, t.shape, t.store, t.start) for n, t in rank.items()}
        for rank in checkpoint.ranks
    )
    removed = [prefix] * bool(prefix) + sorted({found for name in names for found in _WRAPPER.findall(name)})
    changes = [f"stripped the prefix {text!r}" for text in removed] + [f"added the prefix {added!r}"] * bool(added)
    old = next(name for name in names if new_name[name] != name and new_name[name] in wanted)
    note = f"Tensor names: {' and '.join(changes)}, so {old} is read as {new_name[old]}."
    return replace(checkpoint, ranks=ranks, notes=(*checkpoint.notes, note))


def _prefixes(names: list[str]) -> list[str]:
    """Every leading run of container names, shortest first."""
    runs = {match[0] for match in map(_CONTAINER.match, names) if match}
    found = {run[: end + 1] for run in runs for end, character in enumerate(run) if character == "."}
    return ["", *sorted(found, key=lambda prefix: (len(prefix), prefix))[:32]]


def _root(name: str) -> str:
    return name.partition(".")[0]
