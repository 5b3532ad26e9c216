"""How stored tensors make up the parameters that an adapter names, and the way back."""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import Protocol

from msgspec import Struct

from weightsmith.plan.merging.views import alike, entry, joined, swapped
from weightsmith.plan.nodes import Node, Stack, cut

Nodes = Mapping[str, Node]
_EXPERT = re.compile(r"(.+\.experts)\.\d+\.[^.]+")
_PACKED = {"gate_up_proj": ("gate_proj", "up_proj"), "down_proj": ("down_proj",)}


class Holding(Protocol):
    @property
    def parameters(self) -> Nodes:
        """As they are before the merge."""

    def stored(self, values: Nodes) -> Nodes:
        """The stored tensors that would load as these values of its parameters."""


class HeldAsItIs(Struct, frozen=True, eq=False):
    """One tensor is the parameter, perhaps with two axes exchanged."""

    parameter: str
    name: str
    node: Node
    axes: tuple[int, ...] = ()

    @property
    def parameters(self) -> Nodes:
        return {self.parameter: self._turn(self.node)}

    def stored(self, values: Nodes) -> Nodes:
        return {self.name: self._turn(values[self.parameter])}

    def _turn(self, node: Node) -> Node:
        return swapped(node, *self.axes) if self.axes else node


class HeldInParts(Struct, frozen=True, eq=False):
    """Tensors are joined along `axis`, and the result may be cut along it into several parameters."""

    sizes: Mapping[str, int]
    parts: Nodes
    axis: int

    @property
    def parameters(self) -> Nodes:
        whole = joined(list(self.parts.values()), self.axis)
        return dict(zip(self.sizes, cut(whole, self.axis, list(self.sizes.values())), strict=True))

    def stored(self, values: Nodes) -> Nodes:
        whole = joined([values[name] for name in self.sizes], self.axis)
        sizes = [part.shape[self.axis] for part in self.parts.values()]
        return dict(zip(self.parts, cut(whole, self.axis, sizes), strict=True))


class HeldByExpert(Struct, frozen=True, eq=False):
    """Each expert's tensors are joined by rows, and the experts are stacked."""

    parameter: str
    experts: Sequence[Nodes]

    @property
    def parameters(self) -> Nodes:
        return {self.parameter: Stack(alike([joined(list(own.values()), 0) for own in self.experts]))}

    def stored(self, values: Nodes) -> Nodes:
        result: dict[str, Node] = {}
        for index, own in enumerate(self.experts):
            pieces = cut(entry(values[self.parameter], index), 0, [node.shape[0] for node in own.values()])
            result.update(zip(own, pieces, strict=True))
        return result


def are_even(experts: Sequence[Nodes]) -> bool:
    """Whether they can be joined and stacked."""
    shapes = {tuple(node.shape for node in own.values()) for own in experts}
    return len(shapes) == 1 and len({shape[1:] for shape in shapes.pop()}) == 1


class HeldModel(Struct, frozen=True):
    """A base's parameters, under one guess at the names that it had in memory."""

    holdings: Mapping[str, Holding]
    """By parameter."""
    values: Nodes
    as_loaded: bool = False
    """Whether transformers gave the names, and so their order within a module."""
    unreachable: Mapping[str, str] = {}
    """Parameters that are computed on loading in a way that cannot be undone here, and how."""

    @staticmethod
    def of(
        holdings: Sequence[Holding], as_loaded: bool = False, unreachable: Mapping[str, str] | None = None
    ) -> "HeldModel":
        found = [(name, node, holding) for holding in holdings for name, node in holding.parameters.items()]
        by_name, values = {name: holding for name, _, holding in found}, {name: node for name, node, _ in found}
        return HeldModel(by_name, values, as_loaded, unreachable or {})

    def stored_name(self, parameter: str) -> str | None:
        holding = self.holdings.get(parameter)
        return holding.name if isinstance(holding, HeldAsItIs) else None


def as_stored(tensors: Nodes, modules: Collection[str]) -> HeldModel:
    """Under the files' own names. Experts are packed, unless one of the adapter's `modules` is in a single expert."""
    holdings: list[Holding] = []
    rest = dict(tensors)
    blocks = dict.fromkeys(match[1] for match in map(_EXPERT.match, tensors) if match)
    for block in () if any(map(_EXPERT.match, modules)) else blocks:
        for packed, parts in _PACKED.items():
            experts: list[Nodes] = []
            while all(name in rest for name in _names(block, len(experts), parts)):
                experts.append({name: rest[name] for name in _names(block, len(experts), parts)})
            if experts and are_even(experts):
                holdings.append(HeldByExpert(f"{block}.{packed}", experts))
                for name in (name for own in experts for name in own):
                    del rest[name]
    return HeldModel.of([*holdings, *(HeldAsItIs(name, name, node) for name, node in rest.items())])


def _names(block: str, expert: int, parts: Sequence[str]) -> list[str]:
    return [f"{block}.{expert}.{part}.weight" for part in parts]
