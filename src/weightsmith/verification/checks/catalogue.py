"""Every check, in the order in which their findings are listed."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from weightsmith.verification.checks.outputs import check_outputs
from weightsmith.verification.checks.settings import check_config
from weightsmith.verification.checks.side_files import check_side_files
from weightsmith.verification.checks.structure import check_structure
from weightsmith.verification.checks.weights import check_fingerprints, check_finite, check_nothing_lost
from weightsmith.verification.comparison import Comparison
from weightsmith.verification.verdict import Result

Check = Callable[[Comparison], Iterable[Result]]

CHECKS: tuple[Check, ...] = (
    check_structure,
    check_config,
    check_finite,
    check_nothing_lost,
    check_fingerprints,
    check_side_files,
    check_outputs,
)


@dataclass(frozen=True)
class Checked:
    comparison: Comparison
    results: Sequence[Result]


def check_all(comparison: Comparison) -> Checked:
    return Checked(comparison, [result for check in CHECKS for result in check(comparison)])
