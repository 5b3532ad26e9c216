"""Decides for one matrix whether it is the source's, rounded."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from weightsmith.reference.codecs.ggml import DecodedStore, Undecodable, encoded
from weightsmith.reference.reader import Rows
from weightsmith.reference.storage import torch_dtype
from weightsmith.reference.subject import Subject
from weightsmith.verification.lossy.pairs import Pair
from weightsmith.verification.lossy.rule import GRIDS, Tally
from weightsmith.verification.verdict import Outcome

_HALVES = (torch.float16, torch.bfloat16)


@dataclass(frozen=True, eq=False)
class Trial:
    pair: Pair
    expert: int
    outcome: Outcome
    tally: Tally | None
    """None if the type cannot be decoded."""


@dataclass(frozen=True)
class Unsound:
    """What a diagnosis needs."""

    subject: Subject
    wrong: Sequence[Trial]
    pairs: Sequence[Pair]
    weighted: bool


def try_matrix(pair: Pair, expert: int, weighted: bool) -> Trial:
    try:
        tally, holds = measured(pair, expert, weighted, pair.found)
    except Undecodable:
        return Trial(pair, expert, Outcome.UNKNOWN, None)
    if holds or _is_reproduced(pair, expert):
        return Trial(pair, expert, Outcome.AGREES, tally)
    # Whatever the type, an error of 1 is that of a matrix of zeros.
    unjudged = tally.grid is None and isinstance(pair.tensor.store, DecodedStore) and tally.error < 1
    return Trial(pair, expert, Outcome.UNKNOWN if unjudged else Outcome.DIFFERS, tally)


def measured(pair: Pair, expert: int, weighted: bool, found: Rows) -> tuple[Tally, bool]:
    """The sums for `found` in the tensor's place, and whether its type's rounding explains them."""
    tally, is_cast = Tally(GRIDS.get(pair.type), weighted), not isinstance(pair.tensor.store, DecodedStore)
    for start, stop in pair.spans():
        right, values = pair.right(expert, start, stop), found(expert, start, stop)
        tally.add(start, right, values)
        is_cast = is_cast and _is_cast(right, values, torch_dtype(pair.type))
    return tally, tally.holds or is_cast


def _is_cast(right: Tensor, found: Tensor, dtype: torch.dtype) -> bool:
    """A quantiser's input is often a file of 16 bits, so there may have been two roundings."""
    return any(right.to(first).to(dtype).float().equal(found) for first in (dtype, *_HALVES))


def _is_reproduced(pair: Pair, expert: int) -> bool:
    """Equal bytes from ggml's own quantiser prove a matrix, even one that is odd enough to break the rule."""
    store = pair.tensor.store
    if not isinstance(store, DecodedStore):
        return False
    row_bytes = store.blocks.nbytes // pair.rows // pair.copies

    def is_made_from(start: int, stop: int, through: torch.dtype) -> bool:
        made = encoded(pair.right(expert, start, stop).to(through).float().contiguous().numpy(), pair.type)
        held = np.empty((stop - start) * row_bytes, np.uint8)
        store.blocks.read_into((expert * pair.rows + start) * row_bytes, held.data)
        return made is not None and np.array_equal(made.reshape(-1), held)

    return any(all(is_made_from(*span, through) for span in pair.spans()) for through in (torch.float32, *_HALVES))
