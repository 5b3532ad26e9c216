"""Element types. Everywhere in the code a dtype is its safetensors name, such as `BF16`."""

from __future__ import annotations

from functools import cache
from typing import TYPE_CHECKING, Any

from weightsmith.support.errors import InputError

if TYPE_CHECKING:
    import numpy as np

# safetensors name: (the name in numpy, torch and config.json; bytes per element)
_TYPES = {
    "F64": ("float64", 8),
    "F32": ("float32", 4),
    "F16": ("float16", 2),
    "BF16": ("bfloat16", 2),
    "F8_E4M3": ("float8_e4m3fn", 1),
    "F8_E5M2": ("float8_e5m2", 1),
    "F8_E8M0": ("float8_e8m0fnu", 1),
    "C64": ("complex64", 8),
    "I64": ("int64", 8),
    "I32": ("int32", 4),
    "I16": ("int16", 2),
    "I8": ("int8", 1),
    "U64": ("uint64", 8),
    "U32": ("uint32", 4),
    "U16": ("uint16", 2),
    "U8": ("uint8", 1),
    "BOOL": ("bool", 1),
}
LONG_NAME = {short: long for short, (long, _) in _TYPES.items()}
SHORT_NAME = {long: short for short, long in LONG_NAME.items()}
ITEMSIZE = {short: size for short, (_, size) in _TYPES.items()}
FLOATS = ("F64", "F32", "F16", "BF16")
"""The types that hold plain weights; 8-bit floats are quantisation codes."""

_SPELLINGS = {"fp32": "F32", "float": "F32", "fp16": "F16", "half": "F16", "fp64": "F64", "double": "F64"}


def parse_dtype(text: str, allowed: tuple[str, ...] = FLOATS) -> str:
    """The dtype that a user means by `bfloat16`, `bf16` or `torch.bfloat16`."""
    word = text.strip().lower().removeprefix("torch.")
    dtype = SHORT_NAME.get(word) or _SPELLINGS.get(word) or word.upper()
    if dtype not in allowed:
        raise InputError(f"unknown dtype {text!r}: use one of {', '.join(LONG_NAME[d] for d in allowed)}")
    return dtype


@cache
def numpy_dtype(dtype: str) -> np.dtype[Any]:
    import ml_dtypes
    import numpy as np

    return np.dtype(getattr(ml_dtypes, LONG_NAME[dtype], LONG_NAME[dtype]))
