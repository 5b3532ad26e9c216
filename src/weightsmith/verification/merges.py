"""How much of an adapter's update a copy holds. A quantiser's noise can hide it all from each tensor's rule."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from weightsmith.reference.merging.change import Change
from weightsmith.reference.merging.merged import Merged, counterpart, is_noisy
from weightsmith.reference.mistakes import Mistake
from weightsmith.reference.subject import Subject
from weightsmith.verification.report import Finding
from weightsmith.verification.verdict import Aspect, Outcome, Result

_SAMPLE = 1 << 20
"""In values, of each weight."""
_LEAST_DEPARTURE, _DEVIATIONS = 0.4, 6
_TOO_FAINT = (
    "the adapter's update is too small beside the quantiser's noise to tell whether it was merged. "
    "Verify the plain merge against the adapter, and this copy against that."
)


@dataclass(frozen=True)
class _Share:
    """A least-squares fit, kept as sums over each row, since noise is independent only between rows."""

    products: Tensor
    squares: Tensor

    @property
    def value(self) -> float:
        return 1 + float(self.products.sum() / self.squares.sum())

    @property
    def deviation(self) -> float:
        return float((self.products - (self.value - 1) * self.squares).norm() / self.squares.sum())

    @property
    def is_wrong(self) -> bool:
        return abs(self.value - 1) > max(_LEAST_DEPARTURE, _DEVIATIONS * self.deviation)


def changes_in(source: Subject | None) -> Mapping[str, Change]:
    return source.checkpoint.changes if source and isinstance(source.checkpoint, Merged) else {}


def check_merge(copy: Subject, source: Subject | None) -> Iterator[Result]:
    shares = dict(_shares(copy, list(changes_in(source).values())))
    if not shares:
        return
    whole = _pooled(list(shares.values()))
    if wrong := list(shares) if whole.is_wrong else [name for name, share in shares.items() if share.is_wrong]:
        first, *others = dict.fromkeys(copy.stored(copy.model.weights[name]).name_of(0) for name in wrong)
        share = _pooled([shares[name] for name in wrong])
        mistake, explanation = named_share(share.value, max(0.1, 3 * share.deviation))
        explanation += f"; under the quantiser's noise it holds {share.value:.2f} times the update"
        yield Result(Aspect.WEIGHTS, Outcome.DIFFERS, Finding(first, mistake, explanation, also=tuple(others)))
    elif _DEVIATIONS * whole.deviation > 1:
        yield Result(Aspect.WEIGHTS, Outcome.UNKNOWN, reason=_TOO_FAINT)


def named_share(share: float, doubt: float) -> tuple[Mistake, str]:
    if abs(share) <= doubt:
        return Mistake.NOT_MERGED, "the adapter was never merged into it"
    if abs(share - 2) <= doubt:
        return Mistake.MERGED_TWICE, "the adapter was merged twice, or with twice its alpha"
    return Mistake.WRONG_ALPHA, "the adapter was merged with a wrong alpha"


def _pooled(shares: Sequence[_Share]) -> _Share:
    return _Share(torch.cat([each.products for each in shares]), torch.cat([each.squares for each in shares]))


def _shares(copy: Subject, changes: Sequence[Change]) -> Iterator[tuple[str, _Share]]:
    for change in changes:
        own = counterpart(copy, change.weight)
        if own is None or change.base is None or len(own.shape) < 2 or not is_noisy(copy, own):
            continue
        span = min(change.updates, default=0), 0, min(own.rows, math.ceil(_SAMPLE / own.columns))
        exact, found = change.exact(*span), copy.reader.rows(own, *span).cpu()
        update = exact - change.base(*span)
        for axis in (0, 1):  # Smoothing scales columns and rows, and coarse codes shrink them.
            slope = (found * exact).sum(axis, keepdim=True) / exact.square().sum(axis, keepdim=True)
            found = (found / slope).where(slope > 0, exact)
        if update.any() and found.isfinite().all():
            yield own.name, _Share(((found - exact) * update).sum(1).double(), update.square().sum(1).double())
