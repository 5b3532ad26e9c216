"""Finds the quantised tensors of a folder, and has each bound by its kind."""

from collections.abc import Callable

from weightsmith.checkpoint.quantization import Quantization
from weightsmith.reference.binding import Binding
from weightsmith.reference.codecs.fp8 import bind_fp8
from weightsmith.reference.codecs.nvfp4 import bind_nvfp4
from weightsmith.reference.codecs.quantized import Quantized
from weightsmith.reference.stored import Stored

Decoding = Callable[[Binding, Stored, Quantization], list[Quantized] | None]
"""Binds a tensor's components and describes each of its parts; None if the tensor is not of its kind."""

DECODINGS: tuple[Decoding, ...] = (bind_nvfp4, bind_fp8)


def bind_quantized(binding: Binding, scheme: Quantization) -> dict[str, Quantized]:
    """Add the components of each module that the folder holds quantised; returns them by weight."""
    found: dict[str, Quantized] = {}
    for stored in [stored for stored in binding.tensors() if len(stored.parts[0].shape) == 2]:
        parts = next(filter(None, (decoding(binding, stored, scheme) for decoding in DECODINGS)), [])
        found.update({part.codes.owner: part for part in parts})
    return found
