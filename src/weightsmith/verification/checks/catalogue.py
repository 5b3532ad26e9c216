"""Every check, in the order in which their findings are listed."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from weightsmith.verification.checks import (
    dtype,
    loading,
    metadata,
    outputs,
    settings,
    side_files,
    structure,
    unread,
    weights,
)
from weightsmith.verification.comparison import Comparison
from weightsmith.verification.verdict import Result

Check = Callable[[Comparison], Iterable[Result]]

_OF_A_FOLDER: tuple[Check, ...] = (
    settings.check_other_keys,
    settings.check_exempt_modules,
    dtype.check_dtype,
    settings.check_config_loads,
    loading.check_loading,
    loading.check_unjudged_weights,
)
_OF_THE_WEIGHTS: tuple[Check, ...] = (
    weights.check_finite,
    weights.check_nothing_lost,
    weights.check_vocabulary_rows,
    weights.check_fingerprints,
    weights.check_bits,
    unread.check_unread,
    unread.check_unread_kept,
    unread.check_draft_numbers,
)
_FIRST: tuple[Check, ...] = structure.check_structure, settings.check_config
_LAST: tuple[Check, ...] = outputs.check_outputs, outputs.check_range
CHECKS = (*_FIRST, *_OF_A_FOLDER, *_OF_THE_WEIGHTS, side_files.check_side_files, *_LAST)
CHECKS_OF_ONE_FILE = (*_FIRST, metadata.check_keys, metadata.check_float32, *_OF_THE_WEIGHTS, *_LAST)
"""For a file that holds its own settings. Its vocabulary is judged once, beside the source's files."""


@dataclass(frozen=True)
class Checked:
    comparison: Comparison
    results: Sequence[Result]


def check_all(comparison: Comparison) -> Checked:
    checks = CHECKS_OF_ONE_FILE if comparison.given.checkpoint.metadata else CHECKS
    return Checked(comparison, [comparison.waivers.applied(result) for check in checks for result in check(comparison)])
