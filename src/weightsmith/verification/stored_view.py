"""A tensor's rows in the order in which they are stored, which is where mistakes are made and values rounded."""

from collections.abc import Mapping

import torch
from torch import Tensor

from weightsmith.reference.reader import Reader, Rows
from weightsmith.reference.stored import Stored
from weightsmith.reference.weight import Weight


class StoredView:
    def __init__(self, reader: Reader, stored: Stored) -> None:
        self.reader, self.stored = reader, stored
        self.rows = self._joined if stored.order is None else gathered(self._joined, stored.order.argsort())

    def _joined(self, expert: int, start: int, stop: int) -> Tensor:
        pieces, first = [], 0
        for part in self.stored.parts:
            low, high = max(start - first, 0), min(stop - first, part.rows)
            if low < high:
                pieces.append(self.reader.rows(part, expert, low, high))
            first += part.rows
        return torch.cat(pieces)

    def as_parts(self, rows: Rows) -> Mapping[Weight, Rows]:
        joined = rows if self.stored.order is None else gathered(rows, self.stored.order)
        parts = self.stored.parts
        return {part: _shifted(joined, sum(p.rows for p in parts[:i])) for i, part in enumerate(parts)}


def _shifted(rows: Rows, first: int) -> Rows:
    return lambda expert, start, stop: rows(expert, first + start, first + stop)


def gathered(rows: Rows, index: Tensor) -> Rows:
    def gather(expert: int, start: int, stop: int) -> Tensor:
        wanted = index[start:stop]
        low = int(wanted.min())
        return rows(expert, low, int(wanted.max()) + 1)[wanted - low]

    return gather
