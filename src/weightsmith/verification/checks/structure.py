"""Names, shapes, dtypes, padding, buffers, replicas and stages, as the reference found them on opening."""

from collections.abc import Iterator

from weightsmith.verification.comparison import Comparison
from weightsmith.verification.report import Finding
from weightsmith.verification.verdict import Aspect, Outcome, Result


def check_structure(comparison: Comparison) -> Iterator[Result]:
    for problem in comparison.subject.problems:
        others = (problem.other,) if problem.other else ()
        finding = Finding(
            problem.tensor,
            problem.mistake,
            problem.explanation,
            repair=problem.repair,
            alternatives=others,
            key=problem.key,
        )
        yield Result(Aspect.STRUCTURE, Outcome.DIFFERS, finding, problem.weights)
