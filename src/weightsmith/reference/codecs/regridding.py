"""Block scales on another grid than their logical weights have: one that spans parts, or a finer one."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields, replace

import torch

from weightsmith.checkpoint.comparing import same_values
from weightsmith.checkpoint.dtypes import FLOATS
from weightsmith.checkpoint.tensors import Shape
from weightsmith.reference.binding import Binding
from weightsmith.reference.codecs.components import bind_grid
from weightsmith.reference.codecs.holding import holding
from weightsmith.reference.codecs.quantized import Quantized
from weightsmith.reference.mistakes import Mistake, Problem
from weightsmith.reference.placement import Gathered
from weightsmith.reference.storage import in_memory, read_tensor
from weightsmith.reference.stored import Stored
from weightsmith.reference.weight import Component, Weight

Block = tuple[int, int]


@dataclass(frozen=True, eq=False)
class _Spanning(Stored):
    """Scales of which each stored row serves several logical ones."""

    grid_rows: int = 0

    def local_shape(self, ranks: int) -> Shape:
        *experts, _, columns = super().local_shape(ranks)
        return (*experts, self.grid_rows, columns)


def bind_blocks_of_scales(binding: Binding, stored: Stored, suffix: str, block: Block) -> tuple[list[Weight], Block]:
    """Each part's scales, and the block that one of them covers.

    A module that was quantised as a whole has blocks that know nothing of its parts, nor of the order of its rows.
    Each part then gets lower blocks, as many rows as always lie in one stored block.
    """
    height, rows = block[0], sum(part.rows for part in stored.parts)
    whole = not binding.scale_for_each_part or holding(stored).one_module or stored.order is not None
    if height == 1 or not whole or (stored.order is None and not any(p.rows % height for p in stored.parts[:-1])):
        return bind_grid(binding, stored, Component.SCALE, suffix, block, FLOATS), block
    stored_block = (torch.arange(rows) if stored.order is None else stored.order) // height
    edges = (stored_block.diff().nonzero().flatten() + 1).tolist()
    lower = math.gcd(height, *edges, *(part.rows for part in stored.parts[:-1]))
    scales = bind_grid(binding, stored, Component.SCALE, suffix, (lower, block[1]), FLOATS)
    plain = {field.name: getattr(binding.stored[scales[0].name], field.name) for field in fields(Stored)}
    spanning = _Spanning(**plain, grid_rows=math.ceil(rows / height))
    binding.put(replace(spanning, order=None, arrange=lambda grid: grid[..., stored_block[::lower], :]))
    return scales, (lower, block[1])


def coarsen(binding: Binding, quantized: Mapping[str, Quantized], gathered: Gathered) -> None:
    """Gives every rank the whole scales of each tensor that has a `finer_block`, on the config's own grid."""
    for stored in list(binding.tensors()):
        if (side := holding(stored).finer_block) and (found := quantized.get(stored.parts[0].name)):
            scales = binding.stored[found.scale.name]
            repeats, by_rows = (found.block[0] // side, found.block[1] // side), stored.parts[0].split != "columns"
            problems = list(_coarsen(scales, repeats, by_rows, gathered))
            gathered.problems += [replace(problem, weights=scales.parts) for problem in problems]
            gathered.broken.update(scales.name for problem in problems if problem.unreadable)


def _coarsen(scales: Stored, repeats: Block, by_rows: bool, gathered: Gathered) -> Iterator[Problem]:
    name, first, ranks, parts = scales.name, scales.stand_ins[0], len(gathered.ranks), len(scales.stand_ins)
    pieces = [table[name] for table in gathered.ranks if name in table]
    if len(pieces) < ranks:
        yield Problem(name, Mistake.MISSING, f"is missing on {ranks - len(pieces)} of {ranks} ranks", unreadable=True)
        return
    rows, columns = first.rows * repeats[0], first.columns * repeats[1]
    shape = (first.experts, parts * rows // ranks, columns) if by_rows else (first.experts, rows, columns // ranks)
    if odd := next((piece for piece in pieces if piece.shape != shape or piece.dtype not in FLOATS), None):
        explanation = f"is {odd.dtype} {list(odd.shape)}, expected floats of {list(shape)}: the engine's finer blocks"
        yield Problem(name, Mistake.SHAPE, explanation, unreadable=True)
        return
    values = [
        read_tensor(piece).float().unflatten(1, (parts, -1)) for piece in pieces
    ]  # [experts, parts, rows, columns]
    fine = torch.cat(values, 2 if by_rows else 3).flatten(1, 2)
    coarse = fine[:, :: repeats[0], :: repeats[1]]
    again = coarse.repeat_interleave(repeats[0], 1).repeat_interleave(repeats[1], 2)
    if not same_values(in_memory(name, "F32", fine), in_memory(name, "F32", again)):
        yield Problem(name, Mistake.REPLICAS_DIFFER, "has scales that differ within one block of the config's size")
    whole = in_memory(name, "F32", coarse)
    for table in gathered.ranks:
        table[name] = whole
