"""Pairs missing names with stray ones, by names and shapes alone. A pair is a guess until values prove it."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping
from functools import partial

_LONGEST_ENDING = 8
"""In dotted segments."""


def pair_by_name(missing: Mapping[str, Hashable], strays: Mapping[str, Hashable]) -> dict[str, str]:
    """The stray name for each missing one that has no second candidate. Both map to a form that must be equal."""
    pairs: dict[str, str] = {}

    def pair(key: Callable[[str], Hashable], stray_key: Callable[[str], Hashable]) -> None:
        taken, vacant, spare = set(pairs.values()), defaultdict(list), defaultdict(list)
        for name in (name for name in missing if name not in pairs):
            vacant[missing[name], key(name)].append(name)
        for name in (name for name in strays if name not in taken):
            spare[strays[name], stray_key(name)].append(name)
        pairs.update({names[0]: spare[k][0] for k, names in vacant.items() if len(names) == len(spare[k]) == 1})

    if missing and strays:
        pair(str, lambda name: next((ending for ending in _endings(name) if ending in missing), None))
        for length in range(_LONGEST_ENDING, -1, -1):
            pair(partial(_likeness, length), partial(_likeness, length))
        pair(lambda _: (), _indices)  # A name with no index cannot be another layer's.
    return pairs


def changed_prefix(stray: str, name: str) -> tuple[str, str] | None:
    """(what `stray` starts with, what `name` does), if they differ only before any index and the last two segments."""
    old, new = stray.split("."), name.split(".")
    kept = 0
    while old and new and old[-1] == new[-1]:
        kept, _, _ = kept + 1, old.pop(), new.pop()
    if kept < 2 or any(segment.isdigit() for segment in new):
        return None
    return "".join(f"{segment}." for segment in old), "".join(f"{segment}." for segment in new)


def _endings(name: str) -> list[str]:
    return [name.split(".", count)[-1] for count in range(1, _LONGEST_ENDING)]


def _indices(name: str) -> tuple[str, ...]:
    return tuple(segment for segment in name.split(".") if segment.isdigit())


def _likeness(length: int, name: str) -> Hashable:
    return _indices(name), tuple(name.split(".")[-length:] if length else ())
