"""Tensors that transformers rearranges as it loads them, shown as stored tensors that it computes on demand."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

import torch
from msgspec import structs
from torch import Tensor

from weightsmith.checkpoint.dtypes import SHORT_NAME
from weightsmith.checkpoint.tensors import StoredTensor, Table
from weightsmith.reference.assembly import Misfit
from weightsmith.reference.storage import read_tensor, torch_dtype
from weightsmith.reference.streaming.internals import Delivery, Skeleton
from weightsmith.reference.transformers_config import Refused


class ConvertedOnLoad:
    def __init__(self, skeleton: Skeleton, delivery: Delivery, headers: Table) -> None:
        """Raises Misfit unless the shapes work out."""
        self.skeleton, self.delivery = skeleton, delivery
        like = {name: _like(headers[name]) for name in delivery.sources}
        first, *others = like.values()
        found = f"has shape {list(first.shape)}" + (f" and {len(others)} more tensors beside it" if others else "")
        try:
            self.results = skeleton.convert(delivery, like.__getitem__)
        except Refused as refusal:
            raise Misfit(f"{found}, which transformers cannot make into {delivery.parameter} ({refusal})") from None
        for name, made in self.results.items():
            if name in skeleton.saved and made.shape != (wanted := skeleton.saved[name].shape):
                raise Misfit(f"{found}, which gives {name} the shape {list(made.shape)}, expected {list(wanted)}")
        self.changes_nothing = [made is first for made in self.results.values()] == [True]
        counts = {tensor.shape[0] if tensor.ndim == 3 else 0 for tensor in (*like.values(), *self.results.values())}
        self.experts = counts.pop() if len(counts) == 1 and delivery.keeps_first_axis else 0
        """How many there are, if they can be converted one at a time."""

    def tensor(self, targets: Sequence[str], tensors: Mapping[str, StoredTensor]) -> StoredTensor:
        """The rows of `targets`, one after another."""
        like = self.joined([self.results[name] for name in targets])
        dtype = SHORT_NAME[str(like.dtype).removeprefix("torch.")]
        store = _ConvertedStore(self, tuple(targets), tensors, like.nbytes // (self.experts or 1))
        return StoredTensor(self.delivery.sources[0], dtype, tuple(like.shape), store, 0)

    def joined(self, tensors: Sequence[Tensor]) -> Tensor:
        return torch.cat(list(tensors), 1 if self.experts else 0) if len(tensors) > 1 else tensors[0]


@dataclass(frozen=True, eq=False)
class _ConvertedStore:
    converted: ConvertedOnLoad
    targets: tuple[str, ...]
    tensors: Mapping[str, StoredTensor]
    unit: int
    """The bytes that are computed at once."""

    @property
    def path(self) -> str:
        return next(iter(self.tensors.values())).store.path

    def read_into(self, offset: int, buffer: memoryview) -> None:
        while len(buffer):
            expert, within = divmod(offset, self.unit)
            count = min(len(buffer), self.unit - within)
            buffer[:count] = _computed(self, expert)[within : within + count]
            offset, buffer = offset + count, buffer[count:]


@lru_cache(maxsize=1)
def _computed(store: _ConvertedStore, expert: int) -> memoryview:
    """Only the latest is kept: a weight's slices are read one after another."""
    converted = store.converted

    def read(name: str) -> Tensor:
        tensor = store.tensors[name]
        if not converted.experts:
            return read_tensor(tensor)
        start = tensor.start + expert * tensor.nbytes // converted.experts
        return read_tensor(structs.replace(tensor, shape=(1, *tensor.shape[1:]), start=start))

    made = converted.skeleton.convert(converted.delivery, read)
    return converted.joined([made[name] for name in store.targets]).contiguous().view(-1).view(torch.uint8).numpy().data


def _like(tensor: StoredTensor) -> Tensor:
    return torch.empty(tensor.shape, dtype=torch_dtype(tensor.dtype), device="meta")
