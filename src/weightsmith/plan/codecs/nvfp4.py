"""NVFP4: two 4-bit codes to a byte, times an FP8 scale for every 16, divided by one global scale."""

from collections.abc import Mapping as ByName

from msgspec.structs import replace

from weightsmith.plan.codecs.following import WAY_OUT, Following, sibling
from weightsmith.plan.codecs.grids import gridded
from weightsmith.plan.mapping import Filled, Mapping
from weightsmith.plan.nodes import Node

_GROUP = 16


class Nvfp4Codec:
    label = "nvfp4"
    square_blocks = False

    def __init__(self, quantizes_inputs: bool) -> None:
        self.quantizes_inputs = quantizes_inputs

    def holds(self, name: str, tensors: ByName[str, Node]) -> bool:
        return sibling(name, "weight_packed") in tensors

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
