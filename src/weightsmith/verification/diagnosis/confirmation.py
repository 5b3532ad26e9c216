"""Runs the model again with the repairs in place. A repair is confirmed when its block is back at noise."""

from dataclasses import replace

from weightsmith.reference.reader import Rows
from weightsmith.support.progress import Progress
from weightsmith.verification.diagnosis.faults import Fault
from weightsmith.verification.diagnosis.weights import Diagnosis
from weightsmith.verification.report import BlockError, Finding
from weightsmith.verification.running import reading_ahead
from weightsmith.verification.trial import TOLERANCE, Trial


def confirm(
    trial: Trial,
    diagnosis: Diagnosis,
    plain: list[Fault],
    config: tuple[Finding, ...],
    first_pass: list[BlockError],
    progress: Progress,
) -> tuple[list[Fault], list[BlockError]]:
    """All faults, and each block's error with the earlier faults repaired."""
    loaded, diagnosed = trial.loaded, diagnosis.faults()
    narrowed = {fault.finding.tensor for fault in diagnosed if fault.finding.fault == "narrowed"}
    faults = [f for f in plain if not (f.finding.fault == "narrowed" and f.finding.tensor in narrowed)] + diagnosed
    for fault in plain:
        if fault.finding.repair:  # Put right on opening, so its weights were compared as repaired.
            right = bool(fault.weights) and not any(
                w.name in diagnosis.observed and diagnosis.wrong(w) for w in fault.weights
            )
            fault.finding = replace(fault.finding, confirmed=right)
    stand_ins = {w.name: diagnosis.truth(w, 0) for w in loaded.model.weights.values() if w.name in loaded.unreadable}
    rows = {name: rows for name, rows in stand_ins.items() if rows}
    repaired = config or any(fault.rows or fault.finding.repair for fault in faults)
    if len(rows) < len(stand_ins) or not repaired:
        errors: dict[object, float] = {(block.layer, block.block): block.error for block in first_pass}
        for fault in diagnosed:
            fault.finding = replace(fault.finding, error=errors.get((fault.finding.layer, fault.finding.block)))
        return [Fault(finding, -1) for finding in config] + faults, first_pass
    blocks, after = _second_pass(trial, faults, rows, first_pass, progress)
    if config:
        diverging = None if diagnosed else next((block for block in first_pass if block.error > TOLERANCE), None)
        found = {"layer": diverging.layer, "block": diverging.block, "error": diverging.error} if diverging else {}
        outcome = {
            "confirmed": after <= TOLERANCE,
            "repaired_error": after,
            "repair": "with the golden's config",
        }
        faults += [Fault(replace(finding, **found, **outcome), -1) for finding in config]  # type: ignore[arg-type]
        blocks = blocks if diagnosed else first_pass or blocks
    return faults, blocks


def _second_pass(
    trial: Trial,
    faults: list[Fault],
    stand_ins: dict[str, Rows],
    first_pass: list[BlockError],
    progress: Progress,
) -> tuple[list[BlockError], float]:
    """The blocks' errors before their own repairs, and the worst error after all repairs."""
    loaded = trial.loaded
    base = loaded.reader.patched(stand_ins)
    reader = base.patched({name: rows for fault in faults for name, rows in fault.rows.items()})
    state, blocks, worst = trial.start(), [], 0.0
    for step in reading_ahead(loaded, trial.steps, "confirming", progress):
        here = [fault for fault in faults if fault.position == loaded.steps.index(step)]
        following, measure = trial.measure(step, state, reader)
        before = after = measure.worst
        repaired = any(fault.rows for fault in here)
        if repaired and loaded.model.stepwise:
            before = trial.measure(step, state, base)[1].worst
        elif repaired:
            before = next((b.error for b in first_pass if (b.layer, b.block) == (step.layer, step.block)), None)
        # After a fault that could not be repaired, the state is off, and the fingerprints alone must decide.
        decisive = worst <= TOLERANCE and all(fault.rows or fault.finding.confirmed for fault in here)
        decisive &= len(here) == 1 or all(fault.finding.confirmed for fault in here)
        for fault in here:
            finding = replace(fault.finding, error=before if fault.rows or not fault.finding.repair else None)
            if decisive and after is not None and finding.repair:
                finding = replace(finding, repaired_error=after, confirmed=finding.confirmed and after <= TOLERANCE)
            fault.finding = finding
        if before is not None:
            blocks.append(BlockError(step.layer, step.block, before))
        state, worst = following, max(worst, after or 0)
    return blocks, worst
