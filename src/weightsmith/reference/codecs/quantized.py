"""A quantised weight as its components, and how they multiply out."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from weightsmith.checkpoint.quantization import WeightScheme
from weightsmith.reference.weight import Weight


@dataclass(frozen=True)
class Quantized:
    scheme: WeightScheme
    codes: Weight
    scale: Weight
    block: tuple[int, int]
    """The rows and columns that share a scale."""
    input_scale: Weight | None = None
    divisor: Weight | None = None
    """One number for the whole weight."""
    unpack: Callable[[Tensor], Tensor] | None = None
    """From rows of codes to the values that they stand for, where a code is not its own value."""

    @property
    def components(self) -> list[Weight]:
        return [self.codes, self.scale, *([self.divisor] if self.divisor else [])]

    def scale_rows(self, start: int, stop: int) -> tuple[int, int]:
        return start // self.block[0], (stop - 1) // self.block[0] + 1

    def multiply(self, codes: Tensor, scales: Tensor, divisor: Tensor | None, start: int, late: bool) -> Tensor:
        """The weight's rows from `start`, given their codes and the `scale_rows` that cover them.

        compressed-tensors divides the scales. If `late`, the products are divided, which may differ in the last bit.
        """
        height, width = self.block
        scales = scales if divisor is None or late else scales / divisor
        codes = self.unpack(codes) if self.unpack else codes
        rows = torch.arange(start, start + len(codes), device=codes.device) // height - start // height
        values = codes * scales[rows].repeat_interleave(width, 1)[:, : codes.shape[1]]
        return values / divisor if divisor is not None and late else values
