"""A parameter that holds no values, and reads them whenever an operator touches it.

Products, lookups and single experts are read in slices. Any other use reads the whole parameter, for that one use.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from weightsmith.reference.run import Run
from weightsmith.reference.streaming.parameters import Supply
from weightsmith.reference.streaming.wide import Wide
from weightsmith.reference.transformers_config import Refused
from weightsmith.reference.weight import HEAD_ROLE

aten = torch.ops.aten
_OUTSIDE_OPERATORS = (Tensor.tolist, Tensor.numpy)


@dataclass
class Feed:
    """What a model's parameters read through, for as long as it runs."""

    run: Run
    dry: bool = False
    """Products give zeros, which is enough to learn whether an input fits."""
    read: set[str] = field(default_factory=set)
    """The names of the weights that have been used."""


@dataclass(frozen=True)
class _Values:
    name: str
    feed: Feed
    source: Supply | None
    """None where only `fetch` says what the values are."""
    fetch: Callable[[], Tensor] | None = None


class Lazy(Tensor):
    _is_param = True  # So that torch takes it for a parameter.
    values_of: _Values
    like: Tensor

    def __new__(cls, values: _Values, like: Tensor) -> "Lazy":
        """`like` is on the meta device."""
        device = values.feed.run.reader.device
        made: Lazy = Tensor._make_wrapper_subclass(cls, like.shape, like.stride(), dtype=like.dtype, device=device)
        made.values_of, made.like = values, like
        return made

    def __repr__(self, **_: Any) -> str:  # type: ignore[override]
        return f"Lazy({self.values_of.name})"

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        with torch._C.DisableTorchFunctionSubclass():
            if function is torch.nn.functional.linear and len(args) > 1 and _is_matrix(args[1]):
                return _linear(*args, **kwargs or {})
            if getattr(function, "__name__", "") == "__set__" and function.__self__.__name__ == "data":
                if args[1] is args[0]:  # As `module.to` does, where the type is already right.
                    return None
                raise _changed(args[0])
            return function(*(plain(args) if function in _OUTSIDE_OPERATORS else args), **kwargs or {})

    @classmethod
    def __torch_dispatch__(cls, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        kwargs, formal = kwargs or {}, operator._schema.arguments
        for argument, value in (*zip(formal, args, strict=False), *((a, kwargs.get(a.name)) for a in formal)):
            if argument.alias_info and argument.alias_info.is_write:
                for each in (each for each in tree_leaves(value) if isinstance(each, Lazy)):
                    raise _changed(each)
        if operator.is_view and isinstance(args[0], Lazy):
            return _view(operator, args, kwargs)
        sliced = _SLICED.get(operator)
        found = sliced(*args) if sliced and not kwargs else None
        return operator(*plain(args), **plain(kwargs)) if found is None else found


def lazy(name: str, feed: Feed, source: Supply, like: Tensor) -> Lazy:
    return Lazy(_Values(name, feed, source), torch.empty(like.shape, device="meta"))


def unset(name: str, feed: Feed, like: Tensor) -> Lazy:
    """For a buffer that loading leaves as it finds it in memory."""

    def refuse() -> Tensor:
        raise Refused(f"it reads {name}, which neither the checkpoint nor the model's own code sets")

    return Lazy(_Values(name, feed, None, refuse), torch.empty_like(like, device="meta"))


def plain(tree: Any) -> Any:
    """With ordinary tensors in place of ours."""
    if type(tree) in (tuple, list):
        return type(tree)(map(plain, tree))
    if type(tree) is dict:
        return {key: plain(value) for key, value in tree.items()}
    return _whole(tree) if isinstance(tree, Lazy) else tree.whole() if isinstance(tree, Wide) else tree


def _changed(tensor: Lazy) -> Refused:
    return Refused(f"it changes {tensor.values_of.name} as it runs, which a streamed weight cannot follow")


def _used(tensor: Lazy) -> tuple[Feed, Supply]:
    feed, source = tensor.values_of.feed, tensor.values_of.source
    assert source
    feed.read.update(part.name for part in source.parts)
    return feed, source


def _whole(tensor: Lazy) -> Tensor:
    values, source = tensor.values_of, tensor.values_of.source
    if source is None:
        assert values.fetch
        return values.fetch()
    _used(tensor)
    experts = range(source.parts[0].copies) if source.expert is None else [source.expert]
    whole = torch.empty(tensor.like.mT.shape if source.transposed else tensor.like.shape, device=tensor.device)
    flat, done = whole.view(-1), 0
    for expert in experts:
        for part in source.parts:
            for _, rows in values.feed.run.reader.slices(part, expert):
                flat[done : done + rows.numel()] = rows.flatten()
                done += rows.numel()
    found = whole.mT if source.transposed else whole
    if found.stride() == tensor.stride():
        return found
    return torch.empty_strided(tensor.shape, tensor.stride(), device=tensor.device).copy_(found)  # For its views.


def _view(operator: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """A view stays lazy, so that a change made through it is seen too."""
    base: Lazy = args[0]
    rest = args[1:]
    like, values = operator(base.like, *rest, **kwargs), base.values_of
    if isinstance(like, Tensor):
        source = _viewed(operator, base, rest)
        return Lazy(replace(values, source=source, fetch=lambda: operator(_whole(base), *rest, **kwargs)), like)
    if operator is aten.unbind.int:
        return [_view(aten.select.int, (base, rest[0] if rest else 0, index), {}) for index in range(len(like))]

    def piece(index: int) -> _Values:
        return replace(values, source=None, fetch=lambda: operator(_whole(base), *rest, **kwargs)[index])

    return [Lazy(piece(index), each) for index, each in enumerate(like)]


def _viewed(operator: Any, base: Lazy, rest: Sequence[Any]) -> Supply | None:
    """The source of a view that is still a whole matrix, or all experts'."""
    source, last = base.values_of.source, base.ndim - 1
    if source is None or operator in (aten.detach.default, aten.alias.default):
        return source
    if len(source.parts[0].shape) != 2:
        return None
    if operator is aten.select.int and base.ndim == 3 and rest[0] == 0:
        return replace(source, expert=rest[1] % len(base))
    turned = operator is aten.transpose.int and {axis % base.ndim for axis in rest} == {last - 1, last}
    turned |= operator is aten.permute.default and list(rest[0]) in ([1, 0], [0, 2, 1])
    return replace(source, transposed=not source.transposed) if turned or operator is aten.t.default else None


def _is_matrix(tensor: Any, axes: int = 2) -> bool:
    source = tensor.values_of.source if isinstance(tensor, Lazy) else None
    return source is not None and tensor.ndim == axes and len(source.parts[0].shape) == 2


def _linear(x: Tensor, weight: Lazy, bias: Tensor | None = None) -> Tensor:
    (x, bias), (feed, source) = plain((x, bias)), _used(weight)
    if source.parts[0].role == HEAD_ROLE and not source.transposed and not feed.dry:
        run, head = feed.run, source.parts[0]
        product: Tensor = Wide(lambda: run.products(x, head), (*x.shape[:-1], head.rows), x.device)
    else:
        product = _times(x, weight, turned=not source.transposed)
    return product if bias is None else product + bias


def _times(x: Tensor, weight: Lazy, turned: bool) -> Tensor:
    """x @ rows.T if `turned`, else x @ rows; the rows being those of the logical weights."""
    feed, source = _used(weight)
    run, expert, height = feed.run, source.expert or 0, sum(part.rows for part in source.parts)
    wanted, given = (source.parts[0].columns, height) if turned else (height, source.parts[0].columns)
    if x.shape[-1] != wanted:
        raise ValueError(f"{weight.values_of.name} takes {wanted} channels, and is given {x.shape[-1]}")
    if feed.dry or not x.numel():
        return x.new_zeros(*x.shape[:-1], given)
    if turned:
        products = [run.linear(x, part, expert) for part in source.parts]
        return torch.cat(products, -1) if len(products) > 1 else products[0]
    flat, done = run.rounded(x).reshape(-1, height), 0
    total = flat.new_zeros(len(flat), given)
    for part in source.parts:
        for _, rows in run.reader.slices(part, expert):
            total.addmm_(flat[:, done : done + len(rows)], rows)
            done += len(rows)
    return run.rounded(total).view(*x.shape[:-1], given)


def _mm(x: Tensor, weight: Any) -> Tensor | None:
    return _times(plain(x), weight, weight.values_of.source.transposed) if _is_matrix(weight) else None


def _addmm(bias: Tensor, x: Tensor, weight: Any) -> Tensor | None:
    product = _mm(x, weight)
    return None if product is None else product + plain(bias)


def _bmm(x: Tensor, weight: Any) -> Tensor | None:
    if not _is_matrix(weight, 3) or len(x) != len(weight):
        return None
    experts, turned = _view(aten.unbind.int, (weight,), {}), weight.values_of.source.transposed
    return torch.stack([_times(own, expert, turned) for own, expert in zip(plain(x), experts, strict=True)])


def _embedding(table: Any, ids: Tensor, *_: Any) -> Tensor | None:
    source = table.values_of.source if _is_matrix(table) else None
    if source is None or source.transposed or source.parts[0].experts or len(source.parts) > 1 or not ids.numel():
        return None
    if not 0 <= int(ids.min()) <= int(ids.max()) < len(table):
        raise IndexError(f"{table.values_of.name} has {len(table)} rows, and is asked for row {int(ids.max())}")
    if len(table) <= 4 * ids.numel():  # One read is faster than one for each row.
        return None
    return _used(table)[0].run.lookup(source.parts[0], ids.long())


def _index(table: Any, indices: Sequence[Tensor | None]) -> Tensor | None:
    ids = indices[0] if len(indices) == 1 else None
    if ids is None or ids.dtype != torch.int64 or not ids.numel() or ids.min() < 0:
        return None
    if not _is_matrix(table, 3):
        return _embedding(table, ids)
    wanted, places = ids.unique(return_inverse=True)
    return torch.stack([_whole(_view(aten.select.int, (table, 0, int(expert)), {})) for expert in wanted])[places]


_SLICED: dict[Any, Callable[..., Tensor | None]] = {
    aten.mm.default: _mm,
    aten.addmm.default: _addmm,
    aten.bmm.default: _bmm,
    aten.embedding.default: _embedding,
    aten.index.Tensor: _index,
}
"""Each gives None where it does not apply."""
