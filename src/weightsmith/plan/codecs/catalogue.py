"""What a codec must do to move quantised weights, and which ones a config calls for."""

from collections.abc import Mapping as ByName
from collections.abc import Sequence
from typing import Protocol

from weightsmith.checkpoint.quantization import Quantization
from weightsmith.plan.codecs.following import WAY_OUT, Following
from weightsmith.plan.codecs.rows import moves_rows, transposes
from weightsmith.plan.mapping import Mapping
from weightsmith.plan.nodes import Node


class Codec(Protocol):
    """`name` is always that of the plain weight. Methods raise ValueError for a module that is not whole."""

    label: str
    square_blocks: bool
    """Whether its scales can be transposed with the codes."""

    def holds(self, name: str, tensors: ByName[str, Node]) -> bool: ...

    def follow(self, mapping: Mapping, following: Following) -> None:
        """Adds the mappings that move codes and scales as `mapping` would move the plain weight."""


def codecs_for(quantization: Quantization | None) -> list[Codec]:
    if quantization is None:
        return []
    # Imported here, so that each new codec adds nothing to the start of a plain conversion.
    from weightsmith.plan.codecs.fp8 import Fp8Codec
    from weightsmith.plan.codecs.nvfp4 import Nvfp4Codec

    codecs: list[Codec] = []
    if quantization.nvfp4:
        codecs.append(Nvfp4Codec(quantization.nvfp4_inputs))
    if quantization.fp8:
        codecs.append(Fp8Codec(quantization.fp8))
    return codecs


def follow_codes(mapping: Mapping, codecs: Sequence[Codec], following: Following) -> None:
    """Adds the mapping to `following`, through its codec if it has one."""
    codec = _codec_of(mapping, codecs, following)
    if codec is None:
        following.found.mappings.append(mapping)
        return
    if mapping.split is not None or mapping.unstacked or not _ops_keep_codes(mapping, codec, following):
        raise ValueError(f"it is quantised, and the rule does more than join and stack it. {WAY_OUT}")
    if len(mapping.sources) > 1 and mapping.concat != len(mapping.targets[0].shape) - 2:
        raise ValueError(f"it is quantised, and is joined on another axis than its outputs. {WAY_OUT}")
    codec.follow(mapping, following)


def _ops_keep_codes(mapping: Mapping, codec: Codec, following: Following) -> bool:
    if not (ops := mapping.all_ops()):
        return True
    if mapping.ops and len(mapping.sources) > 1:
        return False
    if len(ops) == 1 and mapping.ops and transposes(ops[0]):
        return codec.square_blocks
    return following.spec.reorder_rows and len(mapping.targets[0].shape) == 2 and all(map(moves_rows, ops))


def _codec_of(mapping: Mapping, codecs: Sequence[Codec], following: Following) -> Codec | None:
    # Packed experts are published with no such ending.
    named = mapping.targets if len(mapping.sources[0].shape) == 3 else (*mapping.sources, *mapping.targets)
    weights = all(part.names[0].endswith("weight") for part in named)
    if not weights or len(mapping.sources[0].shape) < 2:
        return None
    found: dict[Codec | None, str] = {}
    for part in mapping.targets if following.backwards else mapping.sources:
        for name in part.names:
            codec = next((codec for codec in codecs if codec.holds(name, following.tensors)), None)
            if codec or name in following.tensors:  # One that is absent gets reported as missing.
                found[codec] = name
    if len(found) > 1:
        kinds = (f"{name} is {codec.label if codec else 'plain'}" for codec, name in found.items())
        raise ValueError(f"{' and '.join(kinds)}. {WAY_OUT}")
    return next(iter(found), None)
