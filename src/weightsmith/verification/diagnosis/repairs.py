"""The catalogue of repairs. A repair overrides rows as they are read, so trying one copies nothing."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache, partial

import torch
from torch import Tensor

from weightsmith.reference.binding import Stored
from weightsmith.reference.loading import Loaded
from weightsmith.reference.model import Weight
from weightsmith.reference.reader import Reader, Rows
from weightsmith.verification.diagnosis.permutations import between_parts, within_part

_LARGEST_TRANSPOSED = 1 << 28


@dataclass(frozen=True)
class Repair:
    fault: str
    explanation: str
    undo: str
    rows: Mapping[str, Rows]
    """The repaired rows, by logical weight."""
    likely: bool = True


def catalogue(loaded: Loaded, reader: Reader, stored: Stored) -> Iterator[Repair]:
    """Every repair that has nothing to fit and involves one tensor only."""
    ranks, parts = len(loaded.checkpoint.ranks), stored.parts
    view = _StoredView(reader, stored)
    for shuffle in between_parts(parts, ranks):
        rows = view.as_parts(_gathered(view.rows, shuffle.index))
        yield Repair(shuffle.fault, shuffle.explanation, shuffle.undo, rows, shuffle.likely)
    head_counts = {weight.heads for weight in loaded.model.weights.values() if weight.rotary}
    first = 0
    for part in parts:
        own = _shifted(view.rows, first) if len(parts) == 1 else partial(reader.rows, part)
        for shuffle in within_part(part, head_counts, ranks):
            moved = _gathered(own, shuffle.index)
            rows = view.as_parts(moved) if len(parts) == 1 else {part.name: moved}
            yield Repair(shuffle.fault, shuffle.explanation, shuffle.undo, rows, shuffle.likely)
        if len(parts) > 1:
            for explanation, turned, likely in _transposes(own, part.rows, part.columns):
                yield Repair(
                    "transposed",
                    f"one part {explanation}",
                    "with it turned back",
                    {part.name: turned},
                    likely,
                )
        first += part.rows
    for explanation, turned, likely in _transposes(view.rows, first, parts[0].columns):
        yield Repair("transposed", explanation, "with it turned back", view.as_parts(turned), likely)
    if len(parts[0].shape) > 1:
        yield from _column_repairs(reader, stored, ranks)
    yield from _function_repairs(reader, stored)


def mapped(reader: Reader, stored: Stored, part: Weight, function: Callable[[Tensor], Tensor]) -> Rows:
    """The part's rows with `function` applied to the values as they are stored."""
    return lambda *span: stored.decode(function(stored.encode(reader.rows(part, *span))))


def offset(reader: Reader, stored: Stored, parts: tuple[Weight, ...], excess: float) -> Repair:
    rows = {part.name: mapped(reader, stored, part, lambda x: x - excess) for part in parts}
    explanation = f"its values are too {'high' if excess > 0 else 'low'} by {abs(excess):.3g}"
    return Repair("offset", explanation, "with the offset undone", rows)


def scale(reader: Reader, stored: Stored, parts: tuple[Weight, ...], factor: float) -> Repair:
    rows = {part.name: mapped(reader, stored, part, lambda x: x / factor) for part in parts}
    return Repair("scale", f"its values are {factor:.4g} times what they should be", "with the factor undone", rows)


def taken_from(reader: Reader, other: Weight, experts: Mapping[int, int]) -> Rows:
    """Another weight's rows, with experts renumbered."""
    return lambda expert, start, stop: reader.rows(other, experts.get(expert, expert), start, stop)


def _column_repairs(reader: Reader, stored: Stored, ranks: int) -> Iterator[Repair]:
    first = stored.parts[0]

    def repair(fault: str, explanation: str, function: Callable[[Tensor], Tensor], likely: bool) -> Repair:
        rows = {part.name: mapped(reader, stored, part, function) for part in stored.parts}
        return Repair(fault, explanation, "with the columns put back", rows, likely)

    if first.columns % 2 == 0:
        by_rank = ranks == 2 and first.split == "columns"
        fault = "tp_split" if by_rank else "parts_swapped"
        explanation = "the two ranks hold each other's columns" if by_rank else "its left and right halves are swapped"
        likely = by_rank or first.columns == 2 * first.rows
        yield repair(fault, explanation, lambda x: x.roll(x.shape[1] // 2, 1), likely)
    yield repair("reversed", "its columns are in reverse order", lambda x: x.flip(1), len(first.shape) == 3)


def _function_repairs(reader: Reader, stored: Stored) -> Iterator[Repair]:
    first = stored.parts[0]
    per_head = len(first.shape) == 1 or (first.heads > 0 and first.columns <= 256 and not first.rotary)
    functions: list[tuple[str, str, str, Callable[[Tensor], Tensor], bool]] = [
        (
            "exp_missing",
            "holds a logarithm, where -exp of it belongs",
            "with -exp applied",
            lambda x: -x.exp(),
            per_head,
        ),
        (
            "exp_doubled",
            "has had -exp applied once too often",
            "with that undone",
            lambda x: (-x).log(),
            per_head,
        ),
        ("exp_doubled", "has had exp applied once too often", "with that undone", torch.log, False),
        ("sign", "has the wrong sign", "with it negated", torch.neg, True),
        (
            "inverted",
            "holds the reciprocals of its values",
            "with them inverted",
            torch.reciprocal,
            ":" in first.name,
        ),
    ]
    for fault, explanation, undo, function, likely in functions:
        rows = {part.name: mapped(reader, stored, part, function) for part in stored.parts}
        yield Repair(fault, explanation, undo, rows, likely)


def _transposes(rows: Rows, height: int, width: int) -> Iterator[tuple[str, Rows, bool]]:
    if min(height, width) == 1 or height * width > _LARGEST_TRANSPOSED:
        return

    def turned(function: Callable[[Tensor], Tensor]) -> Rows:
        return lambda expert, start, stop: _whole(rows, function, expert, height)[start:stop]

    if height == width:
        yield "is transposed", turned(torch.t), True
    else:
        yield "was transposed and given its old shape", turned(lambda x: x.reshape(width, height).T), True
        yield (
            "was reshaped where it had to be transposed",
            turned(lambda x: x.T.reshape(height, width)),
            False,
        )


@lru_cache(maxsize=1)
def _whole(rows: Rows, function: Callable[[Tensor], Tensor], expert: int, height: int) -> Tensor:
    """Only the latest is kept: a weight's slices are read one after another."""
    return function(rows(expert, 0, height)).contiguous()


def forget_transposed() -> None:
    _whole.cache_clear()


class _StoredView:
    """A tensor's rows in the order in which they are stored, since that is where mistakes are made."""

    def __init__(self, reader: Reader, stored: Stored) -> None:
        self.reader, self.stored = reader, stored
        self.rows = self._joined if stored.order is None else _gathered(self._joined, stored.order.argsort())

    def _joined(self, expert: int, start: int, stop: int) -> Tensor:
        pieces, first = [], 0
        for part in self.stored.parts:
            low, high = max(start - first, 0), min(stop - first, part.rows)
            if low < high:
                pieces.append(self.reader.rows(part, expert, low, high))
            first += part.rows
        return torch.cat(pieces)

    def as_parts(self, rows: Rows) -> dict[str, Rows]:
        joined = rows if self.stored.order is None else _gathered(rows, self.stored.order)
        parts = self.stored.parts
        return {part.name: _shifted(joined, sum(p.rows for p in parts[:i])) for i, part in enumerate(parts)}


def _shifted(rows: Rows, first: int) -> Rows:
    return lambda expert, start, stop: rows(expert, first + start, first + stop)


def _gathered(rows: Rows, index: Tensor) -> Rows:
    def gather(expert: int, start: int, stop: int) -> Tensor:
        wanted = index[start:stop]
        low = int(wanted.min())
        return rows(expert, low, int(wanted.max()) + 1)[wanted - low]

    return gather
