"""Tells a quantiser's noise from a fault. docs/quantized.md gives the reason for each limit.

The loose rule holds for every honest copy. The sharp one holds where the weights were simply rounded: each code is then
the nearest to the source's number.
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from weightsmith.checkpoint.packing.scheme import Form
from weightsmith.support.folding import template_of
from weightsmith.verification.packed.matrices import Matrix
from weightsmith.verification.packed.measures import Measures

_NOISE, _ROW_NOISE, _BIAS, _GROUP_BIAS = 1.2, 1.5, 0.15, 0.4
_SHRINKING, _GROWING, _MOST_GAIN, _STANDARD_ERRORS = 0.6, 0.2, 0.3, 4
_LINE_GAIN, _GROUP_GAIN, _SCATTER = 0.2, 0.3, 0.1
_ROUNDED_NOISE, _FEW_ROWS, _MOST_ROUNDED = 0.35, 0.05, 0.75
_COARSENESS = 4
UNSMOOTHED = "its columns follow the source's as they were, and not as its norm's smoothing requires"
MISGROUPED = "many of its columns fit the scales of another group better than their own"


@dataclass(frozen=True, eq=False)
class Ruling:
    matrix: Matrix
    measures: Measures
    sharp: bool = False
    """Whether every code has to be the nearest."""
    nearly_sharp: bool = False
    """Whether none may be far from that."""
    hint: str = ""
    """What a test of its own has found, which the measures may not show."""

    @property
    def objection(self) -> str | None:
        if found := loose_objection(self.measures) or self.hint:
            return found
        return self._sharp_objection() or self._too_coarse() if self.matrix.module else self._plain_objection()

    @property
    def is_rounded(self) -> bool:
        return not self.measures.strays.total and _has_the_noise_of_rounding(self.matrix, self.measures)

    def _plain_objection(self) -> str | None:
        """A matrix that was only rescaled has no quantiser's noise in any row."""
        (noise, row), strays = self.measures.worst_row, self.measures.strays
        if noise <= _ROW_NOISE and not strays.total:
            return None
        return f"row {strays.first[0] if strays.total else row} differs by more than rescaling and rounding explain"

    def _too_coarse(self) -> str | None:
        """Where rows share a scale, errors are counted in the stored steps, so those must fit the source."""
        module, times = self.matrix.module, self.measures.coarseness
        serves_all_experts = module and len(module.shape) > 2 and not module.scheme.height
        if times <= _COARSENESS or serves_all_experts:
            return None
        return f"its grid is {times:.3g} times as coarse as the source's largest value calls for"

    def _sharp_objection(self) -> str | None:
        """Calibration moves codes in most rows, so a few far ones in a matrix that was otherwise rounded are damage."""
        matrix, strays, far = self.matrix, self.measures.strays, self.measures.far
        few = strays.total <= max(2, _FEW_ROWS * matrix.rows) and _has_the_noise_of_rounding(matrix, self.measures)
        rows = strays if self.sharp else far if few or self.nearly_sharp else None
        if not (rows and rows.total):
            return None
        where = f"row {rows.first[0]}" if rows.total == 1 else f"{rows.total} rows, from row {rows.first[0]}"
        return f"in {where}, codes are not the nearest to the source's numbers, as they are in the rest of the copy"


def loose_objection(measures: Measures) -> str | None:
    gain, doubt = measures.gain
    if not math.isfinite(measures.error):
        return "it is not finite"
    if not measures.noise <= _NOISE:
        return f"its error is {measures.noise:.2g} steps of its grid, where calibration stays below {_NOISE}"
    allowed = min((_SHRINKING if gain < 0 else _GROWING) * measures.resolution, _MOST_GAIN)  # Clipping only shrinks.
    if not abs(gain) <= allowed + _STANDARD_ERRORS * doubt:
        return f"its values are {1 + gain:.3g} times the source's on the whole"
    if not abs(measures.bias) <= _BIAS + _STANDARD_ERRORS * measures.noise / math.sqrt(measures.count):
        return f"its values are too {'high' if measures.bias > 0 else 'low'} by {abs(measures.bias):.2g} steps"
    if not measures.column_scatter <= _SCATTER * measures.resolution:
        return "its columns follow the source's, each by a factor of its own"
    return _local_objection(measures)


def _local_objection(measures: Measures) -> str | None:
    """A loud row is no fault in itself: GPTQ leaves errors of several times its norm in one that has an outlier."""
    if not measures.unrelated_row[0] <= _ROW_NOISE:
        return f"row {measures.unrelated_row[1]} is unrelated to the source's"
    if not measures.group_bias[0] <= _GROUP_BIAS:
        return f"a group in row {measures.group_bias[1]} is shifted"
    if measures.dead.total:
        return f"a group in row {measures.dead.first[0]} decodes to zeros"
    slopes = (
        ("row", measures.row_gain, _LINE_GAIN),
        ("column", measures.column_gain, _LINE_GAIN),
        ("a group in row", measures.group_gain, _GROUP_GAIN),
    )
    off = (f"{what} {place}" for what, (excess, place), limit in slopes if not excess <= limit)
    return next((f"{where} does not follow the source's" for where in off), None)


def _has_the_noise_of_rounding(matrix: Matrix, measures: Measures) -> bool:
    """At 8 bits, the slack for a quantiser's arithmetic would let calibrated codes pass for the nearest too."""
    scheme = matrix.module.scheme if matrix.module else None
    if scheme is None or not measures.integers:
        return True
    from_scales = 0.2 * 2.0 ** (scheme.bits - 8) if scheme.form is Form.AFFINE else 0  # It rounds them afterwards.
    return measures.own_noise <= _ROUNDED_NOISE + from_scales


def sharpened(rulings: Sequence[Ruling], calibrated: bool | None) -> list[Ruling]:
    """Where nothing says that the copy was simply rounded, its matrices decide: most of all, and most of each kind.

    A calibrated copy may be mostly rounded too, as AWQ's is. Its experts are not held to that: GPTQ rounds those that
    its tokens did not reach.
    """
    coded = [ruling for ruling in rulings if ruling.matrix.module]
    kinds = Counter(template_of(ruling.matrix.name) for ruling in coded)
    rounded = Counter(template_of(ruling.matrix.name) for ruling in coded if ruling.is_rounded)

    def held(ruling: Ruling) -> Ruling:
        kind = template_of(ruling.matrix.name)
        by_vote = rounded.total() >= _MOST_ROUNDED * len(coded) and 2 * rounded[kind] >= kinds[kind] - 1
        if calibrated:
            is_expert = kind.count("{e}") > 1 or len(ruling.matrix.tensor.shape) > 2
            return replace(ruling, nearly_sharp=by_vote and not is_expert)
        return replace(ruling, sharp=by_vote or calibrated is False)

    return [held(ruling) if ruling.matrix.module else ruling for ruling in rulings]
