"""A `from` rule for particular tensors, before layers are folded and sizes are named."""

from dataclasses import dataclass

from weightsmith.authoring.draft.relations import Arithmetic
from weightsmith.checkpoint.tensors import Shape

NamedAxis = tuple[int, int]
"""A named axis of a pattern: (a number that identifies it, its size)."""
Side = tuple[tuple[NamedAxis, ...], ...]


@dataclass(frozen=True)
class Regrouping:
    """`rearrange`, or `repeat` if the right has more axes."""

    left: Side
    right: Side

    def inverse(self) -> "Regrouping":
        return Regrouping(self.right, self.left)

    def stacked(self, count: int) -> "Regrouping":
        leading = ((-1, count),)
        return Regrouping((leading, *self.left), (leading, *self.right))


@dataclass(frozen=True)
class Resize:
    """`pad` or `trim`."""

    before: Shape
    after: Shape

    def inverse(self) -> "Resize":
        return Resize(self.after, self.before)

    def stacked(self, count: int) -> "Resize":
        return Resize((count, *self.before), (count, *self.after))


Geometry = tuple[Regrouping | Resize, ...]
DraftOps = tuple[Regrouping | Resize | Arithmetic, ...]


@dataclass(frozen=True)
class End:
    """One source with its shape, or one target with its size on the split axis."""

    name: str
    shape: Shape = ()
    ops: DraftOps = ()


@dataclass(frozen=True)
class DraftMove:
    sources: tuple[End, ...]
    targets: tuple[End, ...]
    ops: DraftOps = ()
    stack: int | None = None
    concat: int | None = None
    split: int | None = None
    unstack: int | None = None


@dataclass(frozen=True)
class DraftFill:
    targets: tuple[End, ...]
    value: float
    dtype: str
    sources: tuple[End, ...] = ()
