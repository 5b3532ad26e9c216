"""Puts a decided verdict, its evidence and its diagnosis into a Report. Nothing here can change the verdict."""

from collections.abc import Iterable, Iterator

from weightsmith.reference.mistakes import Mistake
from weightsmith.verification.comparison import Comparison
from weightsmith.verification.coverage import is_bit_identical, proves, unexercised
from weightsmith.verification.diagnosis.engine import Diagnosis
from weightsmith.verification.hearing import Hearing
from weightsmith.verification.report import Report, Verdict
from weightsmith.verification.verdict import Outcome, Result


def assemble(verdict: Verdict, hearing: Hearing, diagnosis: Diagnosis | None) -> Report:
    comparison = hearing.lead.comparison
    baseline, tolerances = comparison.baseline, comparison.baseline.tolerances
    diagnosis = diagnosis or Diagnosis((), comparison.observation.blocks)
    # A config that cannot be run comes before what it may have caused, and a lost file after the weights.
    before = [finding for finding in hearing.other_findings if finding.fault == Mistake.CONFIG]
    diagnosed = {name for finding in diagnosis.findings for name in (finding.tensor, *finding.also)}
    after = [f for f in hearing.other_findings if f.fault != Mistake.CONFIG and f.tensor not in diagnosed]
    agreeing = [block.error for block in diagnosis.blocks if block.error <= tolerances.outputs]
    fullest = hearing.fullest or hearing.lead
    waived = tuple(dict.fromkeys(r.finding for r in hearing.results if r.outcome is Outcome.WAIVED and r.finding))
    idle = comparison.waivers.idle(waived) if verdict == "pass" else []
    warnings = [*_warnings(comparison), *hearing.warnings, *_reasons(hearing.results, Outcome.WARNING)]
    warnings += [f"--allow {pattern} names nothing that differs." for pattern in idle]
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
        warnings=tuple(dict.fromkeys(warnings)),
        unexercised=(*unexercised(fullest.comparison), *_reasons(fullest.results, Outcome.UNCOMPARED), *hearing.gaps),
        reason=next(iter(_reasons(hearing.results, Outcome.UNKNOWN)), None) if verdict == "inconclusive" else None,
        reference=comparison.subject.family.origin,
        device=comparison.subject.reader.device.type,
        prompt=baseline.facts.prompt if baseline.facts else None,
        tokens=baseline.tokens.numel(),
        inputs=tuple(name for name in baseline.inputs if name in comparison.subject.main.takes),
        waived=waived,
        bit_identical=verdict == "pass" and not hearing.quantization and is_bit_identical(fullest.comparison),
        proves=" ".join(proves(comparison, fullest.comparison, hearing.quantization)) if verdict == "pass" else None,
        quantization=hearing.quantization,
        weights_only=comparison.given.weights_only,
    )


def _warnings(comparison: Comparison) -> Iterator[str]:
    given, baseline = comparison.given, comparison.baseline
    yield from (*given.checkpoint.notes, *baseline.warnings, *given.binding.warnings)
    if baseline.precision:
        yield (
            f"the golden was computed in {str(baseline.precision).removeprefix('torch.')}, so this check is "
            f"weaker: a fault that moves the logits by less than {baseline.tolerances.outputs:.1e} can pass. "
            f"A float32 golden allows {baseline.tolerances.float32_outputs:.0e}."
        )


def _reasons(results: Iterable[Result], outcome: Outcome) -> list[str]:
    return list(dict.fromkeys(each.reason for each in results if each.outcome is outcome and each.reason))
