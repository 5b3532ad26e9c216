"""A binding says which stored tensor, and which of its rows, holds each logical weight in one layout."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

from torch import Tensor

from weightsmith.checkpoint.dtypes import FLOATS
from weightsmith.checkpoint.tensors import Shape, StoredTensor
from weightsmith.reference.model import Model, Weight
from weightsmith.reference.settings import Settings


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
    float32: Literal["kept", "required"] | None = None
    """Either way it escapes a general cast. If required, another dtype is a fault in itself."""
    dtypes: tuple[str, ...] = FLOATS

    @property
    def per_expert(self) -> bool:
        return "{e}" in self.name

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
        return (self.rows or part.rows) // (1 if part.split == "columns" else part.pieces(ranks))

    def first_row(self, part: Weight, ranks: int) -> int:
        return sum(self.local_rows(earlier, ranks) for earlier in self.parts[: self.parts.index(part)])

    def local_size(self, ranks: int) -> tuple[int, int]:
        """The rows and columns that one rank holds, for one expert."""
        first = self.parts[0]
        columns = first.columns // ranks if first.split == "columns" else first.columns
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


class Binding:
    """Starts with each weight stored under its own name; a layout function states what differs.

    Names given to its methods match the end of a weight's name, by whole dotted segments, in every layer.
    """

    def __init__(self, model: Model, config: Settings, headers: Mapping[str, StoredTensor], ranks: int) -> None:
        self.model, self.config, self.headers, self.ranks = model, config, headers, ranks
        self.stored = {name: Stored(name, (weight,)) for name, weight in model.weights.items()}
        """By the name of the logical weight."""
        self.buffers: list[Buffer] = []
        self.copies: dict[str, str] = {}
        """Stored tensors that must equal another one."""
        self.ignored: list[re.Pattern[str]] = []
        self.warnings: list[str] = []
        """Where the engine that loads this layout departs from the model's equations."""
        self.engine = False
        """Whether an engine loads these tensors as they are, from the files of one or more ranks."""

    def prefixes(self, ending: str) -> list[str]:
        """What precedes `ending` in the names of the weights that end with it."""
        return [name.removesuffix(ending) for name in self.stored if f".{name}".endswith(f".{ending}")]

    def put(self, stored: Stored) -> None:
        self.stored.update({part.name: stored for part in stored.parts})

    def store(self, name: str, *parts: str, **options: Any) -> None:
        """Wherever all `parts` share a prefix, they are stored as prefix + `name`. Options are Stored's."""
        for prefix in self.prefixes(parts[0]):
            if all(prefix + part in self.stored for part in parts):
                weights = tuple(self.model.weights[prefix + part] for part in parts)
                self.put(Stored(prefix + name, weights, **options))

    def adjust(self, ending: str, **options: Any) -> None:
        """Change options of whichever tensors hold these weights."""
        for prefix in self.prefixes(ending):
            self.put(replace(self.stored[prefix + ending], **options))

    def move(self, old: str, new: str) -> None:
        """Replace the prefix `old` of stored names."""
        for stored in list(self.tensors()):
            if stored.name.startswith(old):
                self.put(replace(stored, name=new + stored.name.removeprefix(old)))

    def leave_out(self, names: Iterable[str]) -> None:
        """These weights are not in this layout; steps that need them are not run."""
        for name in list(names):
            del self.stored[name]

    def ignore(self, pattern: str) -> None:
        """Tolerate stored tensors whose whole name matches this regular expression."""
        self.ignored.append(re.compile(pattern))

    def tie(self, weight: str, twin: str) -> None:
        """Two weights that are one tensor, which may be stored under either name, or equal under both."""
        kept, other = self.stored[weight], self.stored[twin]
        if other.name in self.headers and kept.name in self.headers:
            self.copies[other.name] = kept.name
        elif other.name in self.headers:
            kept = other
        for name in (weight, twin):
            self.put(replace(kept, parts=(self.model.weights[name],)))

    def tensors(self) -> Iterator[Stored]:
        return iter(dict.fromkeys(self.stored.values()))


Layout = Callable[[Binding], None]
