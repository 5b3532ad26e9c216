"""Says a finding in the recipe language: rearrange and pad each part, stack, concatenate, rearrange, pad."""

import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise

from weightsmith.authoring.draft.embedding import Digit, Embedded, Match
from weightsmith.authoring.draft.moves import DraftMove, DraftOps, End, Geometry, Regrouping, Resize
from weightsmith.authoring.draft.names import STACK_INDEX, joined
from weightsmith.checkpoint.tensors import Shape

SplitName = Callable[[str], tuple[tuple[str, ...], tuple[int, ...]]]
_Named = list[tuple[str, Embedded]]


@dataclass(frozen=True)
class _Layout:
    """How to build the whole. Each part's operations bring it to the size that it has on `axis`."""

    parts: list[tuple[str, Embedded, Geometry, int]]
    stack: int | None
    axis: int
    after: Geometry


@dataclass(frozen=True)
class _Stack:
    count: int
    axis: int
    step: int
    firsts: _Named


def arrange(finding: Match, split_name: SplitName) -> DraftMove | None:
    """None if no rule can say it."""
    shape, named = finding.whole.shape, [(placed.part.name, placed) for placed in finding.placements]
    stack = _find_stack(shape, finding.placements, split_name)
    layout = (stack and _lay_out(shape, stack.firsts, stack)) or _lay_out(shape, named, None)
    layout = layout or _lay_out_merged(shape, named)
    if layout is None:
        return None
    return _cut(finding, layout) if finding.split else _join(finding, layout)


def _join(finding: Match, layout: _Layout) -> DraftMove:
    target = (End(finding.whole.name),)
    _, first, geometry, _ = layout.parts[0]
    if len(layout.parts) == 1:
        ops = (*first.steps, *_stacked(geometry, layout.stack), *layout.after)
        return DraftMove((End(layout.parts[0][0], first.part.shape),), target, ops, layout.stack)
    padded = any(isinstance(op, Resize) for _, _, geometry, _ in layout.parts for op in geometry)
    shared = not padded and all(placed.steps == first.steps for _, placed, _, _ in layout.parts)
    sources = tuple(
        End(name, placed.part.shape, geometry if shared else (*placed.steps, *geometry))
        for name, placed, geometry, _ in layout.parts
    )
    return DraftMove(sources, target, (*(first.steps if shared else ()), *layout.after), layout.stack, layout.axis)


def _cut(finding: Match, layout: _Layout) -> DraftMove:
    source, ops = (End(finding.whole.name, finding.whole.shape),), _inverse(layout.after)
    targets = tuple(
        End(name, (size,), (*_inverse(_stacked(geometry, layout.stack)), *placed.steps))
        for name, placed, geometry, size in layout.parts
    )
    if len(targets) == 1:
        return DraftMove(source, (End(targets[0].name),), (*ops, *targets[0].ops), unstack=layout.stack)
    return DraftMove(source, targets, ops, split=layout.axis, unstack=layout.stack)


def _stacked(geometry: Geometry, count: int | None) -> Geometry:
    return tuple(op.stacked(count) for op in geometry) if count else geometry


def _inverse(geometry: Geometry) -> DraftOps:
    return tuple(op.inverse() for op in reversed(geometry))


def copies(moves: list[DraftMove]) -> DraftMove:
    """One rule from several that each write one target from the same source."""
    first = moves[0]
    if all(move.ops == first.ops for move in moves):
        return replace(first, targets=tuple(move.targets[0] for move in moves))
    # A source has one rule, so it is repeated and cut again to give each copy its own operations.
    shape = first.sources[0].shape
    left = tuple(((axis, size),) for axis, size in enumerate(shape))
    repeat = Regrouping(left, (((-1, len(moves)), *left[0]), *left[1:]))
    return DraftMove(first.sources, tuple(End(m.targets[0].name, shape[:1], m.ops) for m in moves), (repeat,), split=0)


def _find_stack(shape: Shape, placements: tuple[Embedded, ...], split_name: SplitName) -> _Stack | None:
    """Parts whose names count from 0 while they fill one axis in even steps."""
    names = [split_name(placed.part.name) for placed in placements]
    for slot in reversed(range(min(len(numbers) for _, numbers in names))):
        groups: dict[str, dict[int, Embedded]] = defaultdict(dict)
        for (pieces, numbers), placed in zip(names, placements, strict=True):
            template = joined(pieces, (*numbers[:slot], f"{{{STACK_INDEX}}}", *numbers[slot + 1 :]))
            groups[template][numbers[slot]] = placed
        count = len(placements) // len(groups)
        if count < 2 or any(group.keys() != set(range(count)) for group in groups.values()):
            continue
        for axis, size in enumerate(shape):
            step = size // count
            if size % count == 0 and all(
                _form(placed, axis, -index * step) == _form(group[0], axis, 0)
                for group in groups.values()
                for index, placed in group.items()
            ):
                return _Stack(count, axis, step, [(name, group[0]) for name, group in groups.items()])
    return None


def _form(placed: Embedded, axis: int, shift: int) -> tuple[object, ...]:
    base = (*placed.base[:axis], placed.base[axis] + shift, *placed.base[axis + 1 :])
    return base, frozenset(placed.digits), placed.steps, placed.part.shape


def _lay_out(whole: Shape, named: _Named, stack: _Stack | None) -> _Layout | None:
    named = sorted(named, key=lambda entry: entry[1].base)
    parts, axes = [placed for _, placed in named], range(len(whole))
    uneven = [a for a in axes if any(p.base[a] or p.run(a) < math.prod(d.size for d in p.along(a)) for p in parts)]
    if len(uneven) > 1 or any(parts[0].base):
        return None
    # Along the one uneven axis the parts follow each other, and that pattern may recur in groups.
    axis = uneven[0] if uneven else -1
    outer = [[d for d in p.along(axis) if d.step >= p.run(axis)] if uneven else [] for p in parts]
    groups, period = math.prod(d.size for d in outer[0]), outer[0][0].step if outer[0] else 0
    if any(_dense_count(digits, period) != groups for digits in outer):
        return None
    sizes = [max(p.run(a) for p in parts) for a in axes]
    slots = [0]
    if uneven:
        edges = [p.base[axis] for p in parts] + [period or parts[-1].base[axis] + parts[-1].run(axis)]
        slots = [high - low for low, high in pairwise(edges)]
        if any(slot < p.run(axis) for slot, p in zip(slots, parts, strict=True)):
            return None
        sizes[axis] = edges[-1]
    built = [size * (groups if a == axis else 1) for a, size in enumerate(sizes)]
    if stack:
        if built[stack.axis] != stack.step:
            return None
        built[stack.axis] = whole[stack.axis]
    if any(size > limit for size, limit in zip(built, whole, strict=True)):
        return None

    # The joined tensor has the whole's axes, with the stack and the groups as axes of their own.
    vanished = stack.axis if stack and stack.step == 1 else None
    stacked, grouped = (-1, stack.count if stack else 1), (-2, groups)
    right = tuple(
        (stacked,) * bool(stack and a == stack.axis)
        + (grouped,) * (a == axis and groups > 1)
        + ((a, sizes[a]),) * (a != vanished)
        for a in axes
    )
    entry = [name for group in right for name in group if name != stacked]
    left = tuple((name,) for name in [stacked] * bool(stack) + entry)
    laid = []
    for (name, placed), group_digits, slot in zip(named, outer, slots, strict=True):
        columns = [
            group_digits if a == grouped[0] else [d for d in placed.along(a) if d not in group_digits] for a, _ in entry
        ]
        padded = tuple(slot if a == axis else size for a, size in entry)
        laid.append((name, placed, _part_geometry(placed, columns, padded), slot))
    after = _needed(Regrouping(left, right), Resize(tuple(built), whole))
    return _Layout(laid, stack.count if stack else None, left.index(((axis, sizes[axis]),)) if uneven else 0, after)


def _dense_count(digits: list[Digit], period: int) -> int:
    """How many evenly spaced groups these digits count, or 0."""
    count = 1
    for digit in digits:
        count *= digit.size if digit.step == period * count else 0
    return count


def _part_geometry(placed: Embedded, columns: list[list[Digit]], padded: Shape) -> Geometry:
    """`columns` has the digits of each axis of the result, innermost first."""
    own = sorted(placed.digits, key=lambda d: (not d.part_step, d.part_axis, -d.part_step, d.axis, -d.step))
    label = {digit: (number, digit.size) for number, digit in enumerate(own)}
    left = tuple(
        tuple(label[d] for d in own if d.part_step and d.part_axis == axis) for axis in range(len(placed.part.shape))
    )
    right = tuple(tuple(label[digit] for digit in reversed(column)) for column in columns)
    return _needed(Regrouping(left, right), Resize(tuple(math.prod(d.size for d in c) for c in columns), padded))


def _needed(reorder: Regrouping, resize: Resize) -> Geometry:
    return (reorder,) * (reorder.left != reorder.right) + (resize,) * (resize.before != resize.after)


def _lay_out_merged(whole: Shape, named: _Named) -> _Layout | None:
    """Parts that tile two neighbouring axes without a stack index in their names: treat the two as one."""
    for axis, inner in enumerate(whole[1:]):
        merged = []
        for name, placed in named:
            base = (*placed.base[:axis], placed.base[axis] * inner + placed.base[axis + 1], *placed.base[axis + 2 :])
            digits = tuple(
                replace(d, axis=d.axis - (d.axis > axis), step=d.step * (inner if d.axis == axis else 1))
                for d in placed.digits
            )
            merged.append((name, replace(placed, base=base, digits=digits)))
        if layout := _lay_out((*whole[:axis], whole[axis] * inner, *whole[axis + 2 :]), merged, None):
            right = tuple(((a, size),) for a, size in enumerate(whole))
            left = (*right[:axis], right[axis] + right[axis + 1], *right[axis + 2 :])
            return replace(layout, after=(*layout.after, Regrouping(left, right)))
    return None
