"""From stored bytes on one or more ranks to rows of a logical weight."""

from collections.abc import Callable, Mapping, Sequence

import torch
from torch import Tensor

from weightsmith.checkpoint.dtypes import ITEMSIZE, LONG_NAME
from weightsmith.checkpoint.tensors import MemoryStore, StoredTensor
from weightsmith.reference.stored import Stored
from weightsmith.reference.weight import Weight

_NEAR_ROWS = 256
"""Reordered rows that lie no further apart are read in one go."""
_TURNED_ROWS = 512


def torch_dtype(dtype: str) -> torch.dtype:
    found: torch.dtype = getattr(torch, LONG_NAME[dtype])
    return found


def read_tensor(tensor: StoredTensor) -> Tensor:
    """A whole stored tensor, in its own dtype."""
    raw = torch.empty(tensor.nbytes, dtype=torch.uint8)
    tensor.read_into(0, raw.numpy().data)
    return raw.view(torch_dtype(tensor.dtype)).view(tensor.shape)


def in_memory(name: str, dtype: str, values: Tensor) -> StoredTensor:
    data = values.detach().contiguous().view(-1).view(torch.uint8).numpy()
    return StoredTensor(name, dtype, tuple(values.shape), MemoryStore(name, data.data), 0)


class Storage:
    def __init__(self, ranks: Sequence[Mapping[str, StoredTensor]], device: torch.device) -> None:
        self.ranks, self.device = ranks, device
        self.before_read: Callable[[Stored, int], None] | None = None
        """Is told each tensor and expert that is about to be read."""
        self._staging = torch.empty(0, dtype=torch.uint8)
        self._arranged: tuple[StoredTensor, Tensor] | None = None
        self._turned: tuple[tuple[Stored, int], Tensor] | None = None

    def fill(self, out: Tensor, stored: Stored, part: Weight, expert: int, start: int) -> None:
        """Write the part's rows from `start` into `out`, joining the ranks' pieces."""
        if self.before_read:
            self.before_read(stored, expert)
        if stored.transposed:
            out.copy_(self._whole(stored, expert)[:, start : start + len(out)].T)
            return
        first = stored.first_row(part) + start
        if stored.order is None:
            self._join(out, stored, expert, first)
            return
        wanted, places = stored.order[first : first + len(out)].sort()
        ends = ((wanted.diff() > _NEAR_ROWS).nonzero().flatten() + 1).tolist()
        for near, place in zip(wanted.tensor_split(ends), places.tensor_split(ends), strict=True):
            rows = out.new_empty(int(near[-1] - near[0]) + 1, out.shape[1])
            self._join(rows, stored, expert, int(near[0]))
            out[place] = rows[near - near[0]]

    def _join(self, out: Tensor, stored: Stored, expert: int, start: int) -> None:
        """Write the rows from `start` of the tensor as a single rank would hold it."""
        ranks = stored.over(len(self.ranks))
        for weight, first, local_start, height in stored.bands(len(self.ranks)):
            low, high = max(start - first, 0), min(start + len(out) - first, weight.rows)
            for piece in range(low // height, (high - 1) // height + 1) if low < high else ():
                top, bottom = max(low, piece * height), min(high, (piece + 1) * height)
                rows, shift = out[first + top - start : first + bottom - start], local_start - piece * height
                shares = rows.chunk(ranks, 1) if weight.split == "columns" else [rows]
                for rank, share in enumerate(shares, piece * ranks // weight.pieces(ranks)):
                    self._read(share, stored, rank, expert, top + shift)

    def _read(self, out: Tensor, stored: Stored, rank: int, expert: int, start: int) -> None:
        """Rows that need no cast go straight to their place."""
        tensor = self.ranks[rank][stored.name_of(expert)]
        height, width = stored.local_size(len(self.ranks))
        fits = (out.dtype, out.shape[1]) == (torch_dtype(tensor.dtype), width) and out.is_cpu and out.is_contiguous()
        if stored.arrange or not fits:
            out.copy_(self.local(stored, rank, expert, start, start + len(out)))
            return
        first = start if stored.per_expert else expert * height + start
        tensor.read_into(first * width * out.itemsize, out.view(-1).view(torch.uint8).numpy().data)

    def _whole(self, stored: Stored, expert: int) -> Tensor:
        """Only the latest is kept: a weight's slices are read one after another."""
        if self._turned is None or self._turned[0] != (stored, expert):
            self._turned, dtypes = None, {rank[stored.name_of(expert)].dtype for rank in self.ranks}
            dtype = torch_dtype(dtypes.pop()) if len(dtypes) == 1 else torch.float32
            whole = torch.empty(stored.local_size(1), dtype=dtype, device=self.device)
            for start in range(0, len(whole), _TURNED_ROWS):
                self._join(whole[start : start + _TURNED_ROWS], stored, expert, start)
            self._turned = (stored, expert), whole
        return self._turned[1]

    def local(self, stored: Stored, rank: int, expert: int, start: int, stop: int) -> Tensor:
        """Rows of one rank's tensor, in the stored dtype. Valid until the next call."""
        tensor = self.ranks[rank][stored.name_of(expert)]
        height, width = stored.local_size(len(self.ranks))
        skipped = 0 if stored.per_expert else expert * height
        if stored.arrange is not None:
            if self._arranged is None or self._arranged[0] is not tensor:
                self._arranged = tensor, stored.arrange(read_tensor(tensor).float()).reshape(-1, width)
            return self._arranged[1][skipped + start : skipped + stop].to(self.device)
        row_bytes = width * ITEMSIZE[tensor.dtype]
        raw = self._stage((stop - start) * row_bytes)
        tensor.read_into((skipped + start) * row_bytes, raw.numpy().data)
        return raw.to(self.device, non_blocking=True).view(torch_dtype(tensor.dtype)).view(-1, width)

    def _stage(self, size: int) -> Tensor:
        if self.device.type == "cuda":
            # torch recycles a pinned block once its copy is done, so reading overlaps the GPU's work.
            return torch.empty(size, dtype=torch.uint8, pin_memory=True)
        if len(self._staging) < size:
            self._staging = torch.empty(size, dtype=torch.uint8)
        return self._staging[:size]
