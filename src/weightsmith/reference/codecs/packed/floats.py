"""Codes that are small floats: FP8, NVFP4 and MXFP4."""

import torch
from torch import Tensor

from weightsmith.checkpoint.packing.forms import Member
from weightsmith.checkpoint.packing.modules import PackedModule
from weightsmith.checkpoint.packing.scheme import Form
from weightsmith.reference.codecs.nvfp4 import unpack_fp4
from weightsmith.reference.codecs.packed.reading import grid_of, rows_of
from weightsmith.reference.codecs.packed.terms import Levels, Terms
from weightsmith.reference.storage import read_tensor

_E4M3, _E2M1 = Levels(-448, 448, 2**-10, 2**-4), Levels(-6, 6, 0.25, 0.25)
_E4M3_VALUES = torch.arange(256, dtype=torch.uint8).view(torch.float8_e4m3fn).float()


def fp8(module: PackedModule, expert: int, start: int, stop: int) -> Terms:
    """A table is several times faster than torch's cast."""
    stored = rows_of(module.parts[Member.CODES], module, expert, start, stop)
    codes = _E4M3_VALUES.index_select(0, stored.view(torch.uint8).flatten().int()).view(stored.shape)
    return Terms.of(
        codes, grid_of(module.parts[Member.SCALES], module, expert, start, stop), _E4M3, module.scheme.group
    )


def nvfp4(module: PackedModule, expert: int, start: int, stop: int) -> Terms:
    """compressed-tensors divides by its global scale, and ModelOpt multiplies."""
    scales, overall = grid_of(module.parts[Member.SCALES], module, expert, start, stop), _global_scale(module, expert)
    return _fp4(module, expert, start, stop, scales / overall if module.scheme.form is Form.NVFP4 else scales * overall)


def mxfp4(module: PackedModule, expert: int, start: int, stop: int) -> Terms:
    """A scale is a float's exponent alone, and 255 is NaN."""
    exponents = rows_of(module.parts[Member.SCALES], module, expert, start, stop)
    return _fp4(module, expert, start, stop, exponents.view(torch.float8_e8m0fnu).float())


def _fp4(module: PackedModule, expert: int, start: int, stop: int, scales: Tensor) -> Terms:
    codes = unpack_fp4(rows_of(module.parts[Member.CODES], module, expert, start, stop))
    return Terms.of(codes, scales, _E2M1, module.scheme.group)


def _global_scale(module: PackedModule, expert: int) -> Tensor:
    values = read_tensor(module.parts[Member.GLOBAL_SCALE]).float().flatten()
    return values[expert if len(values) > 1 else 0]
