"""A checkpoint's tensors with repeated layers and experts folded, as groups and as a tree."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from weightsmith.checkpoint.comparing import flat_pieces
from weightsmith.checkpoint.dtypes import ENCODINGS
from weightsmith.checkpoint.tensors import Shape, StoredTensor
from weightsmith.plan.codecs.ggml import decoded
from weightsmith.support.folding import spans, summary
from weightsmith.support.text import size_text

_INDEX = "\0"
_INDEX_SEGMENT = re.compile(r"(?<![^.])(?:0|[1-9][0-9]{0,8})(?![^.])")


@dataclass(frozen=True)
class Stats:
    """`min` and `max` are over the finite values, and None if there are none."""

    min: float | None
    max: float | None
    nan: int
    inf: int
    not_finite_in: list[str]


@dataclass(frozen=True)
class TensorGroup:
    """Tensors of one dtype and shape whose names differ only in their indices."""

    name: str
    dtype: str
    shape: Shape
    count: int
    nbytes: int
    stats: Stats | None


@dataclass
class _Node:
    children: dict[str, "_Node"] = field(default_factory=lambda: defaultdict(_Node))
    indices: set[int] = field(default_factory=set)
    """The values of this segment, if it is an index."""
    layers: set[int] = field(default_factory=set)
    """The first indices of the names below."""
    groups: list[tuple[TensorGroup, set[int]]] = field(default_factory=list)
    nbytes: int = 0


class Tree:
    def __init__(self, ranks: Sequence[Mapping[str, StoredTensor]], stats: bool) -> None:
        members: dict[tuple[str, str, Shape], list[StoredTensor]] = defaultdict(list)
        for rank in ranks:
            for name, tensor in rank.items():
                members[_INDEX_SEGMENT.sub(_INDEX, name), tensor.dtype, tensor.shape].append(tensor)
        self.root = _Node()
        self.groups: list[TensorGroup] = []
        for (template, dtype, shape), tensors in sorted(members.items()):
            names, path = {tensor.name for tensor in tensors}, template.split(".")
            columns = zip(*map(_INDEX_SEGMENT.findall, names), strict=False)
            indices = [set(map(int, set(next(columns, ())))) if part == _INDEX else set() for part in path]
            name = ".".join(_label(*pair) for pair in zip(path, indices, strict=True))
            nbytes = len(tensors) * tensors[0].nbytes
            group = TensorGroup(name, ENCODINGS[dtype].long_name, shape, len(names), nbytes, None)
            self.groups.append(replace(group, stats=_measure(tensors)) if stats else group)
            node, layers = self.root, set[int]()
            for part, found in zip(path, indices, strict=True):
                node, layers = node.children[part], layers or found
                node.indices |= found
                node.layers |= layers
                node.nbytes += nbytes
            node.groups.append((self.groups[-1], layers))

    def lines(self) -> list[str]:
        rows = list(_rows(self.root, ""))
        widths = [min(max(map(len, column)), 72) for column in zip(*rows, strict=True)]
        aligners = (str.ljust, str.ljust, str.ljust, str.rjust, str.rjust, str.ljust)
        return [
            "  ".join(align(cell, width) for align, cell, width in zip(aligners, row, widths, strict=True)).rstrip()
            for row in rows
        ]


def _label(part: str, indices: set[int]) -> str:
    if part != _INDEX:
        return part
    return spans(indices) if len(indices) == 1 else f"{{{spans(indices)}}}"


def _rows(parent: _Node, indent: str) -> Iterator[tuple[str, ...]]:
    for part, node in parent.children.items():
        label, layers = _label(part, node.indices), parent.layers or node.layers
        while len(node.children) == 1 and not node.groups:
            ((part, node),) = node.children.items()
            label, layers = f"{label}.{_label(part, node.indices)}", layers or node.layers
        for group, found in node.groups:
            count = f"x{group.count}" if group.count > 1 else ""
            cells = (group.dtype, str(list(group.shape)), count, size_text(group.nbytes), _stats_text(group.stats))
            yield indent + label + _only(found, layers), *cells
        if node.children:
            yield indent + label + _only(node.layers, layers), "", "", "", size_text(node.nbytes), ""
            yield from _rows(node, indent + "  ")


def _only(found: set[int], layers: set[int]) -> str:
    return f" (in {spans(found)})" if found != layers else ""


def _stats_text(stats: Stats | None) -> str:
    if stats is None:
        return ""
    text = "no finite value" if stats.min is None else f"{stats.min:.4g} .. {stats.max:.4g}"
    if stats.not_finite_in:
        text += f"  {stats.nan:,} NaN, {stats.inf:,} infinite in {summary(stats.not_finite_in)}"
    return text


def _measure(tensors: Iterable[StoredTensor]) -> Stats:
    low, high, nan, inf = math.inf, -math.inf, 0, 0
    names: dict[str, None] = {}
    for tensor in tensors:
        for piece in flat_pieces(decoded(tensor)):
            with np.errstate(invalid="ignore"):
                values = piece.real.astype(np.float32 if piece.itemsize < 4 else np.float64)
                ends = values.min(), values.max()
            if not np.isfinite(ends).all():
                nan, inf = nan + int(np.isnan(values).sum()), inf + int(np.isinf(values).sum())
                names[tensor.name] = None
                values = values[np.isfinite(values)]
                ends = values.min(initial=math.inf), values.max(initial=-math.inf)
            low, high = min(low, float(ends[0])), max(high, float(ends[1]))
    return Stats(low, high, nan, inf, list(names)) if low <= high else Stats(None, None, nan, inf, list(names))
