"""Logits that are computed a slice of the vocabulary at a time, so that they are never whole in memory."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from weightsmith.reference.programs.program import Pieces

aten = torch.ops.aten


class Wide(Tensor):
    """It stays in slices through a scale, a cap or a bias. Any other operator makes it whole."""

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]
    make: Callable[[], Pieces]
    kept: Tensor | None

    def __new__(cls, make: Callable[[], Pieces], shape: Sequence[int], device: torch.device) -> "Wide":
        made: Wide = Tensor._make_wrapper_subclass(cls, shape, dtype=torch.float32, device=device)
        made.make, made.kept = make, None
        return made

    def __repr__(self, **_: Any) -> str:  # type: ignore[override]
        return f"Wide({list(self.shape)})"

    def whole(self) -> Tensor:
        if self.kept is None:
            self.kept = torch.cat([piece for _, piece in self.make()], -1)
        return self.kept

    @classmethod
    def __torch_dispatch__(cls, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        kwargs, first = kwargs or {}, args[0]
        if isinstance(first, Wide) and first.kept is None and _acts_on_each(operator, first, args[1:], kwargs):
            return Wide(_mapped(first.make, operator, args[1:], kwargs), first.shape, first.device)
        args, kwargs = tree_map_only(Wide, Wide.whole, (args, kwargs))
        return operator(*args, **kwargs)


_KEEPING_FLOATS = {aten.add, aten.sub, aten.mul, aten.div, aten.tanh, aten.sigmoid, aten.clamp, aten.clone}


def _acts_on_each(operator: Any, logits: Wide, others: Any, kwargs: Any) -> bool:
    tensors = [each for each in tree_leaves((others, kwargs)) if isinstance(each, Tensor)]
    one_row = all(
        not isinstance(t, Wide) and t.shape[-1:].numel() == t.numel() and t.ndim <= logits.ndim for t in tensors
    )
    return operator.overloadpacket in _KEEPING_FLOATS and not operator._schema.is_mutable and one_row


def _mapped(make: Callable[[], Pieces], operator: Any, others: Any, kwargs: Any) -> Callable[[], Pieces]:
    rows = tree_map_only(Tensor, torch.clone, (others, kwargs))  # A lazy bias is read now, and once.

    def pieces() -> Iterator[tuple[int, Tensor]]:
        for start, piece in make():
            columns = slice(start, start + piece.shape[-1])
            own = tree_map_only(Tensor, lambda row, at=columns: row[..., at] if row.numel() > 1 else row, rows)  # type: ignore[misc]
            yield start, operator(piece, *own[0], **own[1])

    return pieces
