"""Names, shapes, dtypes, padding, buffers, replicas and stages, as the reference found them on opening."""

from collections.abc import Iterator

from weightsmith.checkpoint.layout_names import HF
from weightsmith.reference.mistakes import Mistake
from weightsmith.verification.comparison import Comparison
from weightsmith.verification.report import Finding
from weightsmith.verification.verdict import Aspect, Outcome, Result


def check_structure(comparison: Comparison) -> Iterator[Result]:
    subject, unread = comparison.subject, comparison.baseline.unread or {}
    for problem in subject.problems:
        if problem.mistake is Mistake.EXTRA and subject.layout == HF and problem.tensor in unread:
            continue  # transformers passes over it, as it does over the source's, with which it is compared.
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
