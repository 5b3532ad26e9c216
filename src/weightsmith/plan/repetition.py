"""Spares the planner from working out each layer anew. Plans are the same without it, as a test holds.

A rule can read only the names that its text mentions. Where all those have the values that they had before, the rule
gives what it gave then, under other tensor names. A word that is no name at all only costs a lookup.
"""

import re
from collections.abc import Hashable
from typing import Any

import msgspec
from msgspec.structs import replace

from weightsmith.plan.mapping import Filled, Mapping, Part
from weightsmith.plan.moves import MoveReader
from weightsmith.recipe import schema
from weightsmith.recipe.loading import Rule
from weightsmith.recipe.scope import Scope

_WORD, _JSON_ESCAPE = re.compile(r"[^\W\d]\w*"), re.compile(r"\\(?:u....|.)")


class Geometries:
    """Each move's shapes, operations and shards, by the values that they read."""

    def __init__(self) -> None:
        self._reads: dict[int, set[str]] = {}
        self._known: dict[tuple[int, Hashable], Mapping] = {}

    def mapping(self, move: schema.Move, reader: MoveReader) -> Mapping:
        if id(move) not in self._reads:
            sides = [list(side.values()) for side in (move.source, move.target) if isinstance(side, dict)]
            unnamed = replace(move, source="", target=None, under="", each={}, let={}, when=True, place=None)
            self._reads[id(move)] = _words_in([sides, msgspec.structs.astuple(unnamed)])
        key = id(move), reader.scope.snapshot(self._reads[id(move)])
        if key in self._known:
            return reader.renamed(move, self._known[key])
        return self._known.setdefault(key, reader.mapping(move))


class Turn(msgspec.Struct, frozen=True):
    """What one turn of a loop gave."""

    prefixes: tuple[str, str]
    mappings: list[Mapping]
    fills: list[Filled]
    tensors: int
    """How many it counted towards the limit."""

    def under(self, prefixes: tuple[str, str]) -> tuple[list[Mapping], list[Filled]]:
        def moved(parts: tuple[Part, ...], side: int) -> tuple[Part, ...]:
            prefix, start = prefixes[side], len(self.prefixes[side])
            return tuple([replace(part, names=tuple([prefix + name[start:] for name in part.names])) for part in parts])

        return (
            [replace(each, sources=moved(each.sources, 0), targets=moved(each.targets, 1)) for each in self.mappings],
            [replace(each, name=prefixes[1] + each.name[len(self.prefixes[1]) :]) for each in self.fills],
        )


class Turns:
    """One run of a looped group, and its turns so far. Only the names that the loop defines differ between them."""

    def __init__(self, rule: Rule) -> None:
        self.known: dict[Hashable, Turn] = {}
        self._words = _words_in([[child.spec for child in rule.children], [inner.piece for inner in rule.walk()]])

    def inputs(self, scope: Scope) -> Hashable:
        """`scope` is that of one turn."""
        return scope.snapshot(
            name for name in (*scope.given, *scope.definitions, *scope.defaults) if name in self._words
        )


def _words_in(data: Any) -> set[str]:
    return set(_WORD.findall(_JSON_ESCAPE.sub(" ", msgspec.json.encode(data).decode())))
