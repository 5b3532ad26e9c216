"""FP8 codes, times one scale for the tensor, for each row, or for each block."""

from weightsmith.checkpoint.quantization import Quantization
from weightsmith.reference.binding import Binding
from weightsmith.reference.codecs.components import bind_grid, bind_input_scales, bind_scalars, holds
from weightsmith.reference.codecs.quantized import Quantized
from weightsmith.reference.codecs.regridding import bind_blocks_of_scales
from weightsmith.reference.stored import Stored
from weightsmith.reference.weight import Component


def bind_fp8(binding: Binding, stored: Stored, quantization: Quantization) -> list[Quantized] | None:
    scheme, header = quantization.fp8, binding.headers.get(stored.name_of(0))
    if scheme is None or not (holds(binding, stored, scheme.scale) or (header and header.dtype == "F8_E4M3")):
        return None
    codes = bind_grid(binding, stored, Component.CODES, "weight", (1, 1), ("F8_E4M3",))
    if scheme.strategy == "tensor":
        scales = bind_scalars(binding, stored, Component.SCALE, scheme.scale)
        blocks = [(part.rows, part.columns) for part in stored.parts]
    else:
        block = scheme.block if scheme.strategy == "block" else (1, stored.parts[0].columns)
        scales, block = bind_blocks_of_scales(binding, stored, scheme.scale, block)
        blocks = [block] * len(scales)
    inputs = bind_input_scales(binding, stored, "input_scale")
    return [Quantized(scheme, *each) for each in zip(codes, scales, blocks, inputs, strict=True)]
