"""The config as it takes effect."""

from collections.abc import Iterator

from weightsmith.verification.comparison import Comparison
from weightsmith.verification.verdict import Aspect, Outcome, Result


def check_config(comparison: Comparison) -> Iterator[Result]:
    return (Result(Aspect.CONFIG, Outcome.DIFFERS, finding) for finding in comparison.config_changes)
