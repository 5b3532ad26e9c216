"""Integer codes that run along rows: compressed-tensors', LLM.int8's and MLX's."""

from dataclasses import replace

import torch

from weightsmith.checkpoint.packing.forms import Member
from weightsmith.checkpoint.packing.modules import PackedModule
from weightsmith.reference.codecs.packed.reading import elements, fields, grid_of, rows_of
from weightsmith.reference.codecs.packed.terms import Levels, Terms
from weightsmith.reference.storage import read_tensor


def unsigned(bits: int) -> Levels:
    return Levels(0, 2**bits - 1)


def packed_int(module: PackedModule, expert: int, start: int, stop: int) -> Terms:
    """Codes and zero points are both stored with half their range added. The zero points are packed down columns."""
    parts, bits, span = module.parts, module.scheme.bits, (expert, start, stop)
    codes = fields(rows_of(parts[Member.CODES], module, *span), bits, module.shape[-1]).float()
    scales = grid_of(parts[Member.SCALES], module, *span)
    zeros = torch.full_like(scales, 2 ** (bits - 1))
    if (stored := parts.get(Member.ZEROS)) and stored.dtype == "I8":
        zeros += grid_of(stored, module, *span)
    elif stored:
        words, groups = stored.shape[-2:]
        first = start // 32  # Every 32 rows start at a whole word.
        count = min(-(stop // -32) * bits, words) - first * bits
        own = elements(stored, (expert * words + first * bits) * groups, count * groups).view(count, groups)
        zeros = fields(own.T, bits, stop - 32 * first).T[start - 32 * first :].float()
    return with_its_index(module, Terms.of(codes, scales, unsigned(bits), module.scheme.group, zeros))


def int8(module: PackedModule, expert: int, start: int, stop: int) -> Terms:
    parts, half, span = module.parts, 2 ** (module.scheme.bits - 1), (expert, start, stop)
    codes, scales = rows_of(parts[Member.CODES], module, *span).float(), grid_of(parts[Member.SCALES], module, *span)
    zeros = grid_of(parts[Member.ZEROS], module, *span) if Member.ZEROS in parts else None
    return with_its_index(module, Terms.of(codes, scales, Levels(-half, half - 1), module.scheme.group, zeros))


def llm_int8(module: PackedModule, expert: int, start: int, stop: int) -> Terms:
    """It stores each row's largest magnitude."""
    return replace(int8(module, expert, start, stop), factor=1 / 127)


def affine(module: PackedModule, expert: int, start: int, stop: int) -> Terms:
    parts, bits, span = module.parts, module.scheme.bits, (expert, start, stop)
    codes = fields(rows_of(parts[Member.CODES], module, *span), bits, module.shape[-1]).float()
    scales, biases = (grid_of(parts[part], module, *span) for part in (Member.SCALES, Member.BIASES))
    return Terms(codes, scales, None, biases, None, unsigned(bits))


def with_its_index(module: PackedModule, terms: Terms) -> Terms:
    return terms.indexed(read_tensor(module.parts[Member.GROUPS]).long()) if Member.GROUPS in module.parts else terms
