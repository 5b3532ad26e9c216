"""GPTQ and AWQ, which store a matrix with its inputs first."""

import torch
from torch import Tensor

from weightsmith.checkpoint.packing.forms import Member
from weightsmith.checkpoint.packing.modules import PackedModule
from weightsmith.checkpoint.packing.scheme import Form
from weightsmith.reference.codecs.packed.integers import unsigned, with_its_index
from weightsmith.reference.codecs.packed.reading import fields, turned
from weightsmith.reference.codecs.packed.terms import Terms

_AWQ_NIBBLES = (0, 4, 1, 5, 2, 6, 3, 7)
"""For each of a word's eight outputs, the nibble that holds it."""


def gptq(module: PackedModule, expert: int, start: int, stop: int) -> Terms:
    """Codes are packed along the inputs, and zero points along the outputs. The first version stores those less 1."""
    scheme = module.scheme
    codes = fields(turned(module, Member.CODES)[start:stop], scheme.bits, module.shape[1]).float()
    first = start // 32  # Every 32 outputs start at a whole word.
    words = turned(module, Member.ZEROS)[first * scheme.bits : -(stop // -32) * scheme.bits]
    zeros = fields(words.T, scheme.bits, stop - 32 * first).T[start - 32 * first :].float() + (scheme.form is Form.GPTQ)
    terms = Terms.of(
        codes, turned(module, Member.SCALES)[start:stop].float(), unsigned(scheme.bits), scheme.group, zeros
    )
    return with_its_index(module, terms)


def awq(module: PackedModule, expert: int, start: int, stop: int) -> Terms:
    """Codes and zero points are both packed along the outputs."""
    codes, zeros = (_outputs(turned(module, part), start, stop) for part in (Member.CODES, Member.ZEROS))
    scales = turned(module, Member.SCALES)[start:stop].float()
    return Terms.of(codes, scales, unsigned(4), module.scheme.group, zeros)


def _outputs(words: Tensor, start: int, stop: int) -> Tensor:
    shifts = 4 * torch.tensor(_AWQ_NIBBLES, dtype=torch.int32)[:, None]
    nibbles = (words[start // 8 : -(stop // -8), None] >> shifts).bitwise_and_(15).flatten(0, 1)
    return nibbles[start % 8 :][: stop - start].float()
