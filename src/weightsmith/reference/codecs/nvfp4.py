"""NVFP4: two 4-bit codes to a byte, times an FP8 scale for every 16, divided by one global scale."""

import torch
from torch import Tensor

from weightsmith.checkpoint.quantization import Nvfp4Scheme, Quantization
from weightsmith.reference.binding import Binding
from weightsmith.reference.codecs.components import bind_grid, bind_input_scales, bind_scalars, holds
from weightsmith.reference.codecs.quantized import Quantized
from weightsmith.reference.stored import Stored
from weightsmith.reference.weight import Component

_GROUP = (1, 16)
_FP4 = [sign * value for sign in (1, -1) for value in (0.0, 0.5, 1, 1.5, 2, 3, 4, 6)]
_PAIRS = torch.tensor([[_FP4[byte & 15], _FP4[byte >> 4]] for byte in range(256)])


def bind_nvfp4(binding: Binding, stored: Stored, quantization: Quantization) -> list[Quantized] | None:
    if not (quantization.nvfp4 and any(holds(binding, stored, s) for s in ("weight_packed", "weight_global_scale"))):
        return None
    codes = bind_grid(binding, stored, Component.CODES, "weight_packed", (1, 2), ("U8",))
    scales = bind_grid(binding, stored, Component.SCALE, "weight_scale", _GROUP, ("F8_E4M3",))
    divisors = bind_scalars(binding, stored, Component.GLOBAL_SCALE, "weight_global_scale")
    inputs = bind_input_scales(binding, stored, "input_global_scale")
    return [
        Quantized(Nvfp4Scheme(), own_codes, scale, _GROUP, input_scale, divisor, unpack_fp4)
        for own_codes, scale, input_scale, divisor in zip(codes, scales, inputs, divisors, strict=True)
    ]


def unpack_fp4(codes: Tensor) -> Tensor:
    """Rows of bytes, low nibble first."""
    return _PAIRS.to(codes.device).index_select(0, codes.flatten().int().clamp(0, 255)).view(len(codes), -1)
