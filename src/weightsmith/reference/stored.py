"""One tensor of a layout, and how its rows relate to the logical weights."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from torch import Tensor

from weightsmith.checkpoint.dtypes import FLOATS
from weightsmith.checkpoint.tensors import Shape
from weightsmith.reference.weight import Weight

Float32 = Literal["kept", "required"]
"""Either way a tensor escapes a general cast. If required, another dtype is a fault in itself."""
Slots = tuple[tuple[int, ...], ...]
"""For each tensor-parallel rank, the experts that it holds whole, in its own order."""


@dataclass(frozen=True, eq=False)
class Stored:
    """One tensor of a layout: the rows of its parts, one part after another."""

    name: str
    """With `{e}` in it, there is one tensor for each expert; otherwise experts form a leading axis."""
    parts: tuple[Weight, ...]
    order: Tensor | None = None
    """For each logical row, the stored row that holds it. One rank only."""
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
        if self.logarithm:
            return -values.double().exp().float()
        return values + self.offset if self.offset else values

    def encode(self, values: Tensor) -> Tensor:
        if self.logarithm:
            return (-values).double().log().float()
        return values - self.offset if self.offset else values

    def local_rows(self, part: Weight, ranks: int) -> int:
        return (self.rows or part.rows) // (1 if part.split == "columns" else part.pieces(self.over(ranks)))

    def first_row(self, part: Weight, ranks: int) -> int:
        return sum(self.local_rows(earlier, ranks) for earlier in self.parts[: self.parts.index(part)])

    def local_size(self, ranks: int) -> tuple[int, int]:
        """The rows and columns that one rank holds, for one expert."""
        first = self.parts[0]
        columns = first.columns // self.over(ranks) if first.split == "columns" else first.columns
        return sum(self.local_rows(part, ranks) for part in self.parts), columns

    def local_shape(self, ranks: int) -> Shape:
        first = self.parts[0]
        rows, columns = self.local_size(ranks)
        if self.shape is not None:
            return tuple(n * rows // self.local_size(1)[0] if i == 0 else n for i, n in enumerate(self.shape))
        shape = (rows, columns) if len(first.shape) == 2 else (rows, *first.shape[1:])
        return (first.experts, *shape) if first.experts and not self.per_expert else shape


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

    def names(self) -> list[str]:
        return [self.name]
