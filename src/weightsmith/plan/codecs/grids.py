"""The mappings of tensors that have one element for each block of a weight, such as its scales."""

import math
from collections.abc import Sequence

from msgspec.structs import replace

from weightsmith.plan.codecs.following import WAY_OUT, Following, sibling
from weightsmith.plan.codecs.rows import on_blocks
from weightsmith.plan.mapping import Mapping, Part
from weightsmith.plan.ops import Repeat
from weightsmith.plan.rearrange import Pattern
from weightsmith.plan.sharding import Shard, ShardPart

WHOLE_AXIS = 0  # As a block size: the whole axis shares one scale.
Block = tuple[int, int]


def gridded(mapping: Mapping, suffix: str, block: Block, dtypes: tuple[str, ...], following: Following) -> Mapping:
    _check_parts(mapping, block[0], following)

    def shrink(part: Part) -> Part:
        grid = (_blocks(size, step) for size, step in zip(part.shape[-2:], block, strict=True))
        names, ops = tuple(sibling(name, suffix) for name in part.names), on_blocks(part.ops, part.shape[-2], block[0])
        return Part(names, (*part.shape[:-2], *grid), ops, stage=part.stage)

    shard = mapping.shard
    if shard and (axis := shard.axis - len(mapping.targets[0].shape)) >= -2:
        step = block[axis]
        shard = Shard(shard.axis, _in_blocks(shard.parts, step)) if step else None
    sources, targets = tuple(map(shrink, mapping.sources)), tuple(map(shrink, mapping.targets))
    ops = on_blocks(mapping.ops, mapping.sources[0].shape[-2], block[0])
    return replace(mapping, sources=sources, targets=targets, ops=ops, shard=shard, quantized=dtypes)


def refined(weights: Mapping, scales: Mapping, block: Block, following: Following) -> Mapping:
    """Where ranks would cut an expert's blocks, each scale is repeated over smaller ones, which changes no value.

    Blocks of 128 and a width of 1280 over 4 ranks give blocks of 64: the largest squares that fit every size.
    """
    finest = following.spec.finest_expert_block.get(following.method)
    shard, shape = weights.shard, weights.targets[0].shape
    if not finest or not shard or len(shape) != 3 or not shard.axis:
        return scales
    width, other = shard.parts[0].size, shape[3 - shard.axis]
    if any(part.size != width for part in shard.parts) or any(size % step for size in (width, other) for step in block):
        return scales
    common, ranks = math.gcd(*block), 1 if following.split.ep else following.split.tp
    smallest = next((size for size in range(finest, common + 1) if common % size == 0), None)
    if smallest is None:
        return scales
    side, repeats = math.gcd(common, width // ranks), (1, 1)
    if any(width // ranks % step for step in block):
        repeats = block[0] // side, block[1] // side
    size = width // block[shard.axis - 1] * repeats[shard.axis - 1]
    scales = replace(scales, shard=Shard(shard.axis, (ShardPart(size, width // smallest),) * len(shard.parts)))
    if repeats == (1, 1):
        return scales
    experts, rows, columns = scales.targets[0].shape
    targets = tuple(replace(part, shape=(experts, rows * repeats[0], columns * repeats[1])) for part in scales.targets)
    repeat = Repeat(Pattern.parse("e r c -> e (r a) (c b)"), dict(zip("ab", repeats, strict=True)))
    return replace(scales, ops=(*scales.ops, repeat), targets=targets)


def _blocks(size: int, step: int) -> int:
    return -(-size // step) if step else 1


def _check_parts(mapping: Mapping, height: int, following: Following) -> None:
    """Experts' kernels want whole blocks in every part; a dense layer may end on a partial one."""
    target, sources = mapping.targets[0], mapping.sources
    joined = sources if len(target.shape) > 2 and len(sources) > 1 else sources[:-1]
    partial = next((part for part in joined if part.shape[-2] % height), None)
    if partial is None:
        if following.spec.whole_fused_parts:
            _check_fused_parts(mapping, height)
        return
    found = f"has {partial.shape[-2]} rows, which is not whole blocks of {height}"
    taken = target.names[0].endswith(tuple(following.spec.partial_blocks.get(following.method, ())))
    if not taken or sum(_blocks(part.shape[-2], height) for part in sources) != _blocks(target.shape[-2], height):
        raise ValueError(f"{partial.names[0]} {found}, so one block would need two scales. {WAY_OUT}")
    if not following.backwards:
        following.found.warnings.append(
            f"{partial.names[0].split('.')[-2]} {found}. The engine joins the scales all the same, here as from the "
            "source, and so applies the wrong ones to the rows after it. --dequantize avoids that"
        )


def _check_fused_parts(mapping: Mapping, height: int) -> None:
    """The same for the parts of a source that is fused already, which only its `shard` shows."""
    shard, target = mapping.shard, mapping.targets[0]
    if not shard or shard.axis != len(target.shape) - 2:
        return
    whole = shard.parts if len(target.shape) > 2 else shard.parts[:-1]
    if partial := next((part for part in whole if part.size % height), None):
        raise ValueError(
            f"{mapping.sources[0].names[0]} has a part of {partial.size} rows, which is not whole blocks of {height}. "
            + WAY_OUT
        )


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
