"""What a step computes with: weights streamed through a reader, and the choice of experts."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from weightsmith.reference.reader import Reader
from weightsmith.reference.weight import Weight

TIE = 2e-5
"""Selection scores this close, relative to the best score, may be ordered either way by float32 noise."""
_MANY_TOKENS = 128
"""With fewer, as an expert has, rows @ x.T is up to twice as fast on a CPU. With more, transposing costs more."""


@dataclass
class Run:
    """One execution of one step. Every result is float32, on the reader's device."""

    reader: Reader
    follow: Tensor | None = None
    """[tokens, k]: the experts that the golden chose."""
    precision: torch.dtype | None = None
    """Rounds the operands and results of products, to measure the noise of a narrower type."""
    chosen: Tensor | None = None
    ties: Tensor | None = None
    """[tokens]: where the last expert chosen and the first one left out were within noise."""
    peak: float | None = None
    """The largest operand or result of a product so far. None to spare the work."""

    def tensor(self, weight: Weight) -> Tensor:
        """A whole weight. For small ones: matrices go through `linear` and `lookup`."""
        return torch.cat([rows.clone() for _, rows in self.reader.slices(weight)]).view(weight.shape)

    def lookup(self, weight: Weight, indices: Tensor) -> Tensor:
        """The rows at `indices`."""
        wanted, places = indices.unique(return_inverse=True)
        return torch.cat([self.reader.rows(weight, 0, row, row + 1) for row in wanted.tolist()])[places]

    def linear(self, x: Tensor, weight: Weight, expert: int = 0) -> Tensor:
        """x @ weight.T"""
        return self.strided_linear(x, weight, expert).contiguous()

    def products(self, x: Tensor, weight: Weight, expert: int = 0) -> Iterator[tuple[int, Tensor]]:
        """x @ weight.T as (first column, columns), a slice at a time."""
        flat = self._flat(x)
        for start, rows in self.reader.slices(weight, expert):
            yield start, self.rounded(flat @ rows.T).view(*x.shape[:-1], len(rows))

    def strided_linear(self, x: Tensor, weight: Weight, expert: int = 0) -> Tensor:
        """`linear`, in whichever order in memory is quicker. A further product takes either without a copy."""
        flat = self._flat(x)
        if len(flat) < _MANY_TOKENS:
            across, turned = flat.T.contiguous(), flat.new_empty(weight.rows, len(flat))
            for start, rows in self.reader.slices(weight, expert):
                torch.mm(rows, across, out=turned[start : start + len(rows)])
            return self.rounded(turned).T.view(*x.shape[:-1], weight.rows)
        result = flat.new_empty(len(flat), weight.rows)
        for start, rows in self.reader.slices(weight, expert):
            torch.mm(flat, rows.T, out=result[:, start : start + len(rows)])
        return self.rounded(result).view(*x.shape[:-1], weight.rows)

    def _flat(self, x: Tensor) -> Tensor:
        return self.rounded(x).reshape(-1, x.shape[-1])

    def rounded(self, x: Tensor) -> Tensor:
        if self.peak is not None and x.numel():
            self.peak = max(self.peak, float(x.max()), -float(x.min()))
        return x if self.precision is None else x.to(self.precision).float()

    def route(self, scores: Tensor, count: int, own: Tensor | None = None) -> Tensor:
        """The `count` best experts for each row of `scores`, siding with the golden in a near-tie.

        `own` is the choice that other code has made, as equal scores may be taken in any order.
        """
        best, chosen = scores.topk(min(count + 1, scores.shape[-1]))
        margin = TIE * best[:, 0].abs()
        last, chosen = best[:, count - 1], chosen[:, :count] if own is None else own
        if count < scores.shape[-1]:
            self.ties = last - best[:, count] <= margin
        follow = self.follow
        if follow is not None and follow.shape == chosen.shape and follow.max() < scores.shape[-1]:
            # Deep in a model the scores carry the noise of every earlier block, hence the wider margin.
            close = last - scores.gather(1, follow).amin(1) <= 5 * margin
            chosen = torch.where(close[:, None], follow, chosen)
        self.chosen = chosen
        return chosen
