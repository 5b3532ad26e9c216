"""A source's tensors as safetensors and torch read them, so that a fault in our readers cannot cancel itself."""

import threading
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
import torch
from safetensors import safe_open
from torch import Tensor

from weightsmith.checkpoint.contents import Checkpoint
from weightsmith.checkpoint.dtypes import SHORT_NAME
from weightsmith.checkpoint.ranks import ONLY_RANK
from weightsmith.checkpoint.tensors import StoredTensor
from weightsmith.support.errors import InputError

_MAPPED_BYTES = 32 << 20
"""Both libraries map a file, and its pages count as ours until it is closed."""


def reopened(checkpoint: Checkpoint) -> Checkpoint:
    """Tensors that those libraries cannot open under the same names stay as they are."""
    joined = checkpoint.training and not (checkpoint.adapter and checkpoint.adapter.base)
    if checkpoint.rank_files or joined:  # They would give one rank's piece under the whole tensor's name.
        return checkpoint
    files, table = _OpenFile(), dict(checkpoint.tensors)
    for tensor in sorted(table.values(), key=lambda each: each.store.path):
        if (found := files.tensor(tensor.store.path, tensor.name)) is not None:
            dtype = SHORT_NAME.get(str(found.dtype).removeprefix("torch."), tensor.dtype)
            store = _LibraryStore(files, tensor.store.path, tensor.name)
            table[tensor.name] = StoredTensor(tensor.name, dtype, tuple(found.shape), store, 0)
    return replace(checkpoint, ranks={ONLY_RANK: table})


class _OpenFile(threading.local):
    def __init__(self) -> None:
        self._path, self._room = "", 0
        self._get: Callable[[str], object] = _nothing

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return _OpenFile, ()  # For a Ray worker, which opens its own.

    def tensor(self, path: str, name: str, wanted: int = 0) -> Tensor | None:
        try:
            if path != self._path or self._room < 0:
                self._path, self._room, self._get = path, _MAPPED_BYTES, _nothing
                opened = safe_open(path, "pt").get_tensor if path.endswith(".safetensors") else _pickle(path).get
                self._get = lru_cache(maxsize=1)(opened)  # A tensor is read one slice after another.
            self._room -= wanted
            found = self._get(name)
        except Exception:  # Each raises its own kinds, for what it lacks or cannot map.
            return None
        return found.detach() if isinstance(found, Tensor) else None


def _nothing(name: str) -> None:
    return None


def _pickle(path: str) -> Mapping[str, object]:
    with warnings.catch_warnings(action="ignore"):
        return dict(torch.load(path, map_location="cpu", weights_only=True, mmap=True))


@dataclass(frozen=True, eq=False)
class _LibraryStore:
    files: _OpenFile
    path: str
    name: str

    def read_into(self, offset: int, buffer: memoryview) -> None:
        found = self.files.tensor(self.path, self.name, len(buffer))
        if found is None:
            raise InputError(f"{self.path}: changed during the run, and {self.name} can no longer be read.")
        if not found.is_contiguous():  # So that it is not copied whole.
            row = found.nbytes // len(found)
            found, offset = found[offset // row : -((offset + len(buffer)) // -row)], offset % row
        data = found.contiguous().view(-1).view(torch.uint8).numpy()
        np.copyto(np.frombuffer(buffer, np.uint8), data[offset : offset + len(buffer)])  # It lets other threads run.
