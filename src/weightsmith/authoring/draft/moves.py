"""A `from` rule for particular tensors, before layers are folded and sizes are named."""

from dataclasses import dataclass

from weightsmith.authoring.draft.relations import Step
from weightsmith.checkpoint.tensors import Shape

Axis = tuple[int, int]
"""A named axis of a pattern: (a number that identifies it, its size)."""
Side = tuple[tuple[Axis, ...], ...]


@dataclass(frozen=True)
class Reorder:
    """`rearrange`, or `repeat` if the right has more axes."""

    left: Side
    right: Side

    def inverse(self) -> "Reorder":
        return Reorder(self.right, self.left)

    def stacked(self, count: int) -> "Reorder":
        leading = ((-1, count),)
        return Reorder((leading, *self.left), (leading, *self.right))


@dataclass(frozen=True)
class Resize:
    """`pad` or `trim`."""

    before: Shape
    after: Shape

    def inverse(self) -> "Resize":
        return Resize(self.after, self.before)

    def stacked(self, count: int) -> "Resize":
        return Resize((count, *self.before), (count, *self.after))


Geometry = tuple[Reorder | Resize, ...]
Ops = tuple[Reorder | Resize | Step, ...]


@dataclass(frozen=True)
class End:
    """One source with its shape, or one target with its size on the split axis."""

    name: str
    shape: Shape = ()
    ops: Ops = ()


@dataclass(frozen=True)
class Move:
    sources: tuple[End, ...]
    targets: tuple[End, ...]
    ops: Ops = ()
    stack: int | None = None
    concat: int | None = None
    split: int | None = None
    unstack: int | None = None


@dataclass(frozen=True)
class Fill:
    targets: tuple[End, ...]
    value: float
    dtype: str
    sources: tuple[End, ...] = ()
