"""Names, shapes, dtypes, padding, buffers, replicas and stages, as the reference found them on opening."""

from collections.abc import Iterator

from weightsmith.checkpoint.layout_names import HF
from weightsmith.reference.mistakes import Mistake, Problem
from weightsmith.verification.checks.weights import lost_input_scales
from weightsmith.verification.comparison import Comparison
from weightsmith.verification.report import Finding
from weightsmith.verification.verdict import Aspect, Outcome, Result


def check_structure(comparison: Comparison) -> Iterator[Result]:
    for problem in _problems(comparison):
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


def _problems(comparison: Comparison) -> Iterator[Problem]:
    subject, waivers, unread = comparison.subject, comparison.waivers, comparison.baseline.unread or {}
    problems = list(subject.problems)
    if comparison.given is not subject and all(map(waivers.cover, comparison.config_changes)):
        # The folder ships with its own config, which must fit it too.
        problems += [problem for problem in comparison.given.problems if problem not in problems]
    scales_are_lost = not all(map(waivers.cover, lost_input_scales(comparison)))
    for problem in problems:
        # transformers passes over such a tensor, as it does over the source's, with which it is compared.
        shared = problem.mistake is Mistake.EXTRA and subject.layout == HF and problem.tensor in unread
        if not shared and not (problem.mistake is Mistake.STALE_CONFIG and scales_are_lost):
            yield problem
