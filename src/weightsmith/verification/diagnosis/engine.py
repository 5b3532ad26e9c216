"""Explains a failure. It starts once the verdict is decided, and can only add to the report."""

from collections.abc import Sequence
from dataclasses import dataclass

from weightsmith.support.progress import Progress
from weightsmith.verification.checks.catalogue import Checked
from weightsmith.verification.checks.outputs import check_outputs
from weightsmith.verification.diagnosis.by_fingerprints import FindSource, explain_weights
from weightsmith.verification.diagnosis.by_reruns import explain_outputs
from weightsmith.verification.diagnosis.catalogue import forget_transposed
from weightsmith.verification.diagnosis.confirmation import confirm, confirm_by_outputs
from weightsmith.verification.diagnosis.faults import fault_of, findings_of
from weightsmith.verification.diagnosis.names import settle_names
from weightsmith.verification.diagnosis.pieces import in_its_piece
from weightsmith.verification.diagnosis.repair import Repairer
from weightsmith.verification.report import BlockError, Finding
from weightsmith.verification.verdict import Aspect, Outcome


@dataclass(frozen=True)
class Diagnosis:
    findings: Sequence[Finding]
    blocks: Sequence[BlockError]
    """Each block's error, with the faults of earlier blocks repaired where that was possible."""


def diagnose(checked: Checked, source: FindSource, progress: Progress) -> Diagnosis:
    """Repairs come from one catalogue, and are tested on the cheapest evidence that the baseline has.

    `source` is asked only for values that a fault has destroyed.
    """
    try:
        return _diagnose(checked, source, progress)
    finally:
        forget_transposed()


def _diagnose(checked: Checked, source: FindSource, progress: Progress) -> Diagnosis:
    differing = [result for result in checked.results if result.outcome is Outcome.DIFFERS]
    faults = [fault_of(checked.comparison.subject, result, result.finding) for result in differing if result.finding]
    comparison, faults = settle_names(checked.comparison, faults, progress)
    subject, blocks, repairer = comparison.subject, comparison.observation.blocks, Repairer()
    results = checked.results if comparison is checked.comparison else check_outputs(comparison)
    outputs = {result.outcome for result in results if result.aspect is Aspect.OUTPUTS}
    if comparison.baseline.fingerprints and (faults or comparison.wrong):
        explained = explain_weights(comparison, repairer, source)
        faults, blocks = confirm(comparison, faults, explained, progress)
    elif Outcome.DIFFERS in outputs:
        faults, blocks = explain_outputs(comparison, repairer, faults)
    elif Outcome.AGREES in outputs:
        faults = [confirm_by_outputs(comparison, fault) for fault in faults]
    return Diagnosis(findings_of(subject, [in_its_piece(comparison, fault) for fault in faults]), blocks)
