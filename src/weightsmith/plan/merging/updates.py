"""What one pair of factors does to a parameter. A pair that does not fit raises ValueError."""

import math
import re
from collections.abc import Mapping
from typing import TypeVar

from weightsmith.checkpoint.adapters.adapter import Factors, LoraSettings
from weightsmith.checkpoint.tensors import Shape
from weightsmith.plan.merging.arithmetic import LowRankSum, Renormed, ScaledSum
from weightsmith.plan.merging.interleaved import ExpertColumns
from weightsmith.plan.merging.views import as_matrix, entry, from_matrix, swapped
from weightsmith.plan.nodes import Node, Source, Stack, take

T = TypeVar("T")


def rank_and_scale(settings: LoraSettings, name: str) -> tuple[int, float]:
    rank = _by_pattern(settings.rank_pattern, name, settings.r)
    alpha = _by_pattern(settings.alpha_pattern, name, settings.lora_alpha)
    return rank, alpha / (math.sqrt(rank) if settings.use_rslora else rank)


def _by_pattern(patterns: Mapping[str, T], name: str, default: T) -> T:
    matching = (value for key, value in patterns.items() if re.fullmatch(rf"(.*\.)?({key})", name))
    return next(matching, patterns.get(name, default))


def orientations(factors: Factors, shape: Shape, packed: bool = False) -> list[bool]:
    """Whether a weight of this shape is [in, out], for each way in which the factors fit it."""
    outputs, inputs = factors.b.shape[0], factors.a.shape[1:]
    matrix = shape[1:] if packed else shape
    ways = {False: (outputs, *inputs), True: (*inputs, outputs)}
    return [turned for turned in ([True] if factors.embedding else ways) if ways[turned] == matrix]


def require_fit(factors: Factors, shape: Shape, rank: int, packed: bool = False) -> None:
    a, b = factors.a.shape, factors.b.shape
    found = f"its factors are {list(a)} and {list(b)}"
    if not orientations(factors, shape, packed):
        raise ValueError(f"the base's is {list(shape)}, and {found}")
    width = rank * (shape[0] if packed else 1)
    if a[0] != width or b[1:] != (width, *(1,) * (len(a) - 2)):
        experts = f" for each of {shape[0]} experts" * packed
        grouped = "; a grouped convolution cannot be merged" * (len(a) > 2 and a[0] == width)
        raise ValueError(f"the adapter's settings give it rank {rank}{experts}, but {found}{grouped}")
    if factors.magnitude and math.prod(factors.magnitude.shape) != b[0]:
        raise ValueError(f"it has {b[0]} outputs, but its magnitudes are {list(factors.magnitude.shape)}")


def merged_weight(weight: Node, factors: Factors, scale: float, turned: bool) -> Node:
    a, b = as_matrix(Source(factors.a)), as_matrix(Source(factors.b))
    node = _sum(as_matrix(weight), a, b, scale, turned)
    if factors.magnitude:
        node = Renormed(node, Source(factors.magnitude), int(turned))
    return from_matrix(node, weight.shape)


def merged_experts(weight: Node, factors: Factors, scale: float, turned: bool) -> Node:
    """A is [experts * rank, in], and B is [out, rank * experts]."""
    count = weight.shape[0]
    a, rank = Source(factors.a), factors.a.shape[0] // count
    b = Source(factors.b)
    pairs = [(take(a, 0, e * rank, rank), ExpertColumns(b, e, count)) for e in range(count)]
    return Stack([_sum(entry(weight, e), *pair, scale, turned) for e, pair in enumerate(pairs)])


def merged_bias(bias: Node | None, factors: Factors, scale: float) -> Node:
    assert factors.bias
    if bias is None:
        raise ValueError("the adapter has a bias for it (lora_bias), but the base has none to add that to")
    if bias.shape != factors.bias.shape:
        raise ValueError(f"the base's bias is {list(bias.shape)}, and the adapter's {list(factors.bias.shape)}")
    if factors.magnitude:
        raise ValueError("it has both a magnitude and a bias, which peft does not combine")
    return ScaledSum(bias, Source(factors.bias), scale)


def _sum(weight: Node, a: Node, b: Node, scale: float, turned: bool) -> Node:
    return LowRankSum(weight, swapped(a), swapped(b), scale) if turned else LowRankSum(weight, b, a, scale)
