"""One tensor of a layout, and how its rows relate to the logical weights."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple

from torch import Tensor

from weightsmith.checkpoint.dtypes import FLOATS
from weightsmith.checkpoint.tensors import Shape
from weightsmith.reference.weight import Split, Weight

Float32 = Literal["kept", "required"]
"""Either way a tensor escapes a general cast. If required, another dtype is a fault in itself."""
Slots = tuple[tuple[int, ...], ...]
"""For each tensor-parallel rank, the experts that it holds whole, in its own order."""
_TURNED: dict[Split, Split] = {"rows": "columns", "columns": "rows"}


class Band(NamedTuple):
    """Rows of a tensor that the ranks cut by themselves, and where they lie."""

    weight: Weight
    start: int
    """In the tensor of a single rank."""
    local_start: int
    local_rows: int


@dataclass(frozen=True, eq=False)
class Stored:
    """One tensor of a layout: the rows of its parts, one part after another."""

    name: str
    """With `{e}` in it, there is one tensor for each expert; otherwise experts form a leading axis."""
    parts: tuple[Weight, ...]
    order: Tensor | None = None
    """For each logical row, the stored row that holds it before the ranks cut it."""
    shape: Shape | None = None
    """The stored shape on one rank, where it is not that of the joined parts."""
    arrange: Callable[[Tensor], Tensor] | None = None
    """From the whole stored tensor to the joined parts, where that takes more than a reshape."""
    offset: float = 0.0
    """The weight is the stored value plus this."""
    logarithm: bool = False
    """The weight is -exp(stored value)."""
    rows: int | None = None
    """The stored row count, where the part is followed by padding."""
    zero_padding: bool = True
    float32: Float32 | None = None
    dtypes: tuple[str, ...] = FLOATS
    stages: tuple[int, ...] = (0,)
    """The pipeline stages that hold it."""
    slots: Slots = ()
    exponential: bool = False
    """The stored value is -exp(weight)."""
    transposed: bool = False
    """Its rows are the columns of its one part. It then needs a `cut`."""
    cut: tuple[Weight, ...] = ()
    """Stand-ins for its rows as the ranks cut them, if not as its parts say. One that comes twice is stored twice."""

    @cached_property
    def stand_ins(self) -> tuple[Weight, ...]:
        if self.cut:
            return self.cut
        if self.rows:
            return tuple(replace(part, shape=(self.rows, *part.shape[1:])) for part in self.parts)
        return tuple(run for part in self.parts for run in (part.runs if part.runs and part.groups == 1 else (part,)))

    @property
    def owners(self) -> list[int]:
        """For each stand-in, which of the parts it is, or is a run of."""
        names = [part.name for part in self.parts]
        return [names.index(w.name if w.name in names else w.name.rpartition(".")[0]) for w in self.stand_ins]

    @property
    def arithmetic(self) -> str:
        """What stands between the stored numbers and the weight. Goldens hold these words."""
        if self.logarithm or self.exponential:
            return "-exp" if self.logarithm else "log"
        return f"{self.offset:+g}" if self.offset else ""

    @property
    def per_expert(self) -> bool:
        return "{e}" in self.name

    @property
    def scalars_shape(self) -> Shape:
        """Of a tensor beside this one that holds one number for each part and expert."""
        experts, parts = 0 if self.per_expert else self.parts[0].experts, len(self.parts)
        return (experts, parts) if experts and parts > 1 else (experts or parts,)

    def over(self, ranks: int) -> int:
        """How many of the ranks its rows or columns are cut over."""
        return 1 if self.slots else ranks

    def rank_of(self, expert: int) -> int | None:
        """None unless ranks hold whole experts."""
        return next((rank for rank, own in enumerate(self.slots) if expert in own), None)

    def name_of(self, expert: int) -> str:
        return self.name.replace("{e}", str(expert))

    def names(self) -> list[str]:
        return [self.name_of(e) for e in range(self.parts[0].copies if self.per_expert else 1)]

    def decode(self, values: Tensor) -> Tensor:
        if self.logarithm or self.exponential:
            return _neg_exp(values) if self.logarithm else _log_neg(values)
        return values + self.offset if self.offset else values

    def encode(self, values: Tensor) -> Tensor:
        if self.logarithm or self.exponential:
            return _log_neg(values) if self.logarithm else _neg_exp(values)
        return values - self.offset if self.offset else values

    def first_row(self, part: Weight) -> int:
        return sum(self.rows or earlier.rows for earlier in self.parts[: self.parts.index(part)])

    def bands(self, ranks: int) -> list[Band]:
        if ranks not in self._bands:  # Every slice that is read asks for them.
            self._bands[ranks] = self._cut_into_bands(ranks)
        return self._bands[ranks]

    @cached_property
    def _bands(self) -> dict[int, list[Band]]:
        return {}

    def _cut_into_bands(self, ranks: int) -> list[Band]:
        found, start, local_start = [], 0, 0
        for weight in self.stand_ins:
            height = weight.rows // (1 if weight.split == "columns" else weight.pieces(self.over(ranks)))
            found.append(Band(weight, start, local_start, height))
            start, local_start = start + weight.rows, local_start + height
        return found

    def as_cut(self, part: Weight) -> Weight:
        """The part, with a `split` only if each rank holds one stretch of its rows or columns."""
        if self.transposed:
            return replace(part, split=_TURNED.get(self.cut[0].split) if len(self.cut) == 1 else None)
        own = [band.weight for band in self.bands(1) if band.start == self.first_row(part)]
        whole = own and own[0].rows == (self.rows or part.rows)
        return replace(part, split=own[0].split if whole else None, heads=own[0].heads if whole else part.heads)

    def local_size(self, ranks: int) -> tuple[int, int]:
        """The rows and columns that one rank holds, for one expert."""
        first = self.stand_ins[0]
        columns = first.columns // self.over(ranks) if first.split == "columns" else first.columns
        return sum(band.local_rows for band in self.bands(ranks)), columns

    def local_shape(self, ranks: int) -> Shape:
        first = self.stand_ins[0]
        rows, columns = self.local_size(ranks)
        if self.shape is not None:
            return tuple(n * rows // self.local_size(1)[0] if i == 0 else n for i, n in enumerate(self.shape))
        shape = (rows, columns) if len(first.shape) == 2 else (rows, *first.shape[1:])
        return (first.experts, *shape) if first.experts and not self.per_expert else shape


def _neg_exp(values: Tensor) -> Tensor:
    return -values.double().exp().float()


def _log_neg(values: Tensor) -> Tensor:
    return (-values).double().log().float()


@dataclass(frozen=True)
class Buffer:
    """A tensor that the engine demands and the maths never reads."""

    name: str
    shape: Shape
    value: float | None
    """None if any value will do."""
    dtypes: tuple[str, ...] = FLOATS
    beside: Weight | None = None
    """A weight of the same module, which it follows to a stage or under a new name."""
    stages: tuple[int, ...] = (0,)
    slots: Slots = ()
    counts: bool = False
    """Whether it goes up by one from `value`, element by element."""

    def names(self) -> list[str]:
        return [self.name]
