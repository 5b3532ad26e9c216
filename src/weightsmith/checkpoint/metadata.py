"""Typed settings that a weight file holds itself, as GGUF does."""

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
