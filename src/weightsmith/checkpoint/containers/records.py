"""What stands for the objects of a pickle, none of which is ever built."""

import reprlib
from collections.abc import Mapping
from typing import Any


class Record:
    """A class or function that a pickle names (`args` is None), or what calling it would have given."""

    __slots__ = ("args", "entries", "items", "module", "name", "state")

    def __init__(self, module: str, name: str, args: tuple[Any, ...] | None = None) -> None:
        self.module, self.name, self.args = module, name, args
        self.state: Any = None
        self.items: list[Any] | None = None  # What was appended, as to a list or a set.
        self.entries: dict[Any, Any] | None = None  # What was assigned, as to a dict.

    @property
    def fields(self) -> Mapping[Any, Any]:
        """The object's attributes. One with slots has them in the second of two dicts."""
        parts = self.state if type(self.state) is tuple and len(self.state) == 2 else (self.state,)
        return next((part for part in reversed(parts) if type(part) is dict and part), {})

    def __repr__(self) -> str:
        return f"{self.module}.{self.name}" + ("" if self.args is None else "(...)")


class OddKey:
    """Stands for a dict's key whose hash could take any time, such as a tuple. It equals no other key."""

    __slots__ = ("value",)

    def __init__(self, value: Any) -> None:
        self.value = value

    def __repr__(self) -> str:
        return brief(self.value)


class _Brief(reprlib.Repr):
    def repr_dict(self, x: dict[Any, Any], level: int) -> str:
        return "{...}" if x else "{}"  # reprlib would sort the keys.

    def repr_bytes(self, x: bytes, level: int) -> str:
        return repr(x[:30])

    def repr_OddKey(self, x: OddKey, level: int) -> str:
        return "..."


def brief(value: Any) -> str:
    """For messages. `repr` of a list that holds another twice, and so on, takes exponential time."""
    printer = _Brief()
    printer.maxlevel, printer.maxother, printer.maxstring = 2, 120, 80
    return printer.repr(value)
