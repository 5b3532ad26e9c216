"""Each tensor of a file beside the source's numbers, in the arrangement in which the file stores them."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial

import torch
from torch import Tensor

from weightsmith.checkpoint.contents import Checkpoint
from weightsmith.checkpoint.ranks import ONLY_RANK
from weightsmith.checkpoint.tensors import StoredTensor
from weightsmith.reference.codecs.ggml import DecodedStore, stored_type
from weightsmith.reference.computed import computed
from weightsmith.reference.mistakes import Mistake
from weightsmith.reference.reader import Reader, Rows
from weightsmith.reference.spreading import Spread
from weightsmith.reference.storage import torch_dtype
from weightsmith.reference.stored import Stored
from weightsmith.reference.subject import Subject
from weightsmith.verification.stored_view import StoredView

_SLICE = 1 << 19


@dataclass(frozen=True, eq=False)
class Pair:
    tensor: StoredTensor
    stored: Stored
    right: Rows
    """The source's."""
    spread: bool = False
    """Whether the tensor's rows are no rows of its weight."""

    @cached_property
    def type(self) -> str:
        return stored_type(self.tensor)

    @property
    def columns(self) -> int:
        return self.tensor.shape[-1]

    @property
    def copies(self) -> int:
        return self.stored.parts[0].copies

    @property
    def rows(self) -> int:
        """Of one expert."""
        return torch.Size(self.tensor.shape).numel() // self.columns // self.copies

    def found(self, expert: int, start: int, stop: int) -> Tensor:
        values = torch.empty(stop - start, self.columns, dtype=torch_dtype(self.tensor.dtype))
        offset = (expert * self.rows + start) * self.columns * values.itemsize
        self.tensor.read_into(offset, values.view(-1).view(torch.uint8).numpy().data)
        return values.float()

    def unrounded(self) -> StoredTensor:
        return computed(self.tensor.name, self.tensor.shape, self.tensor.store.path, self.right, self.copies)

    def spans(self) -> Iterator[tuple[int, int]]:
        height = max(1, _SLICE // self.columns)
        return ((start, min(start + height, self.rows)) for start in range(0, self.rows, height))


def is_lossy(checkpoint: Checkpoint) -> bool:
    return any(isinstance(tensor.store, DecodedStore) for tensor in checkpoint.tensors.values())


def narrow_pairs(subject: Subject, source: Subject) -> list[Pair]:
    narrow = (pair for pair in pairs_of(subject, source) if pair.type not in ("F32", "F64"))
    return [pair for pair in narrow if pair.stored.float32 != "required"]


def pairs_of(subject: Subject, source: Subject) -> list[Pair]:
    """A tensor with a fault in its structure has no rows to compare."""
    tensors = {**subject.reader.storage.ranks[0], **subject.checkpoint.tensors}  # The first has misnamed ones too.
    latest: dict[object, Tensor] = {}
    pairs: dict[str, Pair] = {}
    broken = {w.name for p in subject.problems if p.unreadable or p.mistake is Mistake.TRANSPOSED for w in p.weights}
    for stored in subject.binding.tensors():
        if stored.arrange or any(w.name in broken or w.name not in source.binding.stored for w in stored.parts):
            continue
        parts = tuple(source.model.weights[part.name] for part in stored.parts)
        if [part.shape for part in parts] != [part.shape for part in stored.parts]:
            continue
        assembly = subject.binding.assemblies.get(stored.name)
        if assembly and isinstance(spread := assembly.make, Spread):
            for name in assembly.sources:
                right: Rows = partial(_piece, source.reader, replace(spread, weight=parts[0], latest=latest), name)
                pairs[name] = Pair(tensors[name], stored, right, spread=True)
        elif stored.name in pairs or stored.name not in tensors or stored.transposed:  # A tied head is second.
            continue
        elif tensors[stored.name].shape == stored.local_shape(1):
            right = _as_stored(source.reader, replace(stored, parts=parts))
            if (width := math.prod(tensors[stored.name].shape[-1:])) != parts[0].columns:
                right = partial(_regrouped, right, parts[0].columns, width)
            pairs[stored.name] = Pair(tensors[stored.name], stored, right)
    return list(pairs.values())


def with_the_sources_values(checkpoint: Checkpoint, pairs: list[Pair]) -> Checkpoint:
    """The file as it would be had nothing been rounded."""
    unrounded = {pair.tensor.name: pair.unrounded() for pair in pairs}
    return replace(checkpoint, ranks={ONLY_RANK: {**checkpoint.tensors, **unrounded}})


def _as_stored(reader: Reader, stored: Stored) -> Rows:
    """An offset that both leave to run time is not added and taken off again, which would change the last bits."""
    theirs = [reader.stored[part.name] for part in stored.parts]
    if stored.offset and all(each.offset == stored.offset for each in theirs) and not reader.rounding:
        bare = {part.name: replace(each, offset=0.0) for part, each in zip(stored.parts, theirs, strict=True)}
        reader, stored = replace(reader, stored={**reader.stored, **bare}), replace(stored, offset=0.0)
    return partial(_encoded, StoredView(reader, stored).rows, stored)


def _encoded(rows: Rows, stored: Stored, expert: int, start: int, stop: int) -> Tensor:
    return stored.encode(rows(expert, start, stop)).cpu().reshape(stop - start, -1)


def _regrouped(rows: Rows, columns: int, width: int, expert: int, start: int, stop: int) -> Tensor:
    """In rows of `width`, as a vector or a convolution is stored."""
    first, skipped = divmod(start * width, columns)
    values = rows(expert, first, math.ceil(stop * width / columns)).flatten()
    return values[skipped:][: (stop - start) * width].view(-1, width)


def _piece(reader: Reader, spread: Spread, name: str, expert: int, start: int, stop: int) -> Tensor:
    weight, latest = spread.weight, spread.latest
    if (name, expert) not in latest:
        latest.clear()
        pieces = spread.pieces(reader.rows(weight, expert, 0, weight.rows).cpu())
        latest.update({(each, expert): values for each, values in pieces.items()})
    return latest[name, expert][start:stop]
