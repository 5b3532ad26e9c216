"""FP8 codes in `weight`, times one scale for the tensor, for each row, or for each block."""

from collections.abc import Mapping as ByName

from msgspec.structs import replace

from weightsmith.checkpoint.dtypes import FLOATS, parse_dtype
from weightsmith.checkpoint.quantization import Fp8Scheme
from weightsmith.plan.codecs.following import Following, sibling
from weightsmith.plan.codecs.grids import WHOLE_AXIS, gridded, refined
from weightsmith.plan.mapping import Mapping
from weightsmith.plan.nodes import Node
from weightsmith.plan.ops import Cast


class Fp8Codec:
    label = "fp8"

    def __init__(self, scheme: Fp8Scheme) -> None:
        self.scheme = scheme
        self.square_blocks = scheme.strategy == "block" and scheme.block[0] == scheme.block[1]

    def holds(self, name: str, tensors: ByName[str, Node]) -> bool:
        return (name in tensors and tensors[name].dtype == "F8_E4M3") or sibling(name, self.scheme.scale) in tensors

    def follow(self, mapping: Mapping, following: Following) -> None:
        scheme, found, dtype = self.scheme, following.found, following.spec.scale_dtype
        widen = (Cast(parse_dtype(dtype)),) if dtype else ()
        found.mappings.append(replace(mapping, quantized=("F8_E4M3",)))
        if scheme.strategy == "tensor":
            found.mappings.append(following.scalars(mapping, scheme.scale, widen))
            if len(mapping.sources) > 1:
                found.warnings.append(
                    "fused FP8 parts keep one scale each; an engine whose kernel takes a single scale "
                    "requantises them after loading, as it does with the source"
                )
        else:
            block = scheme.block if scheme.strategy == "block" else (1, WHOLE_AXIS)
            scales = gridded(mapping, scheme.scale, block, FLOATS, following)
            scales = refined(mapping, scales, block, following) if scheme.strategy == "block" else scales
            found.mappings.append(replace(scales, ops=(*widen, *scales.ops)))
        found.mappings.append(replace(following.input_scales(mapping, "input_scale", widen), optional=True))
