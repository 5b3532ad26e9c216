"""How much of an adapter's update a copy holds. A quantiser's noise can hide it all from each tensor's rule."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from weightsmith.reference.merging.change import Change
from weightsmith.reference.merging.merged import Merged, counterpart, is_noisy
from weightsmith.reference.mistakes import Mistake
from weightsmith.reference.storage import torch_dtype
from weightsmith.reference.subject import Subject
from weightsmith.support.folding import summary
from weightsmith.verification.report import Finding
from weightsmith.verification.verdict import Aspect, Outcome, Result

_SAMPLE = 1 << 20
"""In values, of each weight and expert."""
_LEAST_DEPARTURE, _DEVIATIONS = 0.4, 6
_TOO_FAINT = (
    "the adapter's update is too small beside the quantiser's noise to tell whether it was merged. "
    "Verify the plain merge against the adapter, and this copy against that."
)


@dataclass(frozen=True)
class _Share:
    """A least-squares fit of the update. Noise is independent only between rows, so each row is one observation."""

    moments: Tensor
    """[3, 3]: the sums over rows of the products of 1, the row's error along the update, and the update's square."""

    @property
    def value(self) -> float:
        return 1 + float(self.moments[0, 1] / self.moments[0, 2])

    @property
    def deviation(self) -> float:
        residual = self.moments.new_tensor([0, 1, 1 - self.value])
        return float((residual @ self.moments @ residual).clamp(min=0).sqrt() / self.moments[0, 2])

    @property
    def is_wrong(self) -> bool:
        return abs(self.value - 1) > max(_LEAST_DEPARTURE, _DEVIATIONS * self.deviation)

    @property
    def is_faint(self) -> bool:
        """Whether the base could give it too."""
        return self.value < _DEVIATIONS * self.deviation


_Shares = Sequence[tuple[str, _Share]]
"""With the name of the copy's tensor."""


def changes_in(source: Subject | None) -> Mapping[str, Change]:
    return source.checkpoint.changes if source and isinstance(source.checkpoint, Merged) else {}


def check_merge(copy: Subject, source: Subject | None) -> Iterator[Result]:
    """A merge that was rounded to the base's dtype has lost part of a small update, and is right all the same."""
    changes, results = list(changes_in(source).values()), []
    for is_rounded in (True, False):
        result = _judged(list(_shares(copy, changes, is_rounded)))
        if result is None or result.outcome is Outcome.UNCOMPARED:
            yield from filter(None, [result])
            return
        results.append(result)
    yield next((each for each in results if each.outcome is Outcome.UNKNOWN), results[0])


def _judged(shares: _Shares) -> Result | None:
    if not shares:
        return None
    whole = _pooled(shares)
    if wrong := shares if whole.is_wrong else [(name, share) for name, share in shares if share.is_wrong]:
        (first, *others), share = dict(wrong), _pooled(wrong)
        mistake, explanation = named_share(share.value, max(0.1, 3 * share.deviation))
        explanation += f"; under the quantiser's noise it holds {share.value:.2f} times the update"
        return Result(Aspect.WEIGHTS, Outcome.DIFFERS, Finding(first, mistake, explanation, also=tuple(others)))
    if whole.is_faint:
        return Result(Aspect.WEIGHTS, Outcome.UNKNOWN, reason=_TOO_FAINT)
    if faint := list(dict.fromkeys(name for name, share in shares if share.is_faint)):
        reason = f"whether {summary(faint)} got the adapter's update, which the quantiser's noise hides there"
        return Result(Aspect.WEIGHTS, Outcome.UNCOMPARED, reason=reason)
    return None


def named_share(share: float, doubt: float) -> tuple[Mistake, str]:
    if abs(share) <= doubt:
        return Mistake.NOT_MERGED, "the adapter was never merged into it"
    if abs(share - 2) <= doubt:
        return Mistake.MERGED_TWICE, "the adapter was merged twice, or with twice its alpha"
    return Mistake.WRONG_ALPHA, "the adapter was merged with a wrong alpha"


def _pooled(shares: _Shares) -> _Share:
    return _Share(torch.stack([share.moments for _, share in shares]).sum(0))


def _shares(copy: Subject, changes: Sequence[Change], is_rounded: bool) -> Iterator[tuple[str, _Share]]:
    for change in changes:
        own = counterpart(copy, change.weight)
        if own is None or change.base is None or len(own.shape) < 2 or not is_noisy(copy, own):
            continue
        for expert in change.updates or range(own.copies):
            span = expert, 0, min(own.rows, math.ceil(_SAMPLE / own.columns))
            merged = change.exact(*span)
            merged = merged.to(torch_dtype(change.dtype)).float() if is_rounded else merged
            if share := _fit(copy.reader.rows(own, *span).cpu(), merged, merged - change.base(*span)):
                yield copy.stored(own).name_of(expert), share


def _fit(found: Tensor, merged: Tensor, update: Tensor) -> _Share | None:
    for axis in (0, 1):  # Smoothing scales columns and rows, and coarse codes shrink them.
        slope = (found * merged).sum(axis, keepdim=True) / merged.square().sum(axis, keepdim=True)
        found = (found / slope).where(slope > 0, merged)
    rows = torch.stack([torch.ones(len(found)), ((found - merged) * update).sum(1), update.square().sum(1)]).double()
    return _Share(rows @ rows.T) if rows[2].any() and rows.isfinite().all() else None
