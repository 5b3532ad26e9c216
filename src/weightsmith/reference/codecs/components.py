"""The codes and scales of a quantised weight. Each is a logical weight too, so that it can be judged and repaired."""

import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from functools import cache

import torch
from torch import Tensor

from weightsmith.checkpoint.comparing import unequal
from weightsmith.checkpoint.tensors import Table
from weightsmith.reference.binding import Binding
from weightsmith.reference.codecs.holding import holding
from weightsmith.reference.codecs.quantized import Quantized
from weightsmith.reference.mistakes import Mistake, Problem
from weightsmith.reference.stored import Stored
from weightsmith.reference.weight import Component, Weight

_SHIFTED = (
    "the parts of {} are not whole blocks of {} rows. Each was judged with its own scales, but the engine's kernel "
    "applies the wrong ones after a partial block, as it does with the source. Convert with --dequantize."
)


def holds(binding: Binding, stored: Stored, suffix: str) -> bool:
    return component_name(stored, suffix).replace("{e}", "0") in binding.headers


def component_name(stored: Stored, suffix: str) -> str:
    if stored.name.endswith("weight"):
        return stored.name.removesuffix("weight") + suffix
    return stored.name if suffix == "weight" else f"{stored.name}_{suffix.removeprefix('weight_')}"


def bind_grid(
    binding: Binding, stored: Stored, component: Component, suffix: str, block: tuple[int, int], dtypes: tuple[str, ...]
) -> list[Weight]:
    """A tensor with one entry for each block of the weight."""
    regridded = component is Component.SCALE and holding(stored).finer_block  # Ranks then get it whole.

    @cache  # So that a stand-in which comes twice stays one.
    def on_grid(weight: Weight, block: tuple[int, int]) -> Weight:
        shape = math.ceil(weight.rows / block[0]), math.ceil(weight.columns / block[1])
        return replace(
            _component(weight, component, shape),
            split=None if regridded or (weight.split == "columns" and block[1] >= weight.columns) else weight.split,
            heads=weight.heads if block[0] == 1 or weight.split == "shared heads" else 0,
            rotary=weight.rotary if block[0] == 1 else 0,
        )

    parts, as_stored = [on_grid(part, block) for part in stored.parts], block[::-1] if stored.transposed else block
    in_whole_blocks = not stored.rows and not any(each.rows % as_stored[0] for each in stored.stand_ins[:-1])
    binding.put(
        replace(
            stored,
            name=component_name(stored, suffix),
            parts=tuple(parts),
            cut=tuple(on_grid(each, as_stored) for each in stored.stand_ins) if in_whole_blocks else (),
            transposed=stored.transposed and in_whole_blocks,
            order=stored.order if block[0] == 1 else None,
            rows=stored.rows and math.ceil(stored.rows / block[0]),
            zero_padding=stored.zero_padding and component is Component.CODES,
            float32=None,
            dtypes=dtypes,
        )
    )
    return parts


def bind_scalars(binding: Binding, stored: Stored, component: Component, suffix: str) -> list[Weight]:
    """A tensor with one entry for each part and expert. A published one may share an entry between them.

    An engine repeats a part's entry for each projection that it sees in that part.
    """
    name, parts = component_name(stored, suffix), [_component(part, component, (1,)) for part in stored.parts]
    experts, shape = 0 if stored.per_expert else parts[0].experts, stored.scalars_shape
    if holding(stored).one_module or (holding(stored).joint_input and suffix == "input_scale"):
        shape = (experts or 1,)
    elif binding.scale_for_each_part and len(owners := stored.owners) > len(parts):
        order, cut = torch.tensor(list(map(owners.index, range(len(parts))))), tuple(parts[i] for i in owners)
        binding.put(Stored(name, tuple(parts), order, cut=cut, stages=stored.stages, slots=stored.slots))
        return parts
    header = binding.headers.get(name.replace("{e}", "0"))
    if header and not binding.scale_for_each_part and header.shape in ((), (1,), shape[:1], (*shape[:1], 1)):
        shape = header.shape

    def spread(values: Tensor) -> Tensor:
        return values.reshape(len(values) if experts and values.ndim else 1, -1).expand(experts or 1, len(parts))

    binding.put(Stored(name, tuple(parts), shape=shape, arrange=spread, stages=stored.stages, slots=stored.slots))
    return parts


def bind_input_scales(binding: Binding, stored: Stored, suffix: str) -> list[Weight | None]:
    """Unless the layout has declared the tensor a buffer, which the maths never reads."""
    name = component_name(stored, suffix)
    if holds(binding, stored, suffix) and not (
        stored.parts[0].experts and any(b.name == name for b in binding.buffers)
    ):
        return [*bind_scalars(binding, stored, Component.INPUT_SCALE, suffix)]
    return [None] * len(stored.parts)


def scale_problems(
    binding: Binding, quantized: Mapping[str, Quantized], first_rank: Table, unreadable: Collection[str]
) -> Iterator[Problem]:
    """What fusing or splitting must not do to quantised weights."""
    for stored in binding.tensors():
        found = quantized.get(stored.parts[0].name)
        if found is None or any(weight.name in unreadable for weight in found.components):
            continue
        ranks = stored.over(binding.ranks)
        cut = len(found.scale.shape) == 2 and not holding(stored).finer_block and _cuts_blocks(stored, found, ranks)
        if cut and holding(stored).partial_blocks and ranks == 1 and _has_room(stored, found.block[0]):
            warning = _SHIFTED.format(stored.name.split(".")[-2], found.block[0])
            binding.warnings += [] if warning in binding.warnings else [warning]
        elif cut:
            scales, (height, width) = binding.stored[found.scale.name], found.block
            explanation = f"has blocks of {height} x {width}, which do not line up with the parts or ranks"
            yield Problem(scales.name_of(0), Mistake.SCALE_BLOCKS, explanation, scales.parts)
        if found.divisor and binding.scale_for_each_part and len(stored.parts) > 1:
            divisors = binding.stored[found.divisor.name]
            values = first_rank[divisors.name].read()
            if unequal(values, values[..., :1].repeat(values.shape[-1], -1)).any():
                explanation = "differs between the fused parts, and the engine applies one value to all of them"
                yield Problem(divisors.name, Mistake.UNEQUAL_SCALES, explanation, divisors.parts)


def _has_room(stored: Stored, height: int) -> bool:
    """Whether the whole has as many blocks as its parts have between them."""
    rows = [part.rows for part in stored.parts]
    return sum(math.ceil(count / height) for count in rows) == math.ceil(sum(rows) / height)


def _cuts_blocks(stored: Stored, quantized: Quantized, ranks: int) -> bool:
    height, width = quantized.block
    *bands, last = stored.bands(ranks)
    ends = [part.rows for part in stored.parts[:-1]]
    if ranks > 1:
        ends += [band.local_rows for band in (*bands, last) if band is not last or band.local_rows < band.weight.rows]
    if any(rows % height for rows in ends):
        return True
    return ranks > 1 and quantized.scale.split == "columns" and stored.local_size(ranks)[1] % width != 0


def _component(weight: Weight, component: Component, shape: tuple[int, ...]) -> Weight:
    return Weight(
        component.of(weight.name), shape, experts=weight.experts, component=component, component_of=weight.name
    )
