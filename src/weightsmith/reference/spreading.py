"""A weight whose numbers a layout deals out to one or more tensors, in any order."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import torch
from msgspec import structs
from torch import Tensor

from weightsmith.checkpoint.dtypes import FLOATS, ITEMSIZE
from weightsmith.checkpoint.tensors import Shape, StoredTensor
from weightsmith.reference.assembly import Misfit
from weightsmith.reference.storage import read_tensor, torch_dtype
from weightsmith.reference.weight import Weight

Views = Callable[[Tensor], Sequence[Sequence[Tensor]]]
"""From one expert's weight to views of it: for each tensor, those whose numbers it holds, one after another."""


@dataclass(frozen=True, eq=False)
class Spread:
    """Is an Assembly's `make`. As views can be written to, one description serves both directions."""

    weight: Weight
    shapes: Mapping[str, Shape]
    """By tensor, with any axis of experts."""
    views: Views
    latest: dict[object, Tensor]
    """Shared by all of a folder's, so that one expert of one weight is in memory at a time."""

    def __call__(self, tensors: Mapping[str, StoredTensor]) -> StoredTensor:
        for name, tensor in tensors.items():
            if tensor.shape != self.shapes[name] or tensor.dtype not in FLOATS:
                found = f"is {tensor.dtype} {list(tensor.shape)}, expected floats of shape {list(self.shapes[name])}"
                raise Misfit(found, name)
        dtypes = {tensor.dtype for tensor in tensors.values()}
        dtype, weight = dtypes.pop() if len(dtypes) == 1 else "F32", self.weight
        shape = (weight.experts, *weight.shape) if weight.experts else weight.shape
        return StoredTensor(next(iter(tensors)), dtype, shape, _GatheredStore(self, list(tensors.values()), dtype), 0)

    def pieces(self, values: Tensor) -> dict[str, Tensor]:
        """What each tensor holds of one expert's weight, as rows."""
        found = zip(self.shapes.items(), self.views(values.reshape(self.weight.shape)), strict=True)
        return {name: torch.cat([view.flatten() for view in own]).view(-1, shape[-1]) for (name, shape), own in found}


@dataclass(frozen=True, eq=False)
class _GatheredStore:
    spread: Spread
    tensors: Sequence[StoredTensor]
    dtype: str

    @property
    def path(self) -> str:
        return self.tensors[0].store.path

    def read_into(self, offset: int, buffer: memoryview) -> None:
        size = math.prod(self.spread.weight.shape) * ITEMSIZE[self.dtype]
        while len(buffer):
            expert, within = divmod(offset, size)
            count = min(len(buffer), size - within)
            buffer[:count] = self._expert(expert).view(-1).view(torch.uint8)[within : within + count].numpy().data
            offset, buffer = offset + count, buffer[count:]

    def _expert(self, expert: int) -> Tensor:
        latest, weight = self.spread.latest, self.spread.weight
        if (self, expert) not in latest:
            latest.clear()
            whole = torch.empty(weight.shape, dtype=torch_dtype(self.dtype))
            for tensor, views in zip(self.tensors, self.spread.views(whole), strict=True):
                start = tensor.start + expert * (tensor.nbytes // weight.copies)
                for view in views:
                    piece = structs.replace(tensor, shape=tuple(view.shape), start=start)
                    view.copy_(read_tensor(piece))
                    start += piece.nbytes
            latest[self, expert] = whole
        return latest[self, expert]
