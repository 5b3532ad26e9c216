"""Every check, in the order in which their findings are listed."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from weightsmith.verification.checks import dtype, loading, outputs, settings, side_files, structure, unread, weights
from weightsmith.verification.comparison import Comparison
from weightsmith.verification.verdict import Result

Check = Callable[[Comparison], Iterable[Result]]

CHECKS: tuple[Check, ...] = (
    structure.check_structure,
    settings.check_config,
    settings.check_other_keys,
    settings.check_exempt_modules,
    dtype.check_dtype,
    settings.check_config_loads,
    loading.check_loading,
    loading.check_unjudged_weights,
    weights.check_finite,
    weights.check_nothing_lost,
    weights.check_vocabulary_rows,
    weights.check_fingerprints,
    weights.check_bits,
    unread.check_unread,
    unread.check_unread_kept,
    unread.check_draft_numbers,
    side_files.check_side_files,
    outputs.check_outputs,
    outputs.check_range,
)


@dataclass(frozen=True)
class Checked:
    comparison: Comparison
    results: Sequence[Result]


def check_all(comparison: Comparison) -> Checked:
    return Checked(comparison, [comparison.waivers.applied(result) for check in CHECKS for result in check(comparison)])
