"""Finds the quantised tensors of a folder, binds their codes and scales, and multiplies them out."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from weightsmith.checkpoint.dtypes import FLOATS
from weightsmith.checkpoint.quantization import Fp8Scheme, Quantization
from weightsmith.reference.binding import Binding, Buffer, Stored
from weightsmith.reference.model import Weight

_GROUP = 16
_FP4 = [sign * value for sign in (1, -1) for value in (0, 0.5, 1, 1.5, 2, 3, 4, 6)]
_FP4_PAIRS = torch.tensor([[_FP4[byte & 15], _FP4[byte >> 4]] for byte in range(256)])


@dataclass(frozen=True)
class Quantized:
    """The components of one weight. Each is a logical weight too, so that it can be judged and repaired."""

    codes: Weight
    scale: Weight
    block: tuple[int, int]
    """The rows and columns that share a scale."""
    divisor: Weight | None = None
    """NVFP4's global scale."""
    input_scale: Weight | None = None

    @property
    def components(self) -> list[Weight]:
        return [self.codes, self.scale, *([self.divisor] if self.divisor else [])]

    def scale_rows(self, start: int, stop: int) -> tuple[int, int]:
        return start // self.block[0], (stop - 1) // self.block[0] + 1

    def multiply(self, codes: Tensor, scales: Tensor, divisor: Tensor | None, start: int) -> Tensor:
        """The weight's rows from `start`, given their codes and the `scale_rows` that cover them."""
        height, width = self.block
        if divisor is not None:
            codes = _FP4_PAIRS.to(codes.device)[codes.int().clamp(0, 255)].flatten(1)
        rows = torch.arange(start, start + len(codes), device=codes.device) // height - start // height
        values = codes * scales[rows].repeat_interleave(width, 1)[:, : codes.shape[1]]
        return values if divisor is None else values / divisor


def bind_quantized(binding: Binding, scheme: Quantization) -> dict[str, Quantized]:
    """Add the components of each module that the folder holds quantised; returns them by weight."""
    found: dict[str, Quantized] = {}
    for stored in list(binding.tensors()):
        if len(stored.parts[0].shape) != 2:
            continue
        codes = binding.headers.get(stored.name_of(0))
        if scheme.nvfp4 and (_has(binding, stored, "weight_packed") or _has(binding, stored, "weight_global_scale")):
            found.update(_bind_nvfp4(binding, stored))
        elif scheme.fp8 and (_has(binding, stored, scheme.fp8.scale) or (codes and codes.dtype == "F8_E4M3")):
            found.update(_bind_fp8(binding, stored, scheme.fp8))
    return found


def _bind_fp8(binding: Binding, stored: Stored, scheme: Fp8Scheme) -> dict[str, Quantized]:
    codes = _bind_grid(binding, stored, "codes", "weight", (1, 1), ("F8_E4M3",))
    if scheme.strategy == "tensor":
        scales = _bind_scalars(binding, stored, "scale", scheme.scale)
        blocks = [(part.rows, part.columns) for part in stored.parts]
    else:
        block = scheme.block if scheme.strategy == "block" else (1, stored.parts[0].columns)
        scales = _bind_grid(binding, stored, "scale", scheme.scale, block, FLOATS)
        blocks = [block] * len(scales)
    inputs = _bind_input_scales(binding, stored, "input_scale")
    return {
        part.name: Quantized(codes[i], scales[i], blocks[i], None, inputs[i]) for i, part in enumerate(stored.parts)
    }


def _bind_nvfp4(binding: Binding, stored: Stored) -> dict[str, Quantized]:
    codes = _bind_grid(binding, stored, "codes", "weight_packed", (1, 2), ("U8",))
    scales = _bind_grid(binding, stored, "scale", "weight_scale", (1, _GROUP), ("F8_E4M3",))
    divisors = _bind_scalars(binding, stored, "global scale", "weight_global_scale")
    if binding.engine and stored.parts[0].experts and not _quantizes_inputs(binding):
        # The engine registers these for weight-only experts too, and never fills or reads them.
        shape = binding.stored[divisors[0].name].local_shape(1)
        binding.buffers.append(Buffer(_name(stored, "input_global_scale"), shape, None))
        inputs: list[Weight | None] = [None] * len(codes)
    else:
        inputs = _bind_input_scales(binding, stored, "input_global_scale")
    return {
        part.name: Quantized(codes[i], scales[i], (1, _GROUP), divisors[i], inputs[i])
        for i, part in enumerate(stored.parts)
    }


def _bind_grid(
    binding: Binding, stored: Stored, role: str, suffix: str, block: tuple[int, int], dtypes: tuple[str, ...]
) -> list[Weight]:
    """A tensor with one entry for each block of the weight."""
    parts = []
    for part in stored.parts:
        shape = (math.ceil(part.rows / block[0]), math.ceil(part.columns / block[1]))
        split = None if part.split == "columns" and block[1] >= part.columns else part.split
        heads = part.heads if block[0] == 1 or part.split == "shared heads" else 0
        rotary = part.rotary if block[0] == 1 else 0
        parts.append(Weight(f"{part.name}:{role}", shape, split, heads, part.experts, rotary))
    padded = stored.rows and math.ceil(stored.rows / block[0])
    binding.put(
        replace(
            stored,
            name=_name(stored, suffix),
            parts=tuple(parts),
            order=stored.order if block[0] == 1 else None,
            rows=padded,
            zero_padding=stored.zero_padding and role == "codes",
            float32=None,
            dtypes=dtypes,
        )
    )
    return parts


def _bind_scalars(binding: Binding, stored: Stored, role: str, suffix: str) -> list[Weight]:
    """A tensor with one entry for each part and expert. A published one may share an entry between them."""
    name = _name(stored, suffix)
    parts = [Weight(f"{part.name}:{role}", (1,), experts=part.experts) for part in stored.parts]
    experts = 0 if stored.per_expert else parts[0].experts
    shape: tuple[int, ...] = ((experts, len(parts)) if len(parts) > 1 else (experts,)) if experts else (len(parts),)
    header = binding.headers.get(name.replace("{e}", "0"))
    if header and not binding.engine and header.shape in ((), (1,), shape[:1], (*shape[:1], 1)):
        shape = header.shape

    def spread(values: Tensor) -> Tensor:
        return values.reshape(len(values) if experts and values.ndim else 1, -1).expand(experts or 1, len(parts))

    binding.put(Stored(name, tuple(parts), shape=shape, arrange=spread))
    return parts


def _bind_input_scales(binding: Binding, stored: Stored, suffix: str) -> list[Weight | None]:
    if _has(binding, stored, suffix):
        return [*_bind_scalars(binding, stored, "input scale", suffix)]
    return [None] * len(stored.parts)


def _quantizes_inputs(binding: Binding) -> bool:
    groups = binding.config.values["quantization_config"]["config_groups"].values()
    return any(group.get("input_activations") and group["weights"]["num_bits"] == 4 for group in groups)


def _name(stored: Stored, suffix: str) -> str:
    if stored.name.endswith("weight"):
        return stored.name.removesuffix("weight") + suffix
    return stored.name if suffix == "weight" else f"{stored.name}_{suffix.removeprefix('weight_')}"


def _has(binding: Binding, stored: Stored, suffix: str) -> bool:
    return _name(stored, suffix).replace("{e}", "0") in binding.headers
