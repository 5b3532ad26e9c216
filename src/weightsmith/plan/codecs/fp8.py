"""FP8 codes in `weight`, times one scale for the tensor, for each row, or for each block."""

from collections.abc import Mapping as ByName
from functools import cache

from msgspec.structs import replace

from weightsmith.checkpoint.dtypes import FLOATS, numpy_dtype, parse_dtype
from weightsmith.checkpoint.quantization import Fp8Scheme
from weightsmith.checkpoint.tensors import Array, Shape
from weightsmith.plan.codecs.following import Following, sibling
from weightsmith.plan.codecs.grids import WHOLE_AXIS, gridded, refined
from weightsmith.plan.codecs.scaling import by_blocks, by_module, codes_of, part_of
from weightsmith.plan.mapping import Mapping
from weightsmith.plan.nodes import Derived, Node
from weightsmith.plan.ops import Cast
from weightsmith.support.deferred import np


class Fp8Codec:
    label = "fp8"
    suffixes: tuple[str, ...] = ("weight", "weight_scale", "weight_scale_inv", "input_scale")

    def __init__(self, scheme: Fp8Scheme) -> None:
        self.scheme = scheme
        self.square_blocks = scheme.strategy == "block" and scheme.block[0] == scheme.block[1]

    def holds(self, name: str, tensors: ByName[str, Node]) -> bool:
        return (name in tensors and tensors[name].dtype == "F8_E4M3") or sibling(name, self.scheme.scale) in tensors

    def decode(self, name: str, tensors: ByName[str, Node]) -> Node:
        values = _Fp8Values(codes_of(name, "weight", tensors, "F8_E4M3"))
        scales, strategy = part_of(name, self.scheme.scale, tensors, FLOATS), self.scheme.strategy
        if strategy == "tensor":
            return by_module(values, scales, np.multiply)
        return by_blocks(values, scales, self.scheme.block if strategy == "block" else (1, values.shape[-1]))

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


class _Fp8Values(Derived):
    __slots__ = ("table",)

    def __init__(self, codes: Node) -> None:
        self.child, self.label, self.shape, self.dtype = codes, "decode", codes.shape, "F32"
        self.table = _table(codes.dtype)

    def read(self, start: Shape, out: Array) -> None:
        out[...] = self.table.take(self.child.raw(start, out.shape))


@cache
def _table(dtype: str) -> Array:
    """The bits of each code's value as float32."""
    return np.arange(256, dtype=np.uint8).view(numpy_dtype(dtype)).astype(np.float32).view(np.uint32)
