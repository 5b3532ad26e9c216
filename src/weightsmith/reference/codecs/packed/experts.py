"""Quantisers take linear layers only, so they split a stack of experts into one module for each expert and matrix."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache, partial

import torch
from torch import Tensor

from weightsmith.checkpoint.dtypes import FLOATS
from weightsmith.checkpoint.tensors import StoredTensor
from weightsmith.reference.assembly import Assembly, Misfit
from weightsmith.reference.binding import Binding
from weightsmith.reference.computed import computed
from weightsmith.reference.storage import read_tensor
from weightsmith.reference.stored import Stored


@dataclass(frozen=True)
class SplitStack:
    stored: Stored
    names: tuple[tuple[str, ...], ...]
    """For each expert, the tensors that hold its outputs, one after another."""
    turned: bool
    """Whether the stack's matrices are [inputs, outputs]."""

    @property
    def shape(self) -> tuple[int, int]:
        """Of each of those tensors."""
        _, rows, columns = self.stored.local_shape(1)
        outputs, inputs = (columns, rows) if self.turned else (rows, columns)
        return outputs // len(self.names[0]), inputs


def split_stacks(binding: Binding) -> Iterator[SplitStack]:
    """Not those with biases, whose outputs may alternate."""
    split = {found[1] for name in binding.headers if (found := re.match(r"(.*\.experts)\.\d+\.", name))}
    absent = {stored.name: stored for stored in binding.tensors() if stored.name not in binding.headers}
    for at in sorted(split):
        fused, down = absent.get(f"{at}.gate_up_proj"), absent.get(f"{at}.down_proj")
        if not (fused and down) or f"{down.parts[0].name}_bias" in binding.stored or len(down.local_shape(1)) != 3:
            continue
        experts, _, columns = down.local_shape(1)
        turned = fused.local_shape(1)[1] != 2 * columns
        for stored, members in ((fused, ("gate", "up")), (down, ("down",))):
            names = (tuple(f"{at}.{expert}.{each}_proj.weight" for each in members) for expert in range(experts))
            yield SplitStack(stored, tuple(names), turned)


def bind_split_stacks(binding: Binding) -> None:
    for stack in split_stacks(binding):
        sources = [name for own in stack.names for name in own]
        binding.assemblies[stack.stored.name] = Assembly(sources, partial(_stacked, stack))


def _stacked(stack: SplitStack, tensors: Mapping[str, StoredTensor]) -> StoredTensor:
    for name, tensor in tensors.items():
        if tensor.dtype not in FLOATS or tensor.shape != stack.shape:
            raise Misfit(f"is {tensor.dtype} {list(tensor.shape)}, expected floats of {list(stack.shape)}", name)
    matrices = [_Expert([tensors[name] for name in own]) for own in stack.names]

    def rows(expert: int, start: int, stop: int) -> Tensor:
        return _joined(matrices[expert], stack.turned)[start:stop]

    return computed(stack.stored.name, stack.stored.local_shape(1), matrices[0].tensors[0].store.path, rows)


@dataclass(frozen=True, eq=False)
class _Expert:
    tensors: list[StoredTensor]


@lru_cache(maxsize=1)
def _joined(expert: _Expert, turned: bool) -> Tensor:
    """Only the latest is kept: a matrix is read one slice after another."""
    whole = torch.cat([read_tensor(tensor).float() for tensor in expert.tensors])
    return whole.T if turned else whole
