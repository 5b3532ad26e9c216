"""Runs a folder against a golden once, and then explains whatever does not agree."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import torch
from torch import Tensor

from weightsmith.progress import Progress
from weightsmith.reference.loading import Loaded, Loader
from weightsmith.verification.configs import ConfigCheck, check_config
from weightsmith.verification.confirmation import confirm
from weightsmith.verification.coverage import unexercised
from weightsmith.verification.diagnosis import Diagnosis, wrong_experts
from weightsmith.verification.faults import Fault, fault_in, findings_of, from_problem
from weightsmith.verification.fingerprints import Fingerprints
from weightsmith.verification.golden import Golden
from weightsmith.verification.losses import NOT_FINITE
from weightsmith.verification.precision import measure_noise
from weightsmith.verification.report import BlockError, Finding, Report, Verdict
from weightsmith.verification.running import reading_ahead
from weightsmith.verification.search import Search
from weightsmith.verification.side_files import side_facts, side_findings
from weightsmith.verification.trial import TOLERANCE, Measure, Trial


class Judgement:
    def __init__(self, loader: Loader, loaded: Loaded, golden: Golden, progress: Progress) -> None:
        self.given, self.progress = loaded, progress
        golden = self.golden = _comparable(golden, loaded)
        facts = golden.facts
        self.config = (
            check_config(loader, loaded, golden, facts)
            if facts and golden.fingerprints
            else ConfigCheck(loaded)
        )
        self.loaded = self.config.meant
        self.trial = Trial(self.loaded, golden)
        self.measures: list[Measure] = []
        self.observed = self._first_pass()
        self.faults = list(self._plain_faults())
        self.noise, logits = None, self._logit_errors()
        if golden.precision and logits is not None and logits.isfinite().all():
            self.noise = measure_noise(self.trial, golden.precision, logits)
        self.tolerance = self.noise.tolerance if self.noise else TOLERANCE
        self.wrong = any(
            wrong_experts(golden.fingerprints.get(n), found) for n, found in self.observed.items()
        )

    @property
    def agrees(self) -> bool:
        return not (self.faults or self.config.findings or self.wrong) and self._outputs() == "pass"

    @property
    def relative_error(self) -> float | None:
        logits = self._logit_errors()
        return None if logits is None else float(logits.max())

    @property
    def typical_error(self) -> float:
        logits = self._logit_errors()
        return torch.inf if logits is None else float(logits.median())

    def report(self, source: Callable[[], Loaded | None], search: bool = True) -> Report:
        """`source` is asked only for values that a fault has destroyed."""
        faults, reason = list(self.faults), None
        blocks = [
            BlockError(m.step.layer, m.step.block, m.worst) for m in self.measures if m.worst is not None
        ]
        outputs = self._outputs()
        if self.golden.fingerprints:
            if faults or self.wrong or self.config.findings:
                diagnosis = Diagnosis(self.loaded, self.golden, self.observed, source)
                faults, blocks = confirm(
                    self.trial, diagnosis, faults, self.config.findings, blocks, self.progress
                )
            elif outputs != "pass":
                reason = (
                    "every weight and config value matches the golden, yet the outputs do not. Either this input "
                    "amplifies float32 noise, or the oracle computes something that the reference does not. Try "
                    "another --prompt, or record with --oracle reference."
                )
        elif tie := outputs == "fail" and self._tie():
            reason = tie
        elif outputs == "inconclusive":
            reason = "the difference could be a fault or the golden's own rounding. Use a golden computed in float32."
        elif outputs == "fail" and self.measures:
            faults, blocks = self._search(faults, blocks, search)
        elif outputs == "pass":
            for fault in faults:
                if fault.finding.repair:
                    fault.finding = replace(fault.finding, confirmed=True, repaired_error=self.relative_error)
        gross = (
            outputs == "fail" and self.golden.fingerprints and (self.relative_error or 0) > 100 * TOLERANCE
        )
        verdict: Verdict = "fail" if faults or gross else "pass" if outputs == "pass" else "inconclusive"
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
            warnings=tuple(self._warnings()) + ((reason,) if reason and verdict == "fail" else ()),
            unexercised=tuple(unexercised(self.trial, self.measures)),
            reason=reason if verdict == "inconclusive" else None,
            reference=self.loaded.family.origin,
            device=self.loaded.reader.device.type,
            prompt=self.golden.facts.prompt if self.golden.facts else None,
            tokens=self.golden.tokens.numel(),
        )

    def _first_pass(self) -> dict[str, Tensor]:
        """The folder as it is. One pass over its bytes gives both the outputs and the fingerprints."""
        loaded, prints = self.loaded, Fingerprints(self.loaded.reader)
        as_given = loaded is self.given or (
            not self.given.problems and self.given.reader.stored.keys() == loaded.reader.stored.keys()
        )
        if as_given and not loaded.unreadable:
            trial = self.trial if loaded is self.given else Trial(self.given, self.golden)
            reader = prints.reader if loaded is self.given else self.given.reader
            state = trial.start()
            for step in reading_ahead(loaded, trial.steps, "verifying", self.progress):
                state, measure = trial.measure(step, state, reader)
                self.measures.append(measure)
                prints.of(step.weights if loaded is self.given else ())
        readable = [weight for weight in loaded.weights if weight.name not in loaded.unreadable]
        return {name: values.cpu() for name, values in prints.of(readable).items()}

    def _plain_faults(self) -> Iterator[Fault]:
        """Those that need no diagnosis."""
        loaded, facts, last = self.loaded, self.golden.facts, len(self.loaded.steps) + 1
        yield from (from_problem(loaded, problem) for problem in loaded.problems)
        for weight in loaded.weights:
            found = self.observed.get(weight.name)
            if (
                found is not None
                and weight.name not in self.golden.fingerprints
                and not found.isfinite().all()
            ):
                expert = int((~found.isfinite()).flatten(1).any(1).int().argmax())
                yield fault_in(loaded, (weight,), Finding(loaded.stored(weight).name_of(expert), *NOT_FINITE))
        if facts is None:
            return
        for name, quantized in loaded.reader.quantized.items():
            if f"{name}:input scale" in facts.weights and not quantized.input_scale:
                lost = Finding(
                    loaded.stored(quantized.codes).name_of(0), "scale_lost", "has lost its input scale"
                )
                yield fault_in(loaded, (quantized.codes,), lost)
        manifest = loaded.checkpoint.manifest
        excused = {name for names in manifest.dropped.values() for name in names} if manifest else set()
        for name in facts.unread:
            if name not in excused and name not in loaded.checkpoint.tensors:
                explanation = (
                    "is in the source, beside weights that the model reads, and was dropped without a reason"
                )
                yield Fault(Finding(name, "dropped", explanation), last)
        if (
            not loaded.binding.engine
            and loaded.steps != loaded.model.steps
            and loaded.model.steps[-1].key in self.golden.sketches
        ):
            lost_weight = next(
                w for step in loaded.model.steps for w in step.weights if w.name not in loaded.binding.stored
            )
            yield Fault(
                Finding(
                    lost_weight.name,
                    "missing",
                    "is missing, with the rest of the draft model that the config announces",
                ),
                last,
            )
        if not loaded.steps[0].draft:
            yield from (
                Fault(finding, last)
                for finding in side_findings(facts.side, side_facts(self.given.checkpoint))
            )

    def _logit_errors(self) -> Tensor | None:
        """Of the main model and of the draft, whichever were run."""
        ends = {measure.step.draft: measure.errors for measure in self.measures}
        found = [errors.flatten() for errors in ends.values() if errors is not None]
        return torch.cat(found) if found else None

    def _outputs(self) -> Verdict:
        logits = self._logit_errors()
        if logits is None:
            return "fail"
        if self.noise:
            return self.noise.verdict(logits)
        return "pass" if all((m.worst or 0) <= TOLERANCE for m in self.measures) else "fail"

    def _tie(self) -> str | None:
        """Why nothing can be said, if each sequence first goes wrong at a token whose experts were a near-tie."""
        shape, tied = self.golden.tokens.shape, {}
        for measure in self.measures if not self.noise else ():
            if measure.ties is not None and measure.ties.any():
                tied[measure.step.layer] = measure.ties.cpu().view(shape)
            if measure.errors is not None and (bad := measure.errors > TOLERANCE).any():
                starts = [(row, int(bad[row].int().argmax())) for row in range(len(bad)) if bad[row].any()]
                layers = [
                    next((layer for layer, ties in tied.items() if ties[start]), None) for start in starts
                ]
                if None in layers or not measure.errors.isfinite().all():
                    return None
                return (
                    f"the outputs part at position {starts[0][1]}, where layer {layers[0]} has a near-tie between "
                    "experts that float32 noise may settle either way. Use a golden from `golden record`, which "
                    "stores the choice, or another input."
                )
        return None

    def _search(
        self, faults: list[Fault], blocks: list[BlockError], wanted: bool
    ) -> tuple[list[Fault], list[BlockError]]:
        known = {
            weight.name.partition(":")[0]
            for fault in faults
            if not fault.finding.repair
            for weight in fault.weights
        }
        if wanted and self.loaded.model.stepwise:
            search = (
                Search(self.trial, 2 * self.noise.median, torch.median)
                if self.noise
                else Search(self.trial, TOLERANCE, torch.max)
            )
            search.run(known)
            faults, blocks = faults + search.faults, search.blocks
        if not faults:
            first = next((m for m in self.measures if (m.worst or 0) > self.tolerance), self.measures[-1])
            weights = first.step.weights or tuple(self.loaded.weights)
            names = [self.loaded.stored(weight).name_of(0) for weight in weights]
            explanation = "the outputs first differ after its block; a golden from `golden record` would name the tensor"
            finding = Finding(
                names[0],
                "unknown",
                explanation,
                error=first.worst,
                alternatives=tuple(dict.fromkeys(names))[1:8],
            )
            faults = [fault_in(self.loaded, weights[:1], finding)]
        return faults, blocks

    def _warnings(self) -> Iterator[str]:
        loaded, golden = self.given, self.golden
        yield from (*loaded.checkpoint.notes, *golden.warnings, *loaded.binding.warnings)
        if golden.precision:
            name = str(golden.precision).removeprefix("torch.")
            yield (
                f"the golden was computed in {name}, so this check is weaker: a fault that moves the logits by less "
                f"than {self.tolerance:.1e} can pass. A float32 golden allows {TOLERANCE:.0e}."
            )
        if not loaded.model.stepwise:
            yield f"{loaded.checkpoint.config.architecture} is not bundled, so it was run through {loaded.family.origin}."
        if loaded.binding.engine and not loaded.checkpoint.rank_files:
            yield "vLLM's sharded_state loader only finds files named model-rank-R-part-P.safetensors."


def _comparable(golden: Golden, loaded: Loaded) -> Golden:
    """A golden recorded without the plugin that now runs the folder, or the reverse, shares only its logits."""
    if golden.facts is None or (golden.facts.family == "reference") == loaded.model.stepwise:
        return golden
    warning = "only the logits were compared: record the golden with the same --plugin to check every weight."
    last = golden.facts.steps[-1]
    sketches = {loaded.steps[-1].key: golden.sketches[last]} if last in golden.sketches else {}
    return replace(
        golden, sketches=sketches, fingerprints={}, chosen={}, warnings=[*golden.warnings, warning]
    )
