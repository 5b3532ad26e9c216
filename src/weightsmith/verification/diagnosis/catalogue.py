"""The catalogue of repairs. A repair overrides rows as they are read, so trying one copies nothing."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache, partial

import torch
from torch import Tensor

from weightsmith.reference.mistakes import Mistake
from weightsmith.reference.reader import Reader, Rows
from weightsmith.reference.stored import Stored
from weightsmith.reference.subject import Subject
from weightsmith.reference.weight import Weight
from weightsmith.verification.diagnosis.permutations import Reorderings, short_name
from weightsmith.verification.diagnosis.repair import Repair
from weightsmith.verification.diagnosis.siblings import fused_elsewhere, fused_within, head_counts, with_heads
from weightsmith.verification.stored_view import StoredView, gathered

_LARGEST_TRANSPOSED = 1 << 28
_UNDONE = {
    Mistake.EXP_MISSING: "with -exp applied",
    Mistake.SIGN: "with it negated",
    Mistake.INVERTED: "with them inverted",
}

_Function = Callable[[Tensor], Tensor]
_AsWeights = Callable[[Rows], Mapping[Weight, Rows]]


def of_tensor(subject: Subject, reader: Reader, stored: Stored) -> Iterator[Repair]:
    """Every repair that has nothing to fit and involves one tensor only."""
    ranks, parts, view = subject.cuts(stored), stored.parts, StoredView(reader, stored)
    if stored.order is not None:
        yield _as_published(view)
    yield from Reorderings(partial(_reordered, view.rows, view.as_parts), ranks).between_parts(parts)
    runs = [run for part in parts for run in fused_within(subject, part) or (part,)]
    if len(runs) > len(parts):
        yield from _of_runs(view.rows, view.as_parts, runs, ranks, cut_whole=len(stored.stand_ins) == 1)
    counts = head_counts(subject, parts[0])
    for part in parts:
        own = view.rows if len(parts) == 1 else partial(reader.rows, part)
        as_weights = view.as_parts if len(parts) == 1 else partial(_only, part)
        reorderings = Reorderings(partial(_reordered, own, as_weights), ranks)
        yield from reorderings.within_part(with_heads(subject, stored.as_cut(part)), counts)
        if len(parts) > 1:
            yield from _transposes("one part ", own, as_weights, part.rows, part.columns)
    yield from _transposes("", view.rows, view.as_parts, sum(part.rows for part in parts), parts[0].columns)
    if len(parts[0].shape) > 1:
        yield from _column_repairs(reader, stored, ranks)
    yield from _function_repairs(reader, stored)


def of_siblings(subject: Subject, reader: Reader, weight: Weight) -> Iterator[Repair]:
    """For tensors that were cut from a fused one as if its parts lay one after another, when they did not."""
    if not (parts := fused_elsewhere(subject, weight)):
        return
    view, names = StoredView(reader, Stored("", parts)), ", ".join(map(short_name, parts))
    reorderings = Reorderings(partial(_reordered, view.rows, view.as_parts), 1)
    for repair in reorderings.between_parts([with_heads(subject, part) for part in parts]):
        explanation = f"{names} were split wrongly from one tensor: {repair.explanation}"
        likely = repair.likely and repair.mistake is Mistake.INTERLEAVED
        yield replace(repair, variant=(names, repair.variant), explanation=explanation, likely=likely)


def joined(reader: Reader, parts: Sequence[Weight]) -> Rows:
    """The rows of several weights, one after another."""
    return StoredView(reader, Stored("", tuple(parts))).rows


def mapped(reader: Reader, stored: Stored, part: Weight, function: _Function) -> Rows:
    """The part's rows with `function` applied to the values as they are stored."""
    return lambda *span: stored.decode(function(stored.encode(reader.rows(part, *span))))


def offset(reader: Reader, stored: Stored, parts: tuple[Weight, ...], excess: float) -> Repair:
    rows = {part: mapped(reader, stored, part, lambda x: x - excess) for part in parts}
    explanation = f"its values are too {'high' if excess > 0 else 'low'} by {abs(excess):.3g}"
    return Repair(Mistake.OFFSET, float(f"{excess:.3g}"), explanation, "with the offset undone", rows)


def scale(reader: Reader, stored: Stored, parts: tuple[Weight, ...], factor: float) -> Repair:
    rows = {part: mapped(reader, stored, part, lambda x: x / factor) for part in parts}
    explanation = f"its values are {_factor(factor)} times what they should be"
    return Repair(Mistake.SCALE, float(f"{factor:.4g}"), explanation, "with the factor undone", rows)


def taken_from(reader: Reader, other: Weight, experts: Mapping[int, int]) -> Rows:
    """Another weight's rows, with experts renumbered."""
    return lambda expert, start, stop: reader.rows(other, experts.get(expert, expert), start, stop)


def on_wrong_ranks(stored: Stored, slots: Mapping[int, int]) -> str:
    """A clause on the experts, found in `slots`, that another rank holds than their own; empty if none."""
    strays = sorted(expert for expert, slot in slots.items() if stored.rank_of(expert) != stored.rank_of(slot))
    if not strays:
        return ""
    first = strays[0]
    more = f", and {len(strays) - 1} more on a wrong rank" if len(strays) > 1 else ""
    return f": expert {first} is on rank {stored.rank_of(slots[first])} instead of {stored.rank_of(first)}{more}"


def forget_transposed() -> None:
    _whole.cache_clear()


def _as_published(view: StoredView) -> Repair:
    """For a layout that reorders rows."""
    rows = StoredView(view.reader, replace(view.stored, order=None)).as_parts(view.rows)
    if any(part.rotary for part in view.stored.parts):
        explanation = "its rows are in the published order: the RoPE permutation was missed"
        return Repair(Mistake.ROPE_PERMUTATION, "missed", explanation, "with the rows of each head permuted", rows)
    explanation = "its rows are in the published order, which this layout changes"
    return Repair(Mistake.INTERLEAVED, "missed", explanation, "with them reordered", rows)


def _of_runs(
    rows: Rows, as_weights: _AsWeights, runs: Sequence[Weight], ranks: int, cut_whole: bool
) -> Iterator[Repair]:
    """Of one weight that holds several projections. Queries and keys come first, and are permuted together."""
    yield from Reorderings(partial(_reordered, rows, as_weights), ranks, cut_whole).between_parts(runs)
    if turned := [run for run in runs if run.rotary]:
        height, heads = sum(run.rows for run in turned), sum(run.heads for run in turned)
        rest = torch.arange(height, sum(run.rows for run in runs))
        reorderings = Reorderings(lambda index: _reordered(rows, as_weights, torch.cat([index, rest])), 1)
        yield from reorderings.of_rope(replace(turned[0], shape=(height,), heads=heads), ())


def _column_repairs(reader: Reader, stored: Stored, ranks: int) -> Iterator[Repair]:
    first = stored.parts[0]

    def repair(mistake: Mistake, explanation: str, function: _Function, likely: bool) -> Repair:
        rows = {part: mapped(reader, stored, part, function) for part in stored.parts}
        return Repair(mistake, "columns", explanation, "with the columns put back", rows, likely)

    def rolled(x: Tensor) -> Tensor:
        return x.roll(x.shape[1] // 2, 1)

    if first.columns % 2 == 0 and ranks == 2 and stored.as_cut(first).split == "columns":
        yield repair(Mistake.TP_SPLIT, "the two ranks hold each other's columns", rolled, True)
    elif first.columns % 2 == 0:
        likely = first.columns == 2 * first.rows
        yield repair(Mistake.PARTS_SWAPPED, "its left and right halves are swapped", rolled, likely)
    yield repair(Mistake.REVERSED, "its columns are in reverse order", lambda x: x.flip(1), len(first.shape) == 3)


def _function_repairs(reader: Reader, stored: Stored) -> Iterator[Repair]:
    first = stored.parts[0]
    per_head = len(first.shape) == 1 or (first.heads > 0 and first.columns <= 256 and not first.rotary)
    is_component = first.component is not None
    mistakes: list[tuple[Mistake, str, _Function, _Function, bool]] = [
        (Mistake.EXP_MISSING, "holds a logarithm, where -exp of it belongs", _log_neg, _neg_exp, per_head),
        (Mistake.EXP_DOUBLED, "has had -exp applied once too often", _neg_exp, _log_neg, per_head),
        (Mistake.EXP_DOUBLED, "has had exp applied once too often", torch.exp, torch.log, False),
        (Mistake.SIGN, "has the wrong sign", torch.neg, torch.neg, True),
        (Mistake.INVERTED, "holds the reciprocals of its values", torch.reciprocal, torch.reciprocal, is_component),
    ]
    for mistake, explanation, redo, undo, likely in mistakes:
        rows = {part: mapped(reader, stored, part, undo) for part in stored.parts}
        yield Repair(mistake, undo, explanation, _UNDONE.get(mistake, "with that undone"), rows, likely, redo)


def _factor(value: float) -> str:
    """With the digits that it takes to differ from 1."""
    return f"{value:.{7 if abs(value - 1) < 1e-3 else 4}g}"


def _neg_exp(x: Tensor) -> Tensor:
    return -x.exp()


def _log_neg(x: Tensor) -> Tensor:
    return (-x).log()


def _transposes(what: str, rows: Rows, as_weights: _AsWeights, height: int, width: int) -> Iterator[Repair]:
    if min(height, width) == 1 or height * width > _LARGEST_TRANSPOSED:
        return

    def repair(way: int, explanation: str, function: _Function, likely: bool) -> Repair:
        turned = as_weights(lambda expert, start, stop: _whole(rows, function, expert, height)[start:stop])
        return Repair(Mistake.TRANSPOSED, (bool(what), way), what + explanation, "with it turned back", turned, likely)

    if height == width:
        yield repair(0, "is transposed", torch.t, True)
    else:
        yield repair(1, "was transposed and given its old shape", lambda x: x.reshape(width, height).T, True)
        yield repair(-1, "was reshaped where it had to be transposed", lambda x: x.T.reshape(height, width), False)


@lru_cache(maxsize=1)
def _whole(rows: Rows, function: _Function, expert: int, height: int) -> Tensor:
    """Only the latest is kept: a weight's slices are read one after another."""
    return function(rows(expert, 0, height)).contiguous()


def _only(part: Weight, rows: Rows) -> Mapping[Weight, Rows]:
    return {part: rows}


def _reordered(rows: Rows, as_weights: _AsWeights, index: Tensor) -> Mapping[Weight, Rows]:
    return as_weights(gathered(rows, index))
