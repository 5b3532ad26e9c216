"""Runs a folder against a golden once, and then explains whatever does not agree."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import torch
from torch import Tensor

from weightsmith.reference.loading import Loaded, Loader
from weightsmith.support.progress import Progress
from weightsmith.verification.coverage import unexercised
from weightsmith.verification.diagnosis.clues import by_block
from weightsmith.verification.diagnosis.configs import check_config, other_changes
from weightsmith.verification.diagnosis.confirmation import confirm
from weightsmith.verification.diagnosis.faults import Fault, findings_of
from weightsmith.verification.diagnosis.guesses import guess_config
from weightsmith.verification.diagnosis.plain import plain_faults
from weightsmith.verification.diagnosis.search import Search
from weightsmith.verification.diagnosis.ties import divergence_at_tie
from weightsmith.verification.diagnosis.weights import Diagnosis
from weightsmith.verification.evidence.fingerprints import Fingerprints, wrong_experts
from weightsmith.verification.evidence.side_files import side_facts
from weightsmith.verification.golden import Golden
from weightsmith.verification.precision import measure_noise
from weightsmith.verification.report import BlockError, Report, Verdict
from weightsmith.verification.running import reading_ahead
from weightsmith.verification.trial import TOLERANCE, Measure, Trial

_ONLY_OUTPUTS_DIFFER = (
    "every weight and config value matches the golden, yet the outputs do not. Either this input amplifies "
    "float32 noise, or the oracle computes something that the reference does not. Record the golden with "
    "another --prompt, or with --oracle reference."
)
_WITHIN_ROUNDING = "the difference could be a fault or the golden's own rounding. Use a golden computed in float32."


class Judgement:
    def __init__(self, loader: Loader, given: Loaded, golden: Golden, progress: Progress) -> None:
        self.loader, self.given, self.progress = loader, given, progress
        golden = self.golden = _comparable(golden, given)
        self.loaded, self.config_findings = check_config(loader, given, golden)
        """The folder under the golden's config, where the two differ."""
        self.trial = Trial(self.loaded, golden)
        self.measures: list[Measure] = []
        self.observed = self._first_pass()
        self.wrong = any(wrong_experts(golden.fingerprints.get(n), found) for n, found in self.observed.items())
        self.faults = list(plain_faults(self.loaded, golden, self.observed, side_facts(given.checkpoint)))
        ends = {measure.step.draft: measure.errors for measure in self.measures}
        found = [errors.flatten() for errors in ends.values() if errors is not None]
        self.logit_errors = torch.cat(found) if found else None
        """By position, of the main model and of the draft; None if the folder could not be run."""
        self.noise = None
        if golden.precision and self.logit_errors is not None:
            self.noise = measure_noise(self.trial, golden.precision, self.logit_errors)
        self.tolerance = self.noise.tolerance if self.noise else TOLERANCE
        self._excuse_normed_state()

    @property
    def agrees(self) -> bool:
        return not (self.faults or self.config_findings or self.wrong) and self._outputs() == "pass"

    @property
    def relative_error(self) -> float | None:
        return None if self.logit_errors is None else float(self.logit_errors.max())

    def report(self, source: Callable[[], Loaded | None]) -> Report:
        """`source` is asked only for values that a fault has destroyed."""
        faults, reason, outputs = list(self.faults), None, self._outputs()
        blocks = [BlockError(m.step.layer, m.step.block, m.worst) for m in self.measures if m.worst is not None]
        if self.golden.fingerprints and (faults or self.wrong or self.config_findings):
            diagnosis = Diagnosis(self.loaded, self.golden, self.observed, source)
            faults, blocks = confirm(self.trial, diagnosis, faults, self.config_findings, blocks, self.progress)
        elif outputs == "pass":
            for fault in (fault for fault in faults if fault.finding.repair):
                fault.finding = replace(fault.finding, confirmed=True, repaired_error=self.relative_error)
        elif outputs == "inconclusive":
            reason = _WITHIN_ROUNDING
        elif self.golden.fingerprints and (self.relative_error or 0) <= 100 * TOLERANCE:
            reason = _ONLY_OUTPUTS_DIFFER
        elif self.measures:
            reason = None if self.noise else divergence_at_tie(self.measures, self.golden.tokens)
            if reason is None:
                faults, blocks = self._search(faults, blocks)
        if not self.golden.fingerprints:
            faults += [Fault(finding, -1) for finding in self.config_findings]
        verdict: Verdict = "fail" if faults else "pass" if outputs == "pass" else "inconclusive"
        agreeing = [block.error for block in blocks if block.error <= self.tolerance]
        return Report(
            verdict=verdict,
            folder=self.given.checkpoint.location,
            layout=self.given.layout,
            oracle=self.golden.oracle,
            relative_error=self.relative_error,
            tolerance=self.tolerance,
            noise=self.noise.worst if self.noise else max(agreeing, default=None),
            findings=findings_of(self.loaded, faults),
            blocks=tuple(blocks),
            warnings=tuple(self._warnings()),
            unexercised=tuple(unexercised(self.trial, self.measures)),
            reason=None if faults else reason,
            reference=self.loaded.family.origin,
            device=self.loaded.reader.device.type,
            prompt=self.golden.facts.prompt if self.golden.facts else None,
            tokens=self.golden.tokens.numel(),
        )

    def _first_pass(self) -> dict[str, Tensor]:
        """The folder as it is. One pass over its bytes gives both the outputs and the fingerprints."""
        given, loaded, prints = self.given, self.loaded, Fingerprints(self.loaded.reader)
        unchanged = loaded is given
        runnable = unchanged or [step.key for step in given.steps] == [step.key for step in loaded.steps]
        if runnable and not given.unreadable:
            trial = self.trial if unchanged else Trial(given, self.golden)
            state = trial.start()
            for step in reading_ahead(given, trial.steps, "verifying", self.progress):
                state, measure = trial.measure(step, state, prints.reader if unchanged else given.reader)
                self.measures.append(measure)
                prints.of(step.weights if unchanged else ())
        readable = [weight for weight in loaded.weights if weight.name not in loaded.unreadable]
        return {name: values.cpu() for name, values in prints.of(readable).items()}

    def _excuse_normed_state(self) -> None:
        """transformers' last `hidden_states` entry is after the final norm. All else agreeing, it is left out."""
        over = [measure for measure in self.measures if (measure.worst or 0) > TOLERANCE]
        last = self.trial.last_layer
        if self.golden.facts or self.noise or len(over) != 1 or over[0].step.draft or over[0].step.layer != last:
            return
        logits, state = self.golden.logits, over[0].errors
        if logits is None or state is None or not (state > TOLERANCE)[logits.values.amax(-1) > -torch.inf].any():
            return  # It differs only where no logits vouch for it.
        self.measures = [replace(m, errors=None) if m is over[0] else m for m in self.measures]
        warning = f"the golden's hidden.{last} differs though the logits agree; is it after the final norm?"
        self.golden = replace(self.golden, warnings=[*self.golden.warnings, warning])

    def _outputs(self) -> Verdict:
        if self.logit_errors is None:
            return "fail"
        if self.noise:
            return self.noise.verdict(self.logit_errors)
        return "pass" if all((measure.worst or 0) <= TOLERANCE for measure in self.measures) else "fail"

    def _search(self, plain: list[Fault], blocks: list[BlockError]) -> tuple[list[Fault], list[BlockError]]:
        found: list[Fault] = []
        if self.loaded.model.stepwise and not self.golden.facts:
            search = Search(self.trial, self.noise)
            known = [weight for fault in plain if not fault.finding.repair for weight in fault.weights]
            search.run({weight.name.partition(":")[0] for weight in known})
            found, blocks = search.faults, search.blocks
            unknown = found and not self.noise and all(fault.finding.fault == "unknown" for fault in found)
            if unknown and (guessed := guess_config(self.loader, self.trial, self.measures)):
                found = [guessed]
        for fault in found if plain else ():
            if fault.finding.fault == "unknown":  # A certain fault goes before a guess, which it may explain.
                fault.position = len(self.loaded.steps) + 1
        if not plain and not found:
            first = next((m for m in self.measures if (m.worst or 0) > self.tolerance), self.measures[-1])
            found = [by_block(self.loaded, first, _ONLY_OUTPUTS_DIFFER if self.golden.fingerprints else None)]
        return plain + found, blocks

    def _warnings(self) -> Iterator[str]:
        given, golden = self.given, self.golden
        yield from (*given.checkpoint.notes, *golden.warnings, *given.binding.warnings)
        if keys := other_changes(given, golden):
            yield f"the config differs from the golden's in {', '.join(keys)}, which the reference does not read."
        if golden.precision:
            yield (
                f"the golden was computed in {str(golden.precision).removeprefix('torch.')}, so this check is "
                f"weaker: a fault that moves the logits by less than {self.tolerance:.1e} can pass. A float32 "
                f"golden allows {TOLERANCE:.0e}."
            )
        if not given.model.stepwise:
            yield f"{given.checkpoint.config.architecture} is not bundled, so {given.family.origin} ran it."
        if given.binding.engine and not given.checkpoint.rank_files:
            yield "vLLM's sharded_state loader only finds files named model-rank-R-part-P.safetensors."


def _comparable(golden: Golden, loaded: Loaded) -> Golden:
    """A golden recorded without the plugin that now runs the folder, or the reverse, shares only its logits."""
    if golden.facts is None or (golden.facts.family == "reference") == loaded.model.stepwise:
        return golden
    warning = "only the logits were compared: record the golden with the same --plugin to check every weight."
    logits = golden.sketches.get("".join(golden.facts.steps[-1:]))
    sketches = {loaded.steps[-1].key: logits} if logits else {}
    return replace(golden, sketches=sketches, fingerprints={}, chosen={}, warnings=[*golden.warnings, warning])
