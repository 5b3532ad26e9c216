"""Evaluates a `metadata` rule in its scope, giving typed keys."""

import struct
from collections.abc import Iterator, Mapping
from typing import Any

from msgspec import Struct

from weightsmith.checkpoint.metadata import ARRAY, NUMBER_CODES, STRING, Entry
from weightsmith.recipe import schema
from weightsmith.recipe.scope import Scope
from weightsmith.support.errors import InputError

_PYTHON_TYPES: dict[str, tuple[type, ...]] = {STRING: (str,), "bool": (bool,), "f32": (int, float)}


class Keyed(Struct, frozen=True):
    """One key, as the recipe gives it for one config."""

    where: str
    key: str
    entry: Entry | None
    """None if it is not written."""
    spec: schema.KeySpec
    scope: Scope


def evaluate_keys(rule: schema.KeyRule, scope: Scope, where: str) -> Iterator[Keyed]:
    for key, spec in rule.metadata.items():
        entry = None
        for kind, expression in spec.typed.items():
            if (value := scope.value(expression, where)) is not None:
                try:
                    entry = _entry(kind, value)
                except (struct.error, OverflowError, TypeError):
                    raise scope.error(expression, where, f"{key} must be {kind}, found {value!r:.60}") from None
        yield Keyed(where, key, entry, spec, scope)


def written_keys(keys: list[Keyed]) -> Mapping[str, Entry]:
    written: dict[str, Entry] = {}
    for keyed in keys:
        if keyed.entry is not None and written.setdefault(keyed.key, keyed.entry) is not keyed.entry:
            raise InputError(f"{keyed.where}: the key {keyed.key} is written twice")
    return written


def _entry(kind: str, value: Any) -> Entry:
    if isinstance(value, list | range):
        return Entry(kind + ARRAY, [_stored(kind, item) for item in value])
    return Entry(kind, _stored(kind, value))


def _stored(kind: str, value: Any) -> Any:
    """As it will be read back."""
    if kind != "f32" and isinstance(value, float) and value.is_integer():
        value = int(value)
    if type(value) not in _PYTHON_TYPES.get(kind, (int,)) or value != value:
        raise TypeError
    return value if kind == STRING else struct.unpack(code := f"<{NUMBER_CODES[kind]}", struct.pack(code, value))[0]
