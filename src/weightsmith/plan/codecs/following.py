"""Turns the mapping of a quantised weight into mappings of its codes and scales, which then move like any other."""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from collections.abc import Mapping as ByName
from itertools import accumulate, pairwise

from msgspec import Struct, field
from msgspec.structs import replace

from weightsmith.checkpoint.dtypes import FLOATS
from weightsmith.checkpoint.ranks import Parallelism
from weightsmith.checkpoint.tensors import Shape
from weightsmith.plan.expansion import Expansion
from weightsmith.plan.mapping import Mapping, Part
from weightsmith.plan.nodes import Node
from weightsmith.plan.ops import Op, Rearrange, Repeat
from weightsmith.plan.rearrange import Pattern, Rearranged
from weightsmith.plan.sharding import Shard
from weightsmith.recipe.schema import QuantizedSpec

WAY_OUT = "That would need requantising; use --dequantize to write plain weights."


def sibling(name: str, suffix: str) -> str:
    """With `weight_scale`, `q_proj.weight` gives `q_proj.weight_scale`; packed experts' `up_proj`, `up_proj_scale`."""
    if name.endswith("weight"):
        return name.removesuffix("weight") + suffix
    return name + suffix.removeprefix("weight") if suffix.startswith("weight") else f"{name}_{suffix}"


def _parts_in_each(mapping: Mapping, shard: Shard) -> list[int]:
    """How many of the shard's parts each source fills."""
    ends = list(accumulate(part.size for part in shard.parts))
    counts = [bisect_right(ends, end) for end in accumulate(part.shape[0] for part in mapping.outline())]
    return [high - low for low, high in pairwise([0, *counts])]


def _repeated(source: Part, times: int) -> Part:
    return replace(source, ops=(*source.ops, Repeat(Pattern.parse("1 -> p"), {"p": times})))


class _FirstPart(Op):
    """[experts, parts] to [experts], where the parts agree."""

    __slots__ = ()

    def apply(self, node: Node) -> Node:
        return Rearranged(node, Pattern.parse("e p -> e"), dict(zip("ep", node.shape, strict=True)))

    def invert(self, node: Node, shape: Shape) -> Node:
        return Rearranged(node, Pattern.parse("e -> e p"), dict(zip("ep", shape, strict=True)))


class Following(Struct):
    """Collects the mappings in `found`. `tensors` are the leg's inputs: the targets, if it runs `backwards`."""

    spec: QuantizedSpec
    method: str
    split: Parallelism
    tensors: ByName[str, Node]
    backwards: bool
    recorded_forms: Callable[[str], Sequence[str]]
    found: Expansion = field(default_factory=Expansion)

    def scalars(self, mapping: Mapping, suffix: str, ops: tuple[Op, ...]) -> Mapping:
        """One number per module: [parts] for a dense layer; [experts, parts], or [experts] for one part.

        So q, k and v give [3]; gate and up of E experts give [E, 2], and their down [E]. A source that is fused
        already has one number, which is repeated for each part that `shard` lists, as the engine has a slot for each.
        """
        target, shard = mapping.targets[0], mapping.shard
        experts = target.shape[:-2]
        sources = [self._scalar_source(part, mapping, suffix) for part in mapping.sources]
        parts = len(sources)
        if parts == 1 and shard and shard.axis == len(experts) and len(shard.parts) > 1:  # Fused already.
            parts = len(shard.parts)
            ops = (*ops, Repeat(Pattern.parse("e 1 -> e p" if experts else "1 -> p"), {"p": parts}))
        elif not experts and shard and shard.axis == 0 and len(shard.parts) > parts:  # Some sources are.
            sources, parts = list(map(_repeated, sources, _parts_in_each(mapping, shard))), len(shard.parts)
        if experts and parts == 1:
            ops = (*ops, Rearrange(Pattern.parse("e 1 -> e"), {}))
        shape = experts if experts and parts == 1 else (*experts, parts)
        targets = tuple(Part((sibling(part.names[0], suffix),), shape, stage=part.stage) for part in mapping.targets)
        moving = Mapping(mapping.where, tuple(sources), targets, mapping.stacked, len(experts), ops, quantized=FLOATS)
        return replace(moving, experts=mapping.experts if experts else None)

    def input_scales(self, mapping: Mapping, suffix: str, ops: tuple[Op, ...]) -> Mapping:
        """As `scalars`; but with `joint_expert_inputs` an expert's parts share one, which gives [experts]."""
        each = self.scalars(mapping, suffix, ops)
        name, shape = each.targets[0].names[0], each.targets[0].shape
        # Our first release wrote one for each part, and such a folder still converts back.
        written_apart = self.backwards and name in self.tensors and len(self.tensors[name].shape) == 2
        if len(shape) == 1 or not self.spec.joint_expert_inputs or written_apart:
            return each
        targets = tuple(replace(target, shape=shape[:1]) for target in each.targets)
        agree = "the input scales of an expert's fused parts must be equal, as the engine holds one."
        return replace(each, ops=(*each.ops, _FirstPart()), targets=targets, agree=f"{agree} {WAY_OUT}")

    def _scalar_source(self, part: Part, mapping: Mapping, suffix: str) -> Part:
        """Brings a stored [], [1] or [experts] to [1], or to [experts, 1] where the experts are packed."""
        names = tuple(sibling(name, suffix) for name in part.names)
        packed = part.shape[:-2]
        shapes: dict[str, Shape] = {"each": packed or (1,), "one": (1,), "scalar": ()}
        key = sibling(mapping.targets[0].names[0], suffix)
        if self.backwards:
            form = next((form for form in shapes if form in self.recorded_forms(key)), "each")
        else:
            stored = self.tensors[names[0]].shape if names[0] in self.tensors else None
            form = next((form for form, shape in shapes.items() if shape == stored), "each")
            if stored is not None:
                self.found.forms.append((key, form))
        left = {"each": "e" if packed else "1", "one": "1", "scalar": ""}[form]
        spread = Repeat(Pattern.parse(f"{left} -> {'e 1' if packed else '1'}"), {"e": packed[0]} if packed else {})
        return Part(names, shapes[form], (spread,) if packed or form == "scalar" else ())
