"""bitsandbytes' 4 bits: codes that index a table, in blocks that run on from row to row."""

import math

import torch
from msgspec import structs

from weightsmith.checkpoint.packing.forms import Member, quant_state
from weightsmith.checkpoint.packing.modules import PackedModule
from weightsmith.checkpoint.packing.scheme import Form
from weightsmith.reference.codecs.packed.reading import elements
from weightsmith.reference.codecs.packed.terms import Levels, Terms
from weightsmith.reference.storage import read_tensor

_LEVELS = {Form.NF4: Levels(-1, 1, 0.056, 0.22), Form.FP4: Levels(-1, 1, 0.084, 0.25)}


def four_bit_table(module: PackedModule, expert: int, start: int, stop: int) -> Terms:
    parts, state, (height, columns) = module.parts, quant_state(module.parts), module.shape[-2:]
    first, count, size = (expert * height + start) * columns, (stop - start) * columns, state["blocksize"]
    data = elements(structs.replace(parts[Member.CODES], dtype="U8"), first // 2, (first % 2 + count + 1) // 2)
    table = read_tensor(parts[Member.LEVELS]).float()
    pairs = torch.cartesian_prod(table, table)  # The high nibble comes first.
    codes = pairs.index_select(0, data.int()).flatten()[first % 2 :][:count].view(-1, columns)
    # Where blocks span rows, each group here is the part that always lies in one block.
    blocks = torch.arange(first, first + count, math.gcd(columns, size)).view(stop - start, -1) // size
    low = first // size
    scales, errors = elements(parts[Member.SCALES], low, int(blocks[-1, -1]) + 1 - low)[blocks - low], None
    if Member.NESTED_SCALES in parts:
        levels = read_tensor(parts[Member.NESTED_LEVELS]).float()
        outer = read_tensor(parts[Member.NESTED_SCALES]).float()[blocks // state["nested_blocksize"]]
        scales, errors = levels[scales.long()] * outer + state["nested_offset"], outer * levels.diff().abs().max()
    return Terms(codes, scales.float(), None, None, errors, _LEVELS[module.scheme.form])
