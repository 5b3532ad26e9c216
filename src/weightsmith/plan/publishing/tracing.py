"""Runs a function of torch tensors on tensors without values, and repeats each of its moves on lazy nodes."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from weightsmith.checkpoint.tensors import Shape
from weightsmith.plan.merging.views import alike, arranged, joined
from weightsmith.plan.nodes import Node, Stack, Unstacked, cut, take
from weightsmith.plan.publishing.outline import Nodes

_KEEP_VALUES = ("clone", "alias", "detach")
_RESHAPE = ("view", "_unsafe_view", "squeeze", "unsqueeze")


def traced(function: Callable[[dict[str, Any]], dict[str, Any]], tensors: Nodes) -> dict[str, Node] | None:
    """None if it does more than move elements."""
    tracer = _Tracer()
    blanks = {name: tracer.holding(torch.empty(node.shape, device="meta"), node) for name, node in tensors.items()}
    try:
        with tracer:
            results = function(blanks)
        return {name: tracer.node(tensor) for name, tensor in results.items()}
    except Exception:  # The function may raise anything, and wraps what the tracer raises.
        return None


class _Tracer(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._nodes: dict[int, tuple[torch.Tensor, Node]] = {}  # The tensor is kept, so that its id stays its own.

    def holding(self, tensor: torch.Tensor, node: Node) -> torch.Tensor:
        if tuple(tensor.shape) != node.shape:
            raise ValueError("the move was not repeated rightly")
        self._nodes[id(tensor)] = tensor, node
        return tensor

    def node(self, tensor: torch.Tensor) -> Node:
        return self._nodes[id(tensor)][1]

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        results = list(result) if isinstance(result, list | tuple) else [result]
        stated = {each.name: each.default_value for each in func._schema.arguments}
        stated |= dict(zip(stated, args, strict=False)) | (kwargs or {})
        nodes = self._repeated(func.overloadpacket.__name__, stated, [tuple(each.shape) for each in results])
        for tensor, node in zip(results, nodes, strict=True):
            self.holding(tensor, node)
        return result

    def _repeated(self, move: str, stated: dict[str, Any], shapes: list[Shape]) -> Sequence[Node]:
        if move in ("cat", "stack"):
            parts, axis = list(map(self.node, stated["tensors"])), stated["dim"] % len(shapes[0])
            return [joined(parts, axis) if move == "cat" else _axis_moved(Stack(alike(parts)), 0, axis)]
        node = self.node(stated["self"])
        if move in _KEEP_VALUES or move in _RESHAPE:
            return [_reshaped(node, shapes[0])]
        axes = list(range(len(node.shape)))
        if move in ("t", "transpose"):
            one, other = stated.get("dim0", 0), stated.get("dim1", -1)
            axes[one], axes[other] = axes[other], axes[one]
            return [_permuted(node, axes)]
        if move == "permute":
            return [_permuted(node, [axes[axis] for axis in stated["dims"]])]
        axis = axes[stated["dim"]]
        if move in ("split", "split_with_sizes"):
            return cut(node, axis, [shape[axis] for shape in shapes])
        indices = range(node.shape[axis])
        if move == "slice" and stated["step"] == 1:
            return [take(node, axis, indices[stated["start"] : stated["end"]].start, shapes[0][axis])]
        if move in ("select", "unbind"):
            front = _axis_moved(node, axis, 0)
            return [Unstacked(front, index) for index in ([indices[stated["index"]]] if "index" in stated else indices)]
        raise NotImplementedError(move)


def _axis_moved(node: Node, start: int, end: int) -> Node:
    axes = list(range(len(node.shape)))
    axes.insert(end, axes.pop(start))
    return _permuted(node, axes)


def _permuted(node: Node, axes: list[int]) -> Node:
    if axes == sorted(axes):
        return node
    return arranged(node, " -> ".join(" ".join(f"a{axis}" for axis in side) for side in (sorted(axes), axes)))


def _reshaped(node: Node, shape: Shape) -> Node:
    """Both shapes are written as products of the steps between the places where either cuts the flat run."""
    if node.shape == shape:
        return node
    if node.shape == (1, *shape):  # Unlike a rearrangement, this is copied as byte ranges.
        return Unstacked(node, 0)
    edges = sorted({math.prod(each[:axis]) for each in (node.shape, shape) for axis in range(len(each) + 1)})
    if any(high % low for low, high in itertools.pairwise(edges)):
        return _reshaped(_reshaped(node, (math.prod(shape),)), shape)

    def side(sizes: Shape) -> str:
        places = [edges.index(math.prod(sizes[:axis])) for axis in range(len(sizes) + 1)]
        return " ".join(f"({' '.join(f'a{i}' for i in range(*span))})" for span in itertools.pairwise(places))

    sizes = {f"a{index}": high // low for index, (low, high) in enumerate(itertools.pairwise(edges))}
    return arranged(node, f"{side(node.shape)} -> {side(shape)}", **sizes)
