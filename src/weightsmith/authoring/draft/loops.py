"""Folds rules that differ only in their names' indices into loops."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from weightsmith.authoring.draft.moves import DraftFill, DraftMove
from weightsmith.authoring.draft.names import Numbering, joined

VARIABLES = "ijklmn"
Rule = DraftMove | DraftFill
_Numbers = tuple[int, ...]


@dataclass(frozen=True)
class Loop:
    ranges: tuple[_Numbers, ...]
    """The values of each of VARIABLES that the rule's names hold."""
    rule: Rule


def fold_rules(rules: Sequence[Rule], numbering: Numbering) -> list[Loop]:
    families: dict[tuple[Rule, tuple[tuple[str, ...], ...]], list[_Numbers]] = defaultdict(list)
    for rule in rules:
        names = [numbering.split(end.name) for end in (*rule.sources, *rule.targets)]
        key = _renamed(rule, [""] * len(names)), tuple(pieces for pieces, _ in names)
        families[key].append(tuple(number for _, numbers in names for number in numbers))
    loops = []
    for (blank, templates), members in families.items():
        # The first name's indices are the variables. The others must follow them, or the family is divided.
        for ranges, slots in _loops(members, min(len(templates[0]) - 1, len(VARIABLES))):
            texts = iter(slots)
            names_with_variables = [joined(pieces, [next(texts) for _ in pieces[1:]]) for pieces in templates]
            loops.append(Loop(ranges, _renamed(blank, names_with_variables)))
    return _loop_over_lone_layers(loops, numbering)


def _loop_over_lone_layers(loops: list[Loop], numbering: Numbering) -> list[Loop]:
    """The rules of a layer that is the only one of its kind still read best as a group."""
    lone = defaultdict(list)
    for place, loop in enumerate(loops):
        names = [numbering.split(end.name) for end in (*loop.rule.sources, *loop.rule.targets)]
        if not loop.ranges and all(numbers for _, numbers in names):
            start, layer = names[0][0][0], names[0][1][0]
            texts = [joined(pieces, (_shifted(VARIABLES[0], first - layer), *rest)) for pieces, (first, *rest) in names]
            lone[start, layer].append((place, Loop(((layer,),), _renamed(loop.rule, texts))))
    grouped = dict(entry for entries in lone.values() if len(entries) > 1 for entry in entries)
    return [grouped.get(place, loop) for place, loop in enumerate(loops)]


def _renamed(rule: Rule, names: list[str]) -> Rule:
    ends = tuple(replace(end, name=name) for end, name in zip((*rule.sources, *rule.targets), names, strict=True))
    return replace(rule, sources=ends[: len(rule.sources)], targets=ends[len(rule.sources) :])


def _loops(members: list[_Numbers], leading: int) -> Iterator[tuple[tuple[_Numbers, ...], list[str]]]:
    """(the variables' ranges, the text for each index) for the fewest groups of `members` that were found."""
    columns = list(zip(*members, strict=True))
    varying = [slot for slot in range(leading) if len(set(columns[slot])) > 1]
    ranges = tuple(tuple(sorted(set(columns[slot]))) for slot in varying)
    slots = [_expression(column, [columns[slot] for slot in varying]) for column in columns]
    if all(slots) and math.prod(map(len, ranges)) == len(members):
        yield ranges, slots
        return
    # Divide by the distance of the first stray index from the first variable; failing that, by that variable.
    first = varying[0] if varying else slots.index("")
    stray = slots.index("") if "" in slots else first
    groups = defaultdict(list)
    for numbers in members:
        groups[numbers[stray] - (numbers[first] if stray != first else 0)].append(numbers)
    for group in groups.values():
        yield from _loops(group, leading)


def _expression(column: _Numbers, variables: list[_Numbers]) -> str:
    """How an index follows from the variables, or nothing if it does not."""
    if len(set(column)) == 1:
        return str(column[0])
    for name, values in zip(VARIABLES, variables, strict=False):
        shifts = {index - value for index, value in zip(column, values, strict=True)}
        if len(shifts) == 1:
            return _shifted(name, shifts.pop())
    return ""


def _shifted(variable: str, shift: int) -> str:
    return f"{{{variable} {'+' if shift > 0 else '-'} {abs(shift)}}}" if shift else f"{{{variable}}}"
