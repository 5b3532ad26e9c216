"""Stored tensors that no file holds as such: each is put together from others, or from nothing."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from torch import Tensor

from weightsmith.checkpoint.dtypes import LONG_NAME
from weightsmith.checkpoint.tensors import StoredTensor
from weightsmith.reference.storage import in_memory


class Misfit(Exception):
    """Says of a tensor why it does not go with the others."""

    def __init__(self, explanation: str, tensor: str | None = None) -> None:
        super().__init__(explanation)
        self.tensor = tensor


@dataclass(frozen=True)
class Assembly:
    sources: Sequence[str]
    make: Callable[[Mapping[str, StoredTensor]], StoredTensor]
    """From the sources, by name."""


@dataclass(frozen=True, eq=False)
class JoinedStore:
    """The bytes of several tensors, one after another."""

    tensors: Sequence[StoredTensor]

    @property
    def path(self) -> str:
        return self.tensors[0].store.path

    def read_into(self, offset: int, buffer: memoryview) -> None:
        for tensor in self.tensors:
            count = min(len(buffer), tensor.nbytes - offset)
            if count > 0:
                tensor.read_into(offset, buffer[:count])
                buffer = buffer[count:]
            offset = max(offset - tensor.nbytes, 0)

    def holding(self, first: int, stop: int) -> list[str]:
        """The names of those that hold any of these rows."""
        names, done = [], 0
        for tensor in self.tensors:
            names += [tensor.name] if done < stop and first < done + tensor.shape[0] else []
            done += tensor.shape[0]
        return names


def join_rows(tensors: Mapping[str, StoredTensor]) -> StoredTensor:
    first = next(iter(tensors.values()))
    for tensor in tensors.values():
        if not tensor.shape or (tensor.dtype, tensor.shape[1:]) != (first.dtype, first.shape[1:]):
            found, other = (f"{LONG_NAME[each.dtype]} {list(each.shape)}" for each in (tensor, first))
            raise Misfit(f"is {found}, so its rows cannot follow those of {first.name}, which is {other}", tensor.name)
    shape = (sum(tensor.shape[0] for tensor in tensors.values()), *first.shape[1:])
    return StoredTensor(first.name, first.dtype, shape, JoinedStore(list(tensors.values())), 0)


def constant(name: str, values: Tensor, tensors: Mapping[str, StoredTensor]) -> StoredTensor:
    return in_memory(name, "F32", values)
