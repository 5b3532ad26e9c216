"""A correct converted folder, and the means to describe a damaged copy of it."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from random import Random
from typing import Any, TypeVar

import numpy as np

from weightsmith.checkpoint.contents import Checkpoint
from weightsmith.checkpoint.dtypes import FLOATS
from weightsmith.checkpoint.ranks import Rank
from weightsmith.checkpoint.tensors import Array, Shape

T = TypeVar("T")

_BOOKKEEPING = re.compile(r"scale|zero_point")


class NotApplicable(Exception):
    """The folder has nothing that this fault could be planted in."""


@dataclass(frozen=True)
class Patch:
    name: str
    """The tensor or key that it changes."""
    path: str
    offset: int
    data: bytes


@dataclass(frozen=True)
class Damage:
    tensors: Mapping[str, Callable[[int], Array] | None] = field(default_factory=dict)
    """For each name, its new value on a given rank; None removes it."""
    files: Mapping[str, bytes | None] = field(default_factory=dict)
    stages: Mapping[str, int] = field(default_factory=dict)
    """For those of `tensors` that move to another pipeline stage."""
    patches: tuple[Patch, ...] = ()
    akin: tuple[str, ...] = ()
    """Other names under which a finding may rightly report it, such as the codes beside damaged scales."""

    def holds(self, name: str, rank: Rank) -> bool:
        """Whether a tensor that would be on this rank is left there."""
        return self.tensors.get(name, True) is not None and self.stages.get(name, rank.stage) == rank.stage

    def __or__(self, other: "Damage") -> "Damage":
        tensors, files = {**self.tensors, **other.tensors}, {**self.files, **other.files}
        stages = {**self.stages, **other.stages}
        return Damage(tensors, files, stages, self.patches + other.patches, self.akin + other.akin)


@dataclass(frozen=True)
class Specimen:
    checkpoint: Checkpoint
    random: Random
    prompt_ids: frozenset[int] = frozenset()
    layout: str | None = None

    @property
    def ranks(self) -> int:
        """In each stage."""
        return self.checkpoint.parallelism.tp

    def stage_of(self, name: str) -> int:
        return next(rank.stage for rank, table in self.checkpoint.ranks.items() if name in table)

    def shape(self, name: str) -> Shape:
        return self.checkpoint.tensors[name].shape

    def read(self, name: str, rank: int = 0) -> Array:
        return self.checkpoint.ranks[Rank(rank, self.stage_of(name))][name].read()

    def setting(self, *keys: str) -> Any:
        """The first of these config values that is set."""
        values = self.checkpoint.config.values.readable()
        return next((values[key] for key in keys if values.get(key) is not None), None)

    def names(self, pattern: str) -> list[str]:
        """Those that have one shape on every rank, which experts that do not divide evenly have not."""
        tables = self.checkpoint.ranks.values()
        found = filter(re.compile(pattern).search, self.checkpoint.tensors)
        return sorted(name for name in found if len({table[name].shape for table in tables if name in table}) == 1)

    def weights(self, pattern: str = "") -> list[str]:
        """Plain floating-point weights: no quantisation codes, scales or engine buffers."""
        plain = (name for name in self.names(pattern) if self.checkpoint.tensors[name].dtype in FLOATS)
        return [name for name in plain if not _BOOKKEEPING.search(name)]

    def matrices(self) -> list[str]:
        return [name for name in self.weights(r"\.\d+\.") if min(self.shape(name)[-2:]) > 1 < len(self.shape(name))]

    def choose(self, options: Sequence[T]) -> T:
        require(options)
        return self.random.choice(options)

    def edit(self, names: Iterable[str] | str, change: Callable[[Array], Array]) -> Damage:
        """The same change to each named tensor, on every rank."""

        def edited(name: str) -> Callable[[int], Array]:
            return lambda rank: change(self.read(name, rank))

        edits = {name: edited(name) for name in ([names] if isinstance(names, str) else names)}
        require(edits)
        return Damage(edits)

    def compute(self, names: Iterable[str] | str, formula: Callable[[Array], Array]) -> Damage:
        """Arithmetic in float32, rounded back to the stored dtype as a converter would."""
        return self.edit(names, lambda stored: formula(stored.astype(np.float32)).astype(stored.dtype))

    def fill(self, name: str, where: Any, value: float, only_rank: int | None = None) -> Damage:
        def filled(rank: int) -> Array:
            stored = self.read(name, rank)
            if only_rank in (None, rank):
                stored[where] = value
            return stored

        return Damage({name: filled})

    def copy(self, source: str, target: str) -> Damage:
        return Damage({target: lambda rank: self.read(source, rank)})

    def exchange(self, first: str, second: str) -> Damage:
        return self.copy(first, second) | self.copy(second, first)


def require(condition: object) -> None:
    if not condition:
        raise NotApplicable
