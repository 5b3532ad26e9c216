"""What an adapter does to one logical weight, in float32, and which rounded values are a right merge of it."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache

import torch
from torch import Tensor

from weightsmith.checkpoint.tensors import StoredTensor
from weightsmith.reference.computed import SLICE
from weightsmith.reference.reader import Rows
from weightsmith.reference.storage import read_tensor, torch_dtype
from weightsmith.reference.weight import Weight

_NARROW = ("BF16", "F16")
_FLOAT32_ROOM = 2.0**-20
"""Of the terms' sizes: what another order of float32 sums may change."""
_FLOAT16_LEAST = 2.0**-24
_EXPONENT_BITS = 0x7F800000


@dataclass(frozen=True, eq=False)
class Update:
    """`scale * b @ a`, of which a weight has the rows from `first`."""

    b: StoredTensor
    a: StoredTensor | None
    """None for a bias, which is `b` alone."""
    scale: float
    alpha: float
    first: int = 0
    experts: int = 1
    turned: bool = False
    """Whether the product is transposed, as an embedding's is."""
    magnitude: StoredTensor | None = None
    """DoRA's norm for each row of the product."""
    loaded_as: torch.dtype = torch.float32

    def factors(self, expert: int, start: int, stop: int) -> tuple[Tensor, Tensor]:
        """[rows, rank] and [rank, columns]."""
        left = _matrix(self.b).unflatten(1, (-1, self.experts))[..., expert % self.experts]
        right = _matrix(self.a).chunk(self.experts)[expert % self.experts] if self.a else torch.ones(1, 1)
        left, right = (right.T, left.T) if self.turned else (left, right)
        return self.loaded(left[self.first + start : self.first + stop]) * self.scale, self.loaded(right)

    def loaded(self, values: Tensor) -> Tensor:
        return values.to(self.loaded_as).float()


@lru_cache(maxsize=4)
def _matrix(tensor: StoredTensor) -> Tensor:
    return read_tensor(tensor).reshape(tensor.shape[0], -1)


@dataclass(frozen=True, eq=False)
class Change:
    weight: Weight
    dtype: str
    """The base's."""
    base: Rows | None
    """None where the weight has another shape now."""
    start: Rows
    """What the update is added to: the base's values, or those that replace them."""
    updates: Mapping[int, Update] = field(default_factory=dict)
    """By expert."""
    decode: Callable[[Tensor], Tensor] = field(kw_only=True)
    """From the numbers that the base stores, as all those above are, to the weight."""

    def scaled(self, factor: float) -> "Change":
        return replace(self, updates={e: replace(each, scale=each.scale * factor) for e, each in self.updates.items()})

    def ways(self, dtype: str) -> Iterator["Change"]:
        """To a copy in `dtype`. peft may round the base to 16 bits as it loads it, and the adapter too."""
        yield self
        for narrow in sorted({self.dtype, dtype}.intersection(_NARROW)):
            yield from self._loaded_as(narrow)

    def _loaded_as(self, dtype: str) -> Sequence["Change"]:
        """Kept, as each has norms of its own to work out."""
        if dtype not in self._loaded:
            kind = torch_dtype(dtype)
            cast = replace(self, dtype=dtype, start=lambda *span: self.start(*span).to(kind).float())
            both = replace(cast, updates={e: replace(each, loaded_as=kind) for e, each in self.updates.items()})
            self._loaded[dtype] = cast, both
        return self._loaded[dtype]

    @cached_property
    def _loaded(self) -> dict[str, Sequence["Change"]]:
        return {}

    def exact(self, expert: int, start: int, stop: int) -> Tensor:
        values, update = self._added(expert, start, stop), self.updates.get(expert)
        if update is None or update.magnitude is None:
            return values
        wanted = update.loaded(read_tensor(update.magnitude)).flatten()
        if update.turned:
            return values * (wanted / self._column_norms)
        wanted = wanted[update.first + start : update.first + stop]
        return values * (wanted / values.square().sum(1).sqrt())[:, None]

    def allows(self, found: Tensor, exact: Tensor, expert: int, start: int, dtypes: Collection[str]) -> Tensor:
        """For each element, whether it is `exact` as a merge may round it. `dtypes` are those that it was in."""
        return (found - exact).abs_() <= self.room(found, exact, expert, start, dtypes)

    def resembles(self, found: Tensor, expert: int, start: int, dtypes: Collection[str]) -> bool:
        """Whether it allows the first row, which spares a wrong merge the work on all the others."""
        return bool(self.allows(found[:1], self.exact(expert, start, start + 1), expert, start, dtypes).all())

    def room(self, found: Tensor, exact: Tensor, expert: int, start: int, dtypes: Collection[str]) -> Tensor:
        room = torch.zeros_like(found)
        for dtype in map(torch_dtype, {self.dtype, *dtypes}.intersection(_NARROW)):
            room += _half_step(found, dtype) * (found.to(dtype).float() == found)
        if (update := self.updates.get(expert)) is None:
            return room
        left, right = update.factors(expert, start, start + len(found))
        room += _FLOAT32_ROOM * torch.addr(exact.abs(), left.norm(dim=1), right.square().sum(0).sqrt())
        if narrow := {self.dtype, update.b.dtype}.intersection(_NARROW):
            # peft rounds the product and its multiple; for DoRA also the sum, the norm and the ratio.
            unit = max(torch.finfo(torch_dtype(dtype)).eps for dtype in narrow) / 2
            room += 2 * unit * (left @ right).abs_() + (3 * unit * exact.abs() if update.magnitude else 0)
        if "F16" in narrow:  # A small update is subnormal there, where the steps shrink no further.
            room += _FLOAT16_LEAST * (1 + abs(update.scale)) / 2
        return room

    def spans(self) -> list[tuple[int, int]]:
        rows, height = self.weight.rows, max(1, SLICE // self.weight.columns)
        return [(start, min(start + height, rows)) for start in range(0, rows, height)]

    def _added(self, expert: int, start: int, stop: int) -> Tensor:
        values, update = self.start(expert, start, stop), self.updates.get(expert)
        return torch.addmm(values, *update.factors(expert, start, stop)) if update else values

    @cached_property
    def _column_norms(self) -> Tensor:
        squares = [self._added(0, *span).double().square().sum(0) for span in self.spans()]
        return torch.stack(squares).sum(0).sqrt().float()


def _half_step(values: Tensor, dtype: torch.dtype) -> Tensor:
    """The most that rounding to `dtype` can have moved each of these."""
    kind, powers = torch.finfo(dtype), (values.contiguous().view(torch.int32) & _EXPONENT_BITS).view(torch.float32)
    return powers.clamp_(kind.smallest_normal, kind.max) * (kind.eps / 2)
