"""The ways in which a conversion gets rows out of order.

Each is an index: row i of the right tensor is row index[i] of the wrong one.
"""

import itertools
import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from weightsmith.reference.model import Weight


@dataclass(frozen=True)
class Shuffle:
    fault: str
    explanation: str
    undo: str
    index: Tensor
    likely: bool = True
    """Whether it is worth a forward pass, where there are no fingerprints to screen it with."""


def short_name(weight: Weight) -> str:
    """`q_proj` for `model.layers.0.self_attn.q_proj.weight`."""
    return weight.name.partition(":")[0].removesuffix(".weight").removesuffix(".bias").rpartition(".")[2]


def between_parts(parts: Sequence[Weight], ranks: int) -> Iterator[Shuffle]:
    """Of a fused tensor's rows."""
    sizes, names = [part.rows for part in parts], [short_name(part) for part in parts]
    natural = range(len(parts))
    orders = itertools.permutations(natural) if len(parts) <= 5 else ()
    for moved, order in sorted((sum(a != b for a, b in enumerate(order)), order) for order in orders)[1:]:
        pieces = torch.arange(sum(sizes)).split([sizes[part] for part in order])
        index = torch.cat([pieces[order.index(part)] for part in natural])
        if len(parts) == 2:
            explanation = "the two halves are swapped"
        elif moved == 2:
            explanation = " and ".join(names[a] for a, b in enumerate(order) if a != b) + " are swapped"
        else:
            explanation = f"the parts are in the order {', '.join(names[part] for part in order)}"
        undo = "with them swapped back" if moved == 2 else f"in the order {', '.join(names)}"
        yield Shuffle("parts_swapped", explanation, undo, index, moved == 2 or len(parts) == 3)
    if len(parts) < 2:
        return
    common = math.gcd(*sizes)
    uncut = _grouped(sizes, ranks).argsort() if ranks > 1 and common % ranks == 0 else None
    if uncut is not None:
        explanation = "was cut over the ranks as a whole, where each part must be cut by itself"
        yield Shuffle("tp_split", explanation, "with the parts cut separately", uncut)
    usual = {common, 2, *(part.heads for part in parts)}
    for count in sorted((n for n in range(2, common + 1) if common % n == 0), key=lambda n: n not in usual):
        yield from _interleavings("the parts", _grouped(sizes, count), count, count in usual)
        if uncut is not None and count % ranks == 0:
            on_each_rank = uncut[_grouped(sizes, count)]
            yield next(_interleavings("on each rank, the parts", on_each_rank, count // ranks, count in usual))
    headed = list(itertools.takewhile(lambda part: part.heads, parts))
    if 1 < len(headed) < len(parts) and (count := math.gcd(*(part.heads for part in headed))) > 1:
        index = _grouped(sizes[: len(headed)], count)
        yield from _interleavings("the first parts", torch.cat([index, torch.arange(len(index), sum(sizes))]), count)


def within_part(part: Weight, head_counts: Collection[int], ranks: int) -> Iterator[Shuffle]:
    """Of one weight's rows. `head_counts` are those that a RoPE permutation may have been given by mistake."""
    rows = part.rows
    if part.rotary:
        size = rows // part.heads
        right = _paired(rows, size, part.rotary)
        undo = "with the rows of each head permuted back"
        # A head that also holds a gate is twice as long as the heads that a script goes by.
        runs = [
            (size, part.rotary),
            (size, size),
            *[(size // 2, size // 2)] * (size % 2 == 0 and 2 * part.rotary <= size),
        ]
        for head, width in dict.fromkeys(runs):
            index, more = _paired(rows, head, width), f" (over {width} channels)" * (width != part.rotary)
            yield Shuffle("rope_permutation", "its rows are in adjacent-pair RoPE order" + more, undo, index)
            explanation = "its rows had the RoPE permutation once too often" + more
            yield Shuffle("rope_permutation", explanation, undo, index.argsort())
        for count in sorted({*head_counts, 2 * part.heads, 1} - {part.heads}):
            if rows % (2 * count) == 0:
                wrong = _paired(rows, rows // count, rows // count)
                explanation = f"its rows had the RoPE permutation of {count} heads, not {part.heads}"
                for index in (wrong.argsort()[right], wrong[right.argsort()], wrong, wrong.argsort()):
                    yield Shuffle("rope_permutation", explanation, undo, index, False)
    if 1 < part.heads < rows:
        tiled = torch.arange(rows).view(-1, part.heads).T.flatten()
        explanation = "its heads are tiled, where each head's rows must be together"
        yield Shuffle("tiled", explanation, "with the rows regrouped by head", tiled, not part.rotary)
        yield Shuffle("tiled", "its rows are regrouped across heads", "with that undone", tiled.argsort(), False)
    if rows % 2 == 0:
        halves = torch.arange(rows).roll(rows // 2)
        if part.pieces(ranks) == 2 and part.split != "columns":
            yield Shuffle("tp_split", "the two ranks hold each other's rows", "with them swapped back", halves)
        yield Shuffle("parts_swapped", "its upper and lower rows are swapped", "with them swapped back", halves, False)
        for count in dict.fromkeys(n for n in (part.heads, rows // 2) if n > 1 and rows // 2 % n == 0):
            likely = count == part.heads and part.rotary > 0
            yield from _interleavings("its halves", _grouped([rows // 2] * 2, count), count, likely)
    if part.heads and rows % (2 * part.heads) == 0:
        index = torch.arange(rows).view(part.heads, 2, -1).flip(1).flatten()
        yield Shuffle("parts_swapped", "the halves of each head are swapped", "with them swapped back", index, False)


def _interleavings(what: str, index: Tensor, count: int, likely: bool = True) -> Iterator[Shuffle]:
    yield Shuffle("interleaved", f"{what} are interleaved in {count} groups", "with them separated", index, likely)
    explanation = f"{what} are separated where they must be interleaved in {count} groups"
    yield Shuffle("interleaved", explanation, "with them interleaved", index.argsort(), likely)


def _grouped(sizes: Sequence[int], count: int) -> Tensor:
    """Where each row lands when the parts are cut into `count` pieces and dealt out group by group."""
    groups = torch.arange(sum(sizes)).view(count, -1)
    return torch.cat([piece.flatten() for piece in groups.split([size // count for size in sizes], 1)])


def _paired(rows: int, size: int, width: int) -> Tensor:
    """Where each row lands when rows j and j + width/2 of each head become neighbours."""
    heads = torch.arange(rows).view(-1, size)
    if width % 2:
        return heads.flatten()
    return torch.cat([heads[:, :width].unflatten(1, (-1, 2)).mT.flatten(1), heads[:, width:]], 1).flatten()
