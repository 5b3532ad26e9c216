"""Turns the mapping of a quantised weight into mappings of its codes and scales, which then move like any other."""

from collections.abc import Callable, Sequence
from collections.abc import Mapping as ByName

from msgspec import Struct, field
from msgspec.structs import replace

from weightsmith.checkpoint.dtypes import FLOATS
from weightsmith.checkpoint.tensors import Shape
from weightsmith.plan.expansion import Expansion
from weightsmith.plan.mapping import Mapping, Part
from weightsmith.plan.nodes import Node
from weightsmith.plan.ops import Op, Rearrange, Repeat
from weightsmith.plan.rearrange import Pattern
from weightsmith.plan.sharding import Shard, ShardPart
from weightsmith.recipe.schema import QuantizedSpec

WHOLE_AXIS = 0  # As a block size: the whole axis shares one scale.
WAY_OUT = "That would need requantising; use --dequantize to write plain weights."


def sibling(name: str, suffix: str) -> str:
    """`q_proj.weight` and `weight_scale` give `q_proj.weight_scale`."""
    return name.removesuffix("weight") + suffix


class Following(Struct):
    """Collects the mappings in `found`. `tensors` are the leg's inputs: the targets, if it runs `backwards`."""

    spec: QuantizedSpec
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
        if experts and parts == 1:
            ops = (*ops, Rearrange(Pattern.parse("e 1 -> e"), {}))
        shape = experts if experts and parts == 1 else (*experts, parts)
        targets = tuple(Part((sibling(part.names[0], suffix),), shape, stage=part.stage) for part in mapping.targets)
        moving = Mapping(mapping.where, tuple(sources), targets, mapping.stacked, len(experts), ops, quantized=FLOATS)
        return replace(moving, experts=mapping.experts if experts else None)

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


def gridded(mapping: Mapping, suffix: str, block: tuple[int, int], dtypes: tuple[str, ...]) -> Mapping:
    """The mapping of a tensor that has one element for each `block` of the weight."""
    # Experts' kernels want whole blocks in every part; a dense layer may end on a partial one.
    experts = len(mapping.targets[0].shape) > 2
    for part in mapping.sources if experts and len(mapping.sources) > 1 else mapping.sources[:-1]:
        if part.shape[-2] % block[0]:
            raise ValueError(
                f"{part.names[0]} has {part.shape[-2]} rows, which is not whole blocks of {block[0]}, "
                f"so one block would need two scales. {WAY_OUT}"
            )

    def shrink(part: Part) -> Part:
        grid = (-(-size // step) if step else 1 for size, step in zip(part.shape[-2:], block, strict=True))
        return Part(tuple(sibling(name, suffix) for name in part.names), (*part.shape[:-2], *grid), stage=part.stage)

    shard = mapping.shard
    if shard and (axis := shard.axis - len(mapping.targets[0].shape)) >= -2:
        step = block[axis]
        shard = Shard(shard.axis, _in_blocks(shard.parts, step)) if step else None
    sources, targets = tuple(map(shrink, mapping.sources)), tuple(map(shrink, mapping.targets))
    return replace(mapping, sources=sources, targets=targets, shard=shard, quantized=dtypes)


def _in_blocks(parts: Sequence[ShardPart], step: int) -> tuple[ShardPart, ...]:
    """Each rank's piece must be whole blocks, which narrows the rank counts that fit.

    A part of one unit cannot be cut, so that stands for "one rank only": where a block spans two parts, or is partial.
    """
    if any(part.size % step for part in parts[:-1]):
        return (ShardPart(-(-sum(part.size for part in parts) // step), 1),)
    shrunk = []
    for part in parts:
        blocks = -(-part.size // step)
        if part.replicate and (part.units == 1 or part.size // part.units % step == 0):
            shrunk.append(ShardPart(blocks, part.units, replicate=True))
        else:
            shrunk.append(ShardPart(blocks, 1 if part.size % step else blocks))
    return tuple(shrunk)
