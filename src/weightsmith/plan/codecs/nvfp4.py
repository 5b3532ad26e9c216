"""NVFP4: two 4-bit codes to a byte, times an FP8 scale for every 16, divided by one global scale."""

from collections.abc import Mapping as ByName
from functools import cache

from msgspec.structs import replace

from weightsmith.checkpoint.dtypes import FLOATS
from weightsmith.checkpoint.tensors import Array, Shape
from weightsmith.plan.codecs.following import WAY_OUT, Following, sibling
from weightsmith.plan.codecs.grids import gridded
from weightsmith.plan.codecs.scaling import by_blocks, by_module, codes_of, part_of
from weightsmith.plan.mapping import Filled, Mapping
from weightsmith.plan.nodes import Derived, Node
from weightsmith.support.deferred import np

_GROUP = 16


class Nvfp4Codec:
    label = "nvfp4"
    square_blocks = False
    suffixes: tuple[str, ...] = ("weight_packed", "weight_scale", "weight_global_scale", "input_global_scale")

    def __init__(self, quantizes_inputs: bool) -> None:
        self.quantizes_inputs = quantizes_inputs

    def holds(self, name: str, tensors: ByName[str, Node]) -> bool:
        return sibling(name, "weight_packed") in tensors

    def decode(self, name: str, tensors: ByName[str, Node]) -> Node:
        values = _Fp4Values(codes_of(name, "weight_packed", tensors, "U8"))
        scaled = by_blocks(values, part_of(name, "weight_scale", tensors, ("F8_E4M3",)), (1, _GROUP))
        return by_module(scaled, part_of(name, "weight_global_scale", tensors, FLOATS), np.divide)

    def follow(self, mapping: Mapping, following: Following) -> None:
        if mapping.sources[0].shape[-1] % _GROUP:
            raise ValueError(f"NVFP4 needs a multiple of {_GROUP} inputs, found {list(mapping.sources[0].shape)}")
        found, unused_scale = following.found, following.spec.expert_input_scale
        agree = f"the global scales of fused parts must be equal, as the kernel takes one. {WAY_OUT}"
        found.mappings += [
            gridded(mapping, "weight_packed", (1, 2), ("U8",), following),
            gridded(mapping, "weight_scale", (1, _GROUP), ("F8_E4M3",), following),
            replace(following.scalars(mapping, "weight_global_scale", ()), agree=agree),
        ]
        inputs = following.scalars(mapping, "input_global_scale", ())
        if self.quantizes_inputs:
            found.mappings.append(inputs)
        elif len(mapping.targets[0].shape) == 3 and unused_scale is not None:
            target = inputs.targets[0]
            placement = inputs.placement(target)
            found.fills.append(Filled(mapping.where, target.names[0], unused_scale, target.shape, "F32", placement))


class _Fp4Values(Derived):
    """The low four bits of a byte come first."""

    __slots__ = ()

    def __init__(self, codes: Node) -> None:
        self.child, self.label = codes, "decode"
        self.shape, self.dtype = (*codes.shape[:-1], codes.shape[-1] * 2), "F32"

    def read(self, start: Shape, out: Array) -> None:
        skip, columns = start[-1] % 2, out.shape[-1]
        packed = self.child.raw((*start[:-1], start[-1] // 2), (*out.shape[:-1], (skip + columns + 1) // 2))
        codes = np.stack([packed & 15, packed >> 4], axis=-1).reshape(*out.shape[:-1], -1)
        out[...] = _table().take(codes[..., skip : skip + columns])


@cache
def _table() -> Array:
    """The bits of each code's value as float32."""
    magnitudes = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6], np.float32)
    return np.concatenate([magnitudes, -magnitudes]).view(np.uint32)
