"""The ways in which a conversion gets rows out of order.

Each is an index: row i of the right tensor is row index[i] of the wrong one.
"""

import itertools
import math
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from weightsmith.reference.mistakes import Mistake
from weightsmith.reference.reader import Rows
from weightsmith.reference.weight import Weight
from weightsmith.verification.diagnosis.repair import Repair

_SWAPPED_BACK = "with them swapped back"


def short_name(weight: Weight) -> str:
    """`q_proj` for `model.layers.0.self_attn.q_proj.weight`."""
    return weight.owner.removesuffix(".weight").removesuffix(".bias").rpartition(".")[2]


@dataclass(frozen=True)
class Reorderings:
    """The repairs of some rows that are spread over `ranks`. `gathered` reads those rows by an index."""

    gathered: Callable[[Tensor], Mapping[Weight, Rows]]
    ranks: int
    cut_whole: bool = False
    """Whether the ranks are meant to cut a fused tensor without regard to its parts."""

    def between_parts(self, parts: Sequence[Weight]) -> Iterator[Repair]:
        """Of a fused tensor."""
        if len(parts) < 2:
            return
        yield from self._part_orders(parts)
        sizes, ranks = [part.rows for part in parts], self.ranks
        common = math.gcd(*sizes)
        uncut = _grouped(sizes, ranks).argsort() if ranks > 1 and common % ranks == 0 else None
        if uncut is not None and not self.cut_whole:
            explanation = "was cut over the ranks as a whole, where each part must be cut by itself"
            yield self._repair(Mistake.TP_SPLIT, "uncut", explanation, "with the parts cut separately", uncut)
        elif uncut is not None:
            explanation = "was cut over the ranks part by part, where it must be cut as a whole"
            yield self._repair(Mistake.TP_SPLIT, "by part", explanation, "with it cut as a whole", uncut.argsort())
        usual = {common, 2, *(part.heads for part in parts)}
        for count in sorted((n for n in range(2, common + 1) if common % n == 0), key=lambda n: n not in usual):
            yield from self._interleavings("parts", "the parts", _grouped(sizes, count), count, count in usual)
            if uncut is not None and count % ranks == 0:
                index, own = uncut[_grouped(sizes, count)], count // ranks
                yield next(self._interleavings("by rank", "on each rank, the parts", index, own, count in usual))
        headed = list(itertools.takewhile(lambda part: part.heads, parts))
        if 1 < len(headed) < len(parts) and (count := math.gcd(*(part.heads for part in headed))) > 1:
            index = _grouped(sizes[: len(headed)], count)
            index = torch.cat([index, torch.arange(len(index), sum(sizes))])
            yield from self._interleavings("headed", "the first parts", index, count)

    def within_part(self, part: Weight, head_counts: Collection[int]) -> Iterator[Repair]:
        """`head_counts` are those that a RoPE permutation may have been given by mistake."""
        rows = part.rows
        if part.rotary:
            yield from self.of_rope(part, head_counts)
        if 1 < part.heads < rows:
            tiled = torch.arange(rows).view(-1, part.heads).T.flatten()
            explanation = "its heads are tiled, where each head's rows must be together"
            yield self._repair(Mistake.TILED, 1, explanation, "with the rows regrouped by head", tiled, not part.rotary)
            explanation = "its rows are regrouped across heads"
            yield self._repair(Mistake.TILED, -1, explanation, "with that undone", tiled.argsort(), False)
        if rows % 2 == 0:
            yield from self._halves(part)
        if part.heads and rows % (2 * part.heads) == 0:
            index = torch.arange(rows).view(part.heads, 2, -1).flip(1).flatten()
            explanation = "the halves of each head are swapped"
            yield self._repair(Mistake.PARTS_SWAPPED, "in heads", explanation, _SWAPPED_BACK, index, False)

    def _part_orders(self, parts: Sequence[Weight]) -> Iterator[Repair]:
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
            undo = _SWAPPED_BACK if moved == 2 else f"in the order {', '.join(names)}"
            yield self._repair(Mistake.PARTS_SWAPPED, order, explanation, undo, index, moved == 2 or len(parts) == 3)

    def of_rope(self, part: Weight, head_counts: Collection[int]) -> Iterator[Repair]:
        rows, size = part.rows, part.rows // part.heads
        mistake, undo = Mistake.ROPE_PERMUTATION, "with the rows of each head permuted back"
        runs = [(size, part.rotary), (size, size)]
        if size % 2 == 0 and 2 * part.rotary <= size:  # A head that also holds a gate is twice a script's head.
            runs.append((size // 2, size // 2))
        for head, width in dict.fromkeys(runs):
            index, unusual = _paired(rows, head, width), None if width == part.rotary else width
            more = f" (over {unusual} channels)" if unusual else ""
            yield self._repair(mistake, (1, unusual), f"its rows are in adjacent-pair RoPE order{more}", undo, index)
            explanation = f"its rows had the RoPE permutation once too often{more}"
            yield self._repair(mistake, (-1, unusual), explanation, undo, index.argsort())
        right = _paired(rows, size, part.rotary)
        for count in sorted({*head_counts, 2 * part.heads, 1} - {part.heads}):
            if rows % (2 * count) == 0:
                wrong = _paired(rows, rows // count, rows // count)
                explanation = f"its rows had the RoPE permutation of {count} heads, not {part.heads}"
                ways = (wrong.argsort()[right], wrong[right.argsort()], wrong, wrong.argsort())
                for way, index in enumerate(ways):
                    yield self._repair(mistake, ("heads", count, part.heads, way), explanation, undo, index, False)

    def _halves(self, part: Weight) -> Iterator[Repair]:
        half = part.rows // 2
        rolled = torch.arange(part.rows).roll(half)
        if part.pieces(self.ranks) == 2 and part.split != "columns":
            yield self._repair(Mistake.TP_SPLIT, "rows", "the two ranks hold each other's rows", _SWAPPED_BACK, rolled)
        explanation = "its upper and lower rows are swapped"
        yield self._repair(Mistake.PARTS_SWAPPED, "rows", explanation, _SWAPPED_BACK, rolled, False)
        for count in dict.fromkeys(n for n in (part.heads, half) if n > 1 and half % n == 0):
            likely = count == part.heads and part.rotary > 0
            yield from self._interleavings("halves", "its halves", _grouped([half, half], count), count, likely)

    def _interleavings(self, of: str, what: str, index: Tensor, count: int, likely: bool = True) -> Iterator[Repair]:
        mistake, explanation = Mistake.INTERLEAVED, f"{what} are interleaved in {count} groups"
        yield self._repair(mistake, (of, count, 1), explanation, "with them separated", index, likely)
        explanation = f"{what} are separated where they must be interleaved in {count} groups"
        yield self._repair(mistake, (of, count, -1), explanation, "with them interleaved", index.argsort(), likely)

    def _repair(
        self, mistake: Mistake, variant: Hashable, explanation: str, undo: str, index: Tensor, likely: bool = True
    ) -> Repair:
        return Repair(mistake, variant, explanation, undo, self.gathered(index), likely)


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
