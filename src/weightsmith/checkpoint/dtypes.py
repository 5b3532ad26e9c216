"""Encodings. Everywhere in the code a dtype is an encoding's name, such as `BF16`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING, Any, TypeAlias, Union

from msgspec import Struct

from weightsmith.support.errors import InputError

if TYPE_CHECKING:
    import numpy as np
    import torch

DType: TypeAlias = Union[str, "torch.dtype"]
"""What a caller may give as `dtype=`."""


class Encoding(Struct, frozen=True):
    """`elements` neighbours in a row take `nbytes` together: 1 in 2 for BF16, more for a block format."""

    name: str
    long_name: str
    """As numpy, torch and config.json spell it."""
    nbytes: int
    elements: int = 1

    def size_of(self, shape: Sequence[int]) -> int:
        return math.prod(shape) // self.elements * self.nbytes


_SAFETENSORS = (
    Encoding("F64", "float64", 8),
    Encoding("F32", "float32", 4),
    Encoding("F16", "float16", 2),
    Encoding("BF16", "bfloat16", 2),
    Encoding("F8_E4M3", "float8_e4m3fn", 1),
    Encoding("F8_E5M2", "float8_e5m2", 1),
    Encoding("F8_E4M3FNUZ", "float8_e4m3fnuz", 1),
    Encoding("F8_E5M2FNUZ", "float8_e5m2fnuz", 1),
    Encoding("F8_E8M0", "float8_e8m0fnu", 1),
    Encoding("C64", "complex64", 8),
    Encoding("I64", "int64", 8),
    Encoding("I32", "int32", 4),
    Encoding("I16", "int16", 2),
    Encoding("I8", "int8", 1),
    Encoding("U64", "uint64", 8),
    Encoding("U32", "uint32", 4),
    Encoding("U16", "uint16", 2),
    Encoding("U8", "uint8", 1),
    Encoding("BOOL", "bool", 1),
)
_GGML_BLOCKS = {
    32: {"Q4_0": 18, "Q4_1": 20, "Q5_0": 22, "Q5_1": 24, "Q8_0": 34, "Q8_1": 36, "IQ4_NL": 18, "MXFP4": 17},
    64: {"NVFP4": 36, "Q2_0": 18},
    128: {"Q1_0": 18},
    256: {
        "Q2_K": 84, "Q3_K": 110, "Q4_K": 144, "Q5_K": 176, "Q6_K": 210, "Q8_K": 292, "TQ1_0": 54, "TQ2_0": 66,
        "IQ1_S": 50, "IQ1_M": 56, "IQ2_XXS": 66, "IQ2_XS": 74, "IQ2_S": 82, "IQ3_XXS": 98, "IQ3_S": 110, "IQ4_XS": 136,
    },
}  # fmt: skip
"""A block's bytes, by the number of its elements."""
_GGML = [Encoding(name, name, size, count) for count, sizes in _GGML_BLOCKS.items() for name, size in sizes.items()]
IN_SAFETENSORS = frozenset(encoding.name for encoding in _SAFETENSORS)
ENCODINGS = {encoding.name: encoding for encoding in (*_SAFETENSORS, *_GGML)}
"""Every encoding that a container may give. One with blocks can be moved in whole rows, and needs a codec for more."""
LONG_NAME = {name: encoding.long_name for name, encoding in ENCODINGS.items()}
SHORT_NAME = {long: short for short, long in LONG_NAME.items()}
ITEMSIZE = {name: encoding.nbytes for name, encoding in ENCODINGS.items() if encoding.elements == 1}
"""For the encodings that store each element by itself."""
FLOATS = ("F64", "F32", "F16", "BF16")
"""The types that hold plain weights; 8-bit floats are quantisation codes."""

_SPELLINGS = {"fp32": "F32", "float": "F32", "fp16": "F16", "half": "F16", "fp64": "F64", "double": "F64"}


def parse_dtype(given: DType, allowed: tuple[str, ...] = FLOATS) -> str:
    """The dtype that a user means by `bfloat16`, `bf16` or `torch.bfloat16`, be that text or torch's own object."""
    word = str(given).strip().lower().removeprefix("torch.")
    dtype = SHORT_NAME.get(word) or _SPELLINGS.get(word) or word.upper()
    if dtype not in allowed:
        known = ", ".join(LONG_NAME[name] for name in allowed)
        is_narrow = allowed == FLOATS and word.startswith(("int", "q", "nf4", "affine"))
        advice = ". For fewer bits, `convert` has --quantize." if is_narrow else ""
        raise InputError(f"unknown dtype {str(given)!r}: use one of {known}{advice}")
    return dtype


@cache
def numpy_dtype(dtype: str) -> np.dtype[Any]:
    import ml_dtypes
    import numpy as np

    return np.dtype(getattr(ml_dtypes, LONG_NAME[dtype], LONG_NAME[dtype]))
