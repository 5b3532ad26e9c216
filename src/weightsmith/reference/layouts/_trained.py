"""What the trainers' layouts share. A binding places what is fused or reordered, and renames the rest at the end."""

import re
from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor

from weightsmith.reference.assembly import Assembly, constant
from weightsmith.reference.binding import Binding
from weightsmith.reference.by_role import Members
from weightsmith.reference.layouts.hf import hf
from weightsmith.reference.stored import Buffer
from weightsmith.reference.weight import Weight
from weightsmith.support.errors import InputError


def begin(binding: Binding) -> None:
    if binding.refusal:
        raise InputError(binding.refusal)
    if binding.config.config.values.get("rope_interleave") is False:
        raise InputError(
            f"{binding.config.config.path}: rope_interleave is false, but this trainer turns adjacent rows together."
        )
    binding.leave_out(weight.name for block in binding.model.blocks if block.draft for weight in block.own)


def finish(binding: Binding, names: dict[str, str]) -> None:
    binding.rename(names)
    hf(binding)


def layer_of(members: Members) -> int:
    return int(re.findall(r"\.layers\.(\d+)\.", next(iter(members.values())).name)[0])


def halves_first(rows: Tensor) -> Tensor:
    """The last axis is a head. The trainer turns rows (2j, 2j + 1) together, and the equations (j, j + size/2)."""
    return torch.cat([rows[..., 0::2], rows[..., 1::2]], -1)


def grouped_order(parts: Sequence[Weight], key_heads: int, size: int, adjacent: bool) -> Tensor:
    """For q, k and v in one projection, whose output is viewed as [key heads, queries + 2, size]."""
    rows = torch.arange(sum(part.rows for part in parts)).view(key_heads, -1, size)
    queries, keys, values = rows[:, :-2], rows[:, -2], rows[:, -1]
    if adjacent:
        queries, keys = halves_first(queries), halves_first(keys)
    return torch.cat([queries.flatten(), keys.flatten(), values.flatten()])


def routing_bias(binding: Binding, members: Members, name: str) -> None:
    """A trainer may add one to the scores whatever the model, so it and the equations must agree where one has none."""
    experts, is_stored = members["weight"].rows, name in binding.headers
    if "bias" in members:
        binding.hold(name, members["bias"], float32="kept")
        if not is_stored:
            binding.assemblies[name] = Assembly((), partial(constant, name, torch.zeros(experts)))
    elif is_stored:
        binding.buffers.append(Buffer(name, (experts,), 0.0))
