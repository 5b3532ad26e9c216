"""A file's metadata, as `inspect` shows it and `diff` compares it."""

from collections.abc import Iterator
from typing import Any

from weightsmith.checkpoint.metadata import Entry, Metadata, shortest_float32

_MOST_ITEMS = 128
_MOST_CHARACTERS = 80
_OF_PARTS = "split."


def summarised(entry: Entry) -> dict[str, Any]:
    """For JSON. A long array, such as a vocabulary, is given by its length."""
    if entry.is_array and len(entry.value) > _MOST_ITEMS:
        return {"type": entry.type, "length": len(entry.value)}
    return {"type": entry.type, "value": list(map(_text, entry.value)) if entry.is_array else _text(entry.value)}


def brief(entry: Entry) -> str:
    if not entry.is_array:
        return _brief(entry.value, entry.type)
    shown = _cut(", ".join(_brief(item, entry.item_type) for item in entry.value[:_MOST_CHARACTERS]))
    return f"[{shown}]" + (f" ({len(entry.value):,} items)" if shown.endswith("...") else "")


def key_differences(a: Metadata, b: Metadata) -> Iterator[tuple[str, str]]:
    """Each key that differs, and how. The way in which a file is split does not count."""
    for key in dict.fromkeys([*a, *b]):
        x, y = a.get(key), b.get(key)
        if key.startswith(_OF_PARTS) or x == y:
            continue
        if x is None or y is None:
            yield key, f"key only in {'A' if x else 'B'}"
        elif x.type != y.type:
            yield key, f"{x.type} {brief(x)} in A, {y.type} {brief(y)} in B"
        elif x.is_array and len(x.value) != len(y.value):
            yield key, f"{len(x.value):,} items in A, {len(y.value):,} in B"
        elif text := _changes(x, y):
            yield key, text


def _changes(x: Entry, y: Entry) -> str | None:
    left, right = (x.value, y.value) if x.is_array else ([x.value], [y.value])
    places = [at for at, (one, other) in enumerate(zip(left, right, strict=True)) if repr(one) != repr(other)]
    if not places:  # NaN on both sides.
        return None
    first = f"{_brief(left[places[0]], x.item_type)} in A, {_brief(right[places[0]], x.item_type)} in B"
    return f"{len(places):,} of {len(left):,} items differ; item {places[0]} is {first}" if x.is_array else first


def _brief(value: Any, kind: str) -> str:
    return repr(shortest_float32(value)) if kind == "f32" else _cut(repr(value))


def _cut(text: str) -> str:
    return text if len(text) <= _MOST_CHARACTERS else f"{text[:_MOST_CHARACTERS]}..."


def _text(value: Any) -> Any:
    """JSON cannot hold bytes that are not UTF-8."""
    if isinstance(value, str):
        return value.encode("utf-8", "surrogateescape").decode("utf-8", "backslashreplace")
    return value
