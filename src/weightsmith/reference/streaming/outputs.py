"""Brings whatever a module returns to one form: [batch, positions, width]."""

from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor

from weightsmith.reference.programs.program import LOGITS, MASKED
from weightsmith.reference.streaming.lazy import plain
from weightsmith.reference.streaming.wide import Wide
from weightsmith.reference.transformers_config import Refused

_MOST_POSITIONS = 512
"""Where they are not the tokens. A golden holds a few numbers for each."""


def by_position(values: Tensor) -> Tensor:
    """A view, wherever the strides allow one."""
    if isinstance(values, Wide) and values.ndim == 3:
        return values
    found: Tensor = plain(values).float()
    return found.reshape(len(found) if found.ndim > 1 else 1, -1, found.shape[-1] if found.ndim else 1)


def pieces_of(values: Tensor, tokens: int) -> Iterator[tuple[int, Tensor]]:
    """For a sketch: masked entries are zero, and many positions are taken a few together."""
    if isinstance(values, Wide) and values.kept is None:
        yield from values.make()
        return
    values = plain(values)
    batch, positions, width = values.shape
    values = values.masked_fill(values < MASKED, 0) if float(values.min()) < MASKED else values
    if batch * positions > _MOST_POSITIONS and positions != tokens:
        together = -(batch * positions // -_MOST_POSITIONS)
        rows = torch.nn.functional.pad(values.reshape(-1, width), (0, 0, 0, -(batch * positions) % together))
        values = rows.reshape(1, -1, together * width)
    yield 0, values


def first_tensor(tree: Any) -> Tensor | None:
    if isinstance(tree, Tensor):
        return tree if tree.is_floating_point() and tree.numel() else None
    members = tree.values() if isinstance(tree, Mapping) else tree if isinstance(tree, tuple | list) else ()
    return next((found for member in members if (found := first_tensor(member)) is not None), None)


def _is_trace(name: str, field: Any) -> bool:
    """Whether it only lists what the layers gave along the way."""
    return not isinstance(field, Tensor) and name.endswith(("states", "attentions", "router_logits", "cache", "values"))


def named_outputs(output: Any) -> dict[str, Tensor]:
    """The main one first: the logits, if there are any."""
    fields = dict(output) if isinstance(output, Mapping) else {LOGITS: first_tensor(output)}
    firsts = {name: found for name, each in fields.items() if (found := first_tensor(each)) is not None}
    named = {name: each for name, each in firsts.items() if "loss" not in name and not _is_trace(name, fields[name])}
    named = named or firsts
    if not named:
        raise Refused("it returns no numbers to compare")
    return {name: by_position(named[name]) for name in sorted(named, key=lambda name: name != LOGITS)}
