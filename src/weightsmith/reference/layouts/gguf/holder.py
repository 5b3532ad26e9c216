"""One block's weights on their way into the tensors of a layer."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from weightsmith.checkpoint.tensors import Shape
from weightsmith.reference.assembly import Assembly
from weightsmith.reference.binding import Binding
from weightsmith.reference.codecs.ggml import without_leading_ones
from weightsmith.reference.model import Block
from weightsmith.reference.spreading import Spread, Views
from weightsmith.reference.stored import Stored
from weightsmith.reference.weight import Weight


class Holder:
    """Binding a weight takes it out of `left`."""

    def __init__(self, binding: Binding, block: Block, latest: dict[object, Tensor]) -> None:
        self.binding, self.latest = binding, latest
        self.at = "" if block.layer is None else f"blk.{block.layer}."
        self.left = {w.role or w.name.split(".")[-2]: w for w in block.own if w.name in binding.stored}
        self.orders: dict[str, Tensor] = {}
        """By role: for each of its rows, the place among them that it has in the file."""

    def in_file(self, name: str) -> bool:
        return self.at + name in self.binding.headers

    def hold(self, name: str, *roles: str, **options: Any) -> None:
        """The tensor has these weights' rows in turn. Options are Stored's."""
        parts = tuple(self.left.pop(role) for role in roles)
        if self.orders.keys() & set(roles):
            orders = [self.orders.get(role, torch.arange(part.rows)) for role, part in zip(roles, parts, strict=True)]
            options["order"] = torch.cat([own + sum(p.rows for p in parts[:i]) for i, own in enumerate(orders)])
        if len(parts[0].shape) == 1:
            options.setdefault("float32", "required")
        whole = Stored(name, parts).local_shape(1)
        if "shape" not in options and without_leading_ones(whole) != whole:
            options["shape"] = without_leading_ones(whole)
        self.binding.hold(self.at + name, *parts, **options)

    def spread(self, role: str, shapes: Mapping[str, Shape], views: Views) -> None:
        """`shapes` are those of one expert."""
        weight = self.left.pop(role)
        whole = {self.at + name: without_leading_ones((weight.copies, *shape)) for name, shape in shapes.items()}
        first = next(iter(whole))
        self.binding.hold(first, weight, float32="required" if len(weight.shape) == 1 else None)
        self.binding.assemblies[first] = Assembly(list(whole), Spread(weight, whole, views, self.latest))


def grouped_by(weight: Weight, first: int, *sizes: int) -> Tensor:
    """An order for rows that from `first` on lie as [a, b, rest] in the weight, and as [b, a, rest] in the file."""
    a, b = sizes
    turned = torch.arange(first, weight.rows).view(b, a, -1).transpose(0, 1).flatten()
    return torch.cat([torch.arange(first), turned])
