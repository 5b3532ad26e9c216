"""The arithmetic between a source's values and a target's: whether a kind could hold, then its constants."""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from weightsmith.authoring.draft.probes import ROUNDINGS, Probe, Values, equal, precision_of, rounded
from weightsmith.checkpoint.dtypes import FLOATS

Kind = Literal["same", "neg_exp", "offset", "scale", "affine"]

# Two roundings' worth: a script may round before its arithmetic as well as after.
_EPSILON = {"BF16": 2.0**-7, "F16": 2.0**-10, "F32": 2.0**-21, "F64": 2.0**-21}
_TINY = {"F16": 2.0**-24}
_MOST_FLIPPED = 0.02  # The share of 16-bit roundings that arithmetic in another precision may tip over.


@dataclass(frozen=True)
class Arithmetic:
    op: Literal["cast", "offset", "scale", "neg_exp"]
    dtype: str = ""
    amount: float = 0.0


Formula = tuple[Arithmetic, ...]


def could_hold(kind: Kind, source: Values, target: Values, precision: str) -> NDArray[np.bool_]:
    """Whether one function of this kind takes each row of `source` to its row of `target`."""
    if kind == "same":
        fits = [equal(rounded(source, dtype), target).all(axis=-1) for dtype in (*ROUNDINGS, "F64")]
        return np.asarray(np.any(fits, axis=0))
    if kind == "neg_exp":
        slack = _EPSILON[precision] * abs(target) * (1 + abs(source)) + _TINY.get(precision, 0)
        return np.asarray((abs(target + np.exp(source)) <= slack).all(axis=-1))
    if kind == "affine":
        factor, amount = _line(source, target)
        slack = 2 * _EPSILON[precision] * (abs(target) + abs(factor * source)).max(axis=-1)
        return np.asarray(abs(factor * source + amount - target).max(axis=-1) <= slack)
    low, high = _bounds(kind, source, target, _EPSILON[precision], _TINY.get(precision, 0))
    return np.asarray(low <= high)


def _bounds(kind: Kind, source: Values, target: Values, epsilon: float, tiny: float) -> tuple[Values, Values]:
    """The least and the greatest constant that fit."""
    if kind == "offset":
        middle, slack = target - source, epsilon * (abs(target) + abs(source)) + tiny
    else:
        both_zero = (source == 0) & (target == 0)
        middle = np.where(both_zero, 0, target / source)
        slack = np.where(both_zero, np.inf, epsilon * abs(middle) + tiny / abs(source))
    return (middle - slack).max(axis=-1), (middle + slack).min(axis=-1)


def _line(source: Values, target: Values) -> tuple[Values, Values]:
    x, y = source.mean(axis=-1, keepdims=True), target.mean(axis=-1, keepdims=True)
    spread = ((source - x) ** 2).sum(axis=-1, keepdims=True)
    factor = np.nan_to_num(((source - x) * (target - y)).sum(axis=-1, keepdims=True) / spread)
    return factor, y - factor * x


def apply(steps: Formula, values: Values) -> Values:
    """As a recipe computes them."""
    for step in steps:
        if step.op == "cast":
            values = rounded(values, step.dtype)
        elif step.op == "neg_exp":
            values = rounded(-np.exp(rounded(values, "F32")), "F32")
        else:
            function = np.add if step.op == "offset" else np.multiply
            values = function(values.astype(np.float32), np.float32(step.amount)).astype(np.float64)
    return values


def within_rounding(found: Values, expected: Values) -> bool:
    """Whether the same arithmetic, done in another order or precision, explains what differs."""
    differs, precision = ~equal(found, expected), precision_of(expected)
    if precision in ("BF16", "F16") and differs.mean() > _MOST_FLIPPED:
        return False
    slack = _EPSILON[precision] * (abs(expected) + np.median(abs(expected)))
    return bool((abs(found - expected) <= slack)[differs].all())


class Fitter:
    """`known` holds constants that the config suggests, which are tried beside short decimals."""

    def __init__(self, known: Mapping[str, float]) -> None:
        self.known = list(known.values())

    def fit(self, kind: Kind, values: Values, expected: Values, source: Probe, target: Probe) -> Formula | None:
        """The simplest steps that give `expected` exactly; failing that, the nearest within rounding."""
        if source.dtype != target.dtype and not (source.dtype in FLOATS and target.dtype in FLOATS):
            return None
        best, fewest = None, len(values) + 1
        precision = precision_of(expected) if target.dtype in FLOATS else target.dtype
        for arithmetic in self._arithmetic(kind, values, expected, precision):
            for steps in _with_casts(arithmetic, source.dtype, precision, target.dtype):
                found = apply(steps, values)
                wrong = int((~equal(found, expected)).sum())
                if not wrong:
                    return steps
                if arithmetic and wrong < fewest and within_rounding(found, expected):
                    best, fewest = steps, wrong
        return best

    def _arithmetic(self, kind: Kind, values: Values, expected: Values, precision: str) -> Iterator[Formula]:
        if kind == "same":
            yield ()
        elif kind == "neg_exp":
            yield (Arithmetic("neg_exp"),)
        elif kind == "affine":
            factor, amount = (float(value[0]) for value in _line(values, expected))
            factors = self._near(factor)[:10] if factor else []
            for a, b in itertools.product(factors, self._near(amount)[:10]):
                yield Arithmetic("scale", amount=a), Arithmetic("offset", amount=b)
            for a, b in itertools.product(factors, self._near(amount / (factor or 1))[:10]):
                yield Arithmetic("offset", amount=b), Arithmetic("scale", amount=a)
        else:
            for constant in self._near(_estimate(kind, values, expected, precision)):
                yield (Arithmetic(kind, amount=constant),)

    def _near(self, estimate: float) -> list[float]:
        """Constants that a person might have written, likeliest first."""
        if not np.isfinite(estimate):
            return []
        decimals = [float(f"{estimate:.{digits}g}") for digits in range(1, 10)]
        known = [value for value in self.known if abs(value - estimate) <= 0.01 * abs(value)]
        single = np.float32(estimate)
        neighbours = [float(str(single + np.float32(ulps) * np.spacing(single))) for ulps in (0, -1, 1, -2, 2)]
        halves = [float(rounded(np.array(estimate), dtype)) for dtype in ("BF16", "F16")]
        ordered = [*decimals[:2], *known, *decimals[2:7], *neighbours, *halves]
        return [v for v in dict.fromkeys(ordered) if v and abs(v - estimate) <= 0.05 * abs(estimate)]


def _estimate(kind: Kind, values: Values, expected: Values, precision: str) -> float:
    """The middle of the constants that round every value correctly."""
    half_ulp = 2.0 ** np.floor(np.log2(abs(expected))) * {"BF16": 2.0**-8, "F16": 2.0**-11}.get(precision, 2.0**-24)
    if kind == "offset":
        middle, slack = expected - values, half_ulp
    else:
        usable = abs(expected) >= (2.0**-14 if precision == "F16" else 1e-30)
        middle, slack = (expected / values)[usable], (half_ulp / abs(values))[usable]
    if not len(middle):
        return 0.0
    low, high = (middle - slack).max(), (middle + slack).min()
    return float((low + high) / 2 if low <= high else np.median(middle))


def _with_casts(arithmetic: Formula, dtype: str, precision: str, final: str) -> list[Formula]:
    """Rounded at the end, after each step, or before the first as well."""
    narrow, last = Arithmetic("cast", precision), Arithmetic("cast", final)
    each = tuple(step for op in arithmetic for step in (op, narrow))
    ways = []
    for steps in (arithmetic, (*arithmetic, narrow), each, (narrow, *each)):
        kept, current = [], dtype
        for step in (*steps, last):
            if step.op != "cast" or step.dtype != current:
                kept.append(step)
            current = step.dtype or "F32"
        ways.append(tuple(kept))
    return list(dict.fromkeys(ways))
