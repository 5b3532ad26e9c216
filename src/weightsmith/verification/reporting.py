"""Puts a decided verdict, its evidence and its diagnosis into a Report. Nothing here can change the verdict."""

from collections.abc import Iterator

from weightsmith.reference.mistakes import Mistake
from weightsmith.verification.comparison import Comparison
from weightsmith.verification.configs import other_changes
from weightsmith.verification.coverage import unexercised
from weightsmith.verification.diagnosis.engine import Diagnosis
from weightsmith.verification.hearing import Hearing
from weightsmith.verification.report import Report, Verdict
from weightsmith.verification.verdict import Outcome


def assemble(verdict: Verdict, hearing: Hearing, diagnosis: Diagnosis | None) -> Report:
    comparison = hearing.lead.comparison
    baseline, tolerances = comparison.baseline, comparison.baseline.tolerances
    diagnosis = diagnosis or Diagnosis((), comparison.observation.blocks)
    # A config that cannot be run comes before what it may have caused, and a lost file after the weights.
    before = [finding for finding in hearing.other_findings if finding.fault == Mistake.CONFIG]
    after = [finding for finding in hearing.other_findings if finding.fault != Mistake.CONFIG]
    agreeing = [block.error for block in diagnosis.blocks if block.error <= tolerances.outputs]
    return Report(
        verdict=verdict,
        folder=comparison.given.checkpoint.location,
        layout=comparison.given.layout,
        oracle=hearing.oracle,
        relative_error=hearing.relative_error,
        tolerance=tolerances.outputs,
        noise=tolerances.noise.worst if tolerances.noise else max(agreeing, default=None),
        findings=(*before, *diagnosis.findings, *after),
        blocks=tuple(diagnosis.blocks),
        warnings=(*_warnings(comparison), *hearing.warnings, *_reasons(hearing, Outcome.WARNING)),
        unexercised=(*unexercised(comparison), *_reasons(hearing, Outcome.UNCOMPARED)),
        reason=next(iter(_reasons(hearing, Outcome.UNKNOWN)), None) if verdict == "inconclusive" else None,
        reference=comparison.subject.family.origin,
        device=comparison.subject.reader.device.type,
        prompt=baseline.facts.prompt if baseline.facts else None,
        tokens=baseline.tokens.numel(),
    )


def _warnings(comparison: Comparison) -> Iterator[str]:
    given, baseline = comparison.given, comparison.baseline
    yield from (*given.checkpoint.notes, *baseline.warnings, *given.binding.warnings)
    if keys := other_changes(given, baseline):
        yield f"the config differs from the golden's in {', '.join(keys)}, which the reference does not compare."
    if baseline.precision:
        yield (
            f"the golden was computed in {str(baseline.precision).removeprefix('torch.')}, so this check is "
            f"weaker: a fault that moves the logits by less than {baseline.tolerances.outputs:.1e} can pass. "
            f"A float32 golden allows {baseline.tolerances.float32_outputs:.0e}."
        )


def _reasons(hearing: Hearing, outcome: Outcome) -> list[str]:
    return list(dict.fromkeys(each.reason for each in hearing.results if each.outcome is outcome and each.reason))
