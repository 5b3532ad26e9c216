"""What a golden may say of one step's output, and how far an actual output is from it.

A residual is [batch, positions, n], scaled so that its norm over n is the relative error at that position.
An output may cover only the first positions.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from weightsmith.reference.programs.program import Pieces
from weightsmith.reference.seeded import multipliers

BLOCK_SKETCH = 16
LOGITS_SKETCH = 128


def errors(residual: Tensor) -> Tensor:
    return residual.square().sum(-1).sqrt().nan_to_num(math.inf, math.inf)


def _fold(start: int, piece: Tensor, size: int) -> Tensor:
    """Each channel times its own random multiplier, added into one of `size` sums. It keeps norms on average."""
    stop = start + piece.shape[-1]
    mixed = piece * multipliers(1 << (stop - 1).bit_length(), 1, piece.device)[start:stop]
    return torch.nn.functional.pad(mixed, (0, -piece.shape[-1] % size)).reshape(*piece.shape[:-1], -1, size).sum(-2)


def _floor(norms: Tensor) -> Tensor:
    """An output that all but cancels at one position still carries the noise of an ordinary one."""
    return (norms.nanmedian() / 10).nan_to_num(0).clamp(min=1e-30)


@dataclass(frozen=True)
class Sketch:
    values: Tensor
    """[batch, positions, size + 1]: the projection, and then the output's norm."""

    @staticmethod
    def of(output: Pieces, size: int) -> "Sketch":
        sums = squares = torch.zeros(())
        for start, piece in output:
            sums = sums + _fold(start, piece, size)
            squares = squares + torch.linalg.vector_norm(piece, dim=-1, keepdim=True).square()
        return Sketch(torch.cat([sums, squares.sqrt()], -1).cpu())

    def residual(self, output: Pieces) -> Tensor:
        found = Sketch.of(output, self.values.shape[-1] - 1).values
        expected = self.values
        if found.shape != expected.shape:  # Another config may give other positions.
            return torch.full_like(expected[..., :-1], math.inf)
        return (found - expected)[..., :-1] / expected[..., -1:].clamp(min=_floor(expected[..., -1]))


@dataclass(frozen=True)
class Dense:
    values: Tensor
    """[batch, positions, width]. Minus infinity marks an entry that the golden does not give."""
    log_softmax: bool = False
    of_stream: bool = False
    """Whether it gives the state after the step rather than the step's own output."""
    whole: bool = False
    """Whether it is held to all of a module's output, whose shape is known only once it has run."""

    def residual(self, output: Pieces) -> Tensor:
        found = torch.cat([piece.cpu() for _, piece in output], -1)
        expected = self.values[:, : found.shape[1]].float()
        absent = expected == -math.inf
        if self.log_softmax:
            # The norm of the logits, over as many entries as are given: log-softmax itself shifts them far.
            size = (found.square().mean(-1) * (~absent).sum(-1)).sqrt()
            found = found.log_softmax(-1)
        else:
            size = torch.linalg.vector_norm(expected.masked_fill(absent, 0), dim=-1)
        size = size.nan_to_num(math.nan, math.nan)  # Dividing by a norm that overflowed would hide any error.
        size = size.clamp(min=_floor(size)) if self.whole else size
        return found.sub_(expected).masked_fill_(absent, 0).div_(size[..., None].clamp(min=1e-30))


Expectation = Sketch | Dense
