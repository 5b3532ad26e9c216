"""A tensor that no file holds, whose rows are computed as they are read."""

from dataclasses import dataclass
from functools import lru_cache, partial

import torch
from torch import Tensor

from weightsmith.checkpoint.tensors import Shape, StoredTensor
from weightsmith.reference.reader import Rows
from weightsmith.reference.storage import torch_dtype

SLICE = 1 << 19
"""In values: enough for each operation to be worth sharing among threads."""


def computed(
    name: str, shape: Shape, path: str, rows: Rows, experts: int | None = None, dtype: str = "F32"
) -> StoredTensor:
    """All axes before the last two count experts, unless their number is given."""
    size = torch.Size(shape)
    height = size[:-1].numel() // (experts or size[:-2].numel())
    return StoredTensor(name, dtype, shape, _ComputedStore(path, rows, height, shape[-1], torch_dtype(dtype)), 0)


def is_computed(tensor: StoredTensor) -> bool:
    return isinstance(tensor.store, _ComputedStore)


def turned_rows(rows: Rows, height: int) -> Rows:
    """Of the transposes of matrices with `height` rows."""
    return partial(_turned_rows, rows, height)


def _turned_rows(rows: Rows, height: int, expert: int, start: int, stop: int) -> Tensor:
    return _turned(rows, height, expert)[start:stop]


@lru_cache(maxsize=2)
def _turned(rows: Rows, height: int, expert: int) -> Tensor:
    """Only the latest are kept: a matrix is read one slice after another."""
    first = rows(expert, 0, 1)
    whole, step = torch.empty(first.shape[1], height), max(1, SLICE // first.shape[1])
    for start in range(0, height, step):
        whole[:, start : start + step] = rows(expert, start, min(start + step, height)).T
    return whole


@dataclass(frozen=True, eq=False)
class _ComputedStore:
    path: str
    rows: Rows
    height: int
    columns: int
    dtype: torch.dtype

    def read_into(self, offset: int, buffer: memoryview) -> None:
        out = torch.frombuffer(buffer, dtype=self.dtype) if len(buffer) else torch.empty(0)
        first, most = offset // self.dtype.itemsize, max(1, SLICE // self.columns)
        while len(out):
            expert, within = divmod(first, self.height * self.columns)
            start, skipped = divmod(within, self.columns)
            stop = min(start + most, self.height, -((within + len(out)) // -self.columns))
            values = self.rows(expert, start, stop).reshape((stop - start) * self.columns)[skipped:][: len(out)]
            out[: len(values)] = values
            first, out = first + len(values), out[len(values) :]
