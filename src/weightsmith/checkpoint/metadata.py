"""Typed settings that a weight file holds itself, as GGUF does."""

import struct
from collections.abc import Mapping
from typing import Any

from msgspec import Struct

NUMBER_CODES = {
    "u8": "B",
    "i8": "b",
    "u16": "H",
    "i16": "h",
    "u32": "I",
    "i32": "i",
    "u64": "Q",
    "i64": "q",
    "f32": "f",
    "f64": "d",
    "bool": "?",
}
"""For the `struct` module."""
STRING = "string"
ARRAY = "[]"


class Entry(Struct, frozen=True):
    type: str
    """One of NUMBER_CODES or `string`; with `[]` after it for a list."""
    value: Any
    """Bytes of a string that are not UTF-8 are kept as surrogates, as in a file name."""

    @property
    def item_type(self) -> str:
        return self.type.removesuffix(ARRAY)

    @property
    def is_array(self) -> bool:
        return self.type.endswith(ARRAY)


Metadata = Mapping[str, Entry]


def shortest_float32(number: float) -> float:
    """1e-05, for the float32 that reads 9.999999747378752e-06."""
    if not abs(number) < 1e38:
        return number
    stored = struct.pack("f", number)
    spellings = (float(f"{number:.{digits}g}") for digits in range(1, 10))
    return next((short for short in spellings if struct.pack("f", short) == stored), number)
