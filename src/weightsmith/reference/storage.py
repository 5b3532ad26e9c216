"""From stored bytes on one or more ranks to rows of a logical weight."""

from collections.abc import Callable, Mapping, Sequence

import torch
from torch import Tensor

from weightsmith.checkpoint.dtypes import ITEMSIZE, LONG_NAME
from weightsmith.checkpoint.tensors import MemoryStore, StoredTensor
from weightsmith.reference.stored import Stored
from weightsmith.reference.weight import Weight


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

    def fill(self, out: Tensor, stored: Stored, part: Weight, expert: int, start: int) -> None:
        """Write the part's rows from `start` into `out`, joining the ranks' pieces."""
        if self.before_read:
            self.before_read(stored, expert)
        ranks, stop = stored.over(len(self.ranks)), start + len(out)
        first, height = stored.first_row(part, ranks), stored.local_rows(part, ranks)
        if stored.order is not None:
            wanted = stored.order[first + start : first + stop]
            low, high = int(wanted.min()), int(wanted.max()) + 1
            out.copy_(self.local(stored, 0, expert, low, high).float()[wanted - low])
        elif part.split == "columns":
            for rank, columns in enumerate(out.chunk(ranks, 1)):
                columns.copy_(self.local(stored, rank, expert, first + start, first + stop))
        else:
            for piece in range(start // height, (stop - 1) // height + 1):
                low, high = max(start, piece * height), min(stop, (piece + 1) * height)
                rank, shift = piece * ranks // part.pieces(ranks), first - piece * height
                out[low - start : high - start] = self.local(stored, rank, expert, low + shift, high + shift)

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
