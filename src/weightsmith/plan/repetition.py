"""Spares the work of a loop's later turns: most layers differ from an earlier one only by their prefix."""

import re
from collections.abc import Iterable
from typing import Any

import msgspec
from msgspec.structs import replace

from weightsmith.plan.mapping import Filled, Mapping, Part
from weightsmith.recipe.loading import Rule

_WORD, _ESCAPE = re.compile(r"[^\W\d]\w*"), re.compile(r"\\(?:u....|.)")


def words_in(data: Any) -> set[str]:
    """Every word in part of a recipe, and so every name that its expressions can read."""
    text = msgspec.json.encode(data).decode()
    return set(_WORD.findall(_ESCAPE.sub(" ", text)))


def read_inside(rule: Rule, names: Iterable[str]) -> list[str]:
    """Those of `names` that the rules inside a group or an include may read."""
    words = words_in([[child.spec for child in rule.children], [inner.piece for inner in rule.walk()]])
    return [name for name in names if name in words]


class Turn(msgspec.Struct, frozen=True):
    """What one turn of a loop gave."""

    prefixes: tuple[str, str]
    mappings: list[Mapping]
    fills: list[Filled]
    tensors: int
    """How many it counted towards the limit."""
    inputs: list[Any]
    """Kept alive, as the key that finds this turn holds their ids."""

    def under(self, prefixes: tuple[str, str]) -> tuple[list[Mapping], list[Filled]]:
        def moved(parts: tuple[Part, ...], side: int) -> tuple[Part, ...]:
            prefix, start = prefixes[side], len(self.prefixes[side])
            return tuple([replace(part, names=tuple([prefix + name[start:] for name in part.names])) for part in parts])

        return (
            [replace(each, sources=moved(each.sources, 0), targets=moved(each.targets, 1)) for each in self.mappings],
            [replace(each, name=prefixes[1] + each.name[len(self.prefixes[1]) :]) for each in self.fills],
        )
