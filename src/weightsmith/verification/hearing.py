"""Chooses the comparisons that a folder needs, and gathers the results that its verdict will rest on."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from weightsmith.reference.loader import Loader
from weightsmith.reference.merging.merged import Merged
from weightsmith.reference.mistakes import Mistake
from weightsmith.reference.programs.program import TOKENS
from weightsmith.reference.subject import Subject
from weightsmith.support.errors import InputError
from weightsmith.support.progress import Progress
from weightsmith.verification.baseline import Baseline, NotCovered
from weightsmith.verification.casts import as_recorded, is_unrecorded, kept_by_an_export, rounded, wider_than
from weightsmith.verification.checks.catalogue import Checked, check_all
from weightsmith.verification.comparison import compare
from weightsmith.verification.evidence.edits import edits
from weightsmith.verification.evidence.prompt import Input, choose_input
from weightsmith.verification.golden.files import Golden
from weightsmith.verification.golden.outside import OutsideGolden
from weightsmith.verification.golden.recorded import IntendedCast, RecordedGolden
from weightsmith.verification.identity import compare_bits
from weightsmith.verification.observation import Tap
from weightsmith.verification.record import record
from weightsmith.verification.report import Finding, QuantizationLoss
from weightsmith.verification.sources import SourceFinder, same_weights
from weightsmith.verification.verdict import Aspect, Outcome, Result, decide
from weightsmith.verification.waivers import Waivers

_TWO_STEPS = (
    "the golden was not recorded for this cast, so the source was checked against the golden, and the folder "
    "against the source once cast."
)
_TWO_STEPS_FOR_WAIVERS = (
    "logits cannot tell a waived change from a fault, so the source was checked against the golden, and the "
    "folder against the source."
)
_MAIN_MODEL_ONLY = (
    "the golden says nothing of this part of the model, so the source was checked against the golden, and the "
    "folder against the source."
)
_UNMERGED = (
    "the golden is of the unrounded model, so the adapter on its base was checked against the golden, and the folder "
    "against the adapter."
)
_UNVOUCHED = "the golden says nothing of this part of the model, and the source does not pass that golden."
_OWN_SOURCE = "the folder is its own source, which is no evidence. Give a golden, or the checkpoint that it came from."


@dataclass(frozen=True, kw_only=True)
class Hearing:
    results: Sequence[Result]
    """All that count."""
    lead: Checked
    """The comparison that the report describes, and that a diagnosis works on."""
    oracle: str
    relative_error: float | None
    other_findings: Sequence[Finding] = ()
    """Those of `results` that `lead` does not have."""
    warnings: Sequence[str] = ()
    fullest: Checked | None = None
    """A comparison with the source that found nothing, and covers more than `lead`."""
    gaps: Sequence[str] = ()
    """What was not compared, beyond what `lead` or `fullest` says."""
    quantization: QuantizationLoss | None = None

    @staticmethod
    def of(lead: Checked) -> "Hearing":
        comparison = lead.comparison
        error = comparison.observation.relative_error
        return Hearing(results=lead.results, lead=lead, oracle=comparison.baseline.oracle, relative_error=error)

    def warned(self, warning: str) -> "Hearing":
        return replace(self, warnings=(*self.warnings, warning))

    def found_beside(self, source: Subject) -> "Hearing":
        return self.warned(f"the findings come from a comparison with {source.checkpoint.location}.")

    def with_findings(self, findings: Sequence[Finding]) -> "Hearing":
        results = [self.lead.comparison.waivers.applied(Result(Aspect.STRUCTURE, Outcome.DIFFERS, f)) for f in findings]
        named = {result.finding.tensor for result in self.results if result.finding}
        shown = [
            r.finding for r in results if r.finding and r.outcome is Outcome.DIFFERS and r.finding.tensor not in named
        ]
        return replace(self, results=[*self.results, *results], other_findings=[*self.other_findings, *shown])

    def with_results(self, results: Iterable[Result]) -> "Hearing":
        """Those of a check that needs no comparison."""
        own = [self.lead.comparison.waivers.applied(result) for result in results]
        shown = [result.finding for result in own if result.finding and result.outcome is Outcome.DIFFERS]
        gaps = [result.reason for result in own if result.reason and result.outcome is Outcome.UNCOMPARED]
        findings = [*self.other_findings, *shown]
        return replace(self, results=[*self.results, *own], other_findings=findings, gaps=[*self.gaps, *gaps])

    def with_refused_key(self, finding: Finding) -> "Hearing":
        """What was heard is the folder with that key put right; as it is, it could not be run."""
        confirmed, error = decide(self.results) == "pass", self.relative_error
        finding = replace(finding, confirmed=confirmed, repair="with the golden's config", repaired_error=error)
        results = [*self.results, Result(Aspect.CONFIG, Outcome.DIFFERS, finding)]  # Not waived, as it may not load.
        return replace(self, results=results, other_findings=[finding, *self.other_findings], relative_error=None)


@dataclass(frozen=True)
class Examiner:
    loader: Loader
    subject: Subject
    source: SourceFinder
    cast: IntendedCast | None
    waivers: Waivers
    progress: Progress
    tap: Tap | None = None
    ray: str | None = None

    def against_source(self, prompt: str | None, tokens: int | Sequence[int] | None) -> Hearing:
        source, trusted = self.source.required, self.loader.trust_remote_code
        if not self.subject.stands_alone and len(source.programs) < len(source.all_programs):
            raise InputError(
                f"{source.checkpoint.location}: lacks some of the draft layers' tensors that its config announces, "
                f"so it cannot be the source of {self.subject.checkpoint.location}."
            )
        chosen = self._fitted(choose_input(source, prompt, tokens, trusted), source) if self.subject.runs else Input({})
        hearing = Hearing.of(self._check(self.subject, self._record(source, chosen, "auto")))
        if not same_weights(source.checkpoint, self.subject.checkpoint):
            return hearing
        return replace(hearing, results=[Result(Aspect.WEIGHTS, Outcome.UNKNOWN, reason=_OWN_SOURCE), *hearing.results])

    def _fitted(self, chosen: Input, source: Subject) -> Input:
        """A folder that has lost positions or rows is to fail for that, so the input must be one that it takes."""
        model, values = self.subject.model, dict(chosen.values)
        if self.subject.binding.text_only:
            values = {TOKENS: values[TOKENS]}
        if TOKENS in values and 0 < model.vocabulary < source.model.vocabulary:
            values[TOKENS] = values[TOKENS] % model.vocabulary
        if values.keys() == {TOKENS} and not self.subject.family.streamed:
            values[TOKENS] = values[TOKENS][:, : model.positions]
        return replace(chosen, values=values)

    def against_golden(self, golden: Golden) -> Hearing:
        try:
            return self._against_every_run(golden)
        except NotCovered:
            if self._is_whole or not (source := self.source.if_there):
                raise
        hearing = self.against_source(None, None)
        source = as_recorded(source, golden.facts.cast if isinstance(golden, RecordedGolden) else None)
        if _passes_as_source([result for run in _runs(golden, source) for result in self._check(source, run).results]):
            return hearing.warned(_MAIN_MODEL_ONLY)
        return replace(hearing, results=[Result(Aspect.WEIGHTS, Outcome.UNKNOWN, reason=_UNVOUCHED), *hearing.results])

    def _against_every_run(self, golden: Golden) -> Hearing:
        """Where it holds several runs, all count. The first to fail is described, or else the one that reads most."""
        hearings = []
        runs = _runs(golden, self.subject)
        for run in [each for each in runs if _takes_all(self.subject, each)] or runs:
            hearings.append(self._against_run(run))
            if decide(hearings[-1].results) == "fail":
                return hearings[-1]
        lead = min(hearings, key=lambda hearing: len(hearing.lead.comparison.observation.idle))
        error = max(
            (hearing.relative_error for hearing in hearings if hearing.relative_error is not None), default=None
        )
        warnings = [
            text for hearing in hearings for text in (*hearing.warnings, *hearing.lead.comparison.baseline.warnings)
        ]
        return replace(lead, results=[r for h in hearings for r in h.results], relative_error=error, warnings=warnings)

    def _against_run(self, golden: Golden) -> Hearing:
        direct = self._check(self.subject, golden)
        if decide(direct.results) != "pass" and (by_the_adapter := self._through_an_exact_merge(direct, golden)):
            return by_the_adapter
        if decide(direct.results) != "pass" and is_unrecorded(self.cast, self.subject, golden):
            return self._in_two_steps(self._allowing_for_the_cast(direct), golden, _TWO_STEPS)
        if decide(direct.results) != "pass" and self.waivers.patterns and isinstance(golden, OutsideGolden):
            return self._in_two_steps(Hearing.of(direct), golden, _TWO_STEPS_FOR_WAIVERS)
        return self._seconded(direct, golden)

    def _through_an_exact_merge(self, direct: Checked, golden: Golden) -> Hearing | None:
        """The golden may be of the unmerged model, from which rounding alone takes a right merge far."""
        source = self.source.if_there if isinstance(golden, OutsideGolden) else None
        if not (source and isinstance(source.checkpoint, Merged)):
            return None
        exact = self.loader.load_source(source.checkpoint.beside(None, True), source.layout)
        if not _passes_as_source(self._check(exact, golden).results):
            return None
        return self._through(source, direct.comparison.baseline).warned(_UNMERGED)

    @property
    def _is_whole(self) -> bool:
        binding = self.subject.binding
        return self.subject.stands_alone and not (binding.text_only and binding.lacking)

    def rounded_source(self) -> Subject | None:
        source = self.source.if_there
        return source and self._rounded(source)

    def _seconded(self, direct: Checked, golden: Golden) -> Hearing:
        """A source can only add a failure. It has what an outside golden lacks, and ours may be of an older one."""
        hearing, edited = Hearing.of(direct), self._edits(golden)
        in_doubt = isinstance(golden, OutsideGolden) and (
            decide(direct.results) != "pass" or direct.comparison.baseline.precision or edited
        )
        if not (source := self.source.if_there if in_doubt or self.source.named else None):
            return hearing.with_findings(edited)
        if isinstance(golden, RecordedGolden) and decide(direct.results) == "fail":
            return hearing
        second = self._through(source, direct.comparison.baseline)
        if decide(second.results) == "fail":
            return replace(second, relative_error=hearing.relative_error).found_beside(source)
        return replace(hearing, results=[*hearing.results, *second.results], fullest=second.lead)

    def _in_two_steps(self, direct: Hearing, golden: Golden, remark: str) -> Hearing:
        """The folder was changed on purpose and the golden was not, so that they differ proves nothing.

        It then takes two comparisons to pass: the source with the golden, and the folder with the source.
        """
        if not (source := self.source.if_there):
            return direct.with_findings(self._edits(golden))
        second = self._through(source, direct.lead.comparison.baseline)
        if decide(second.results) == "fail":
            return second.found_beside(source)
        if _passes_as_source(self._check(as_recorded(source, self._same_cast_in(golden)), golden).results):
            return second.warned(remark)
        return direct

    def _edits(self, golden: Golden) -> list[Finding]:
        return edits(self.subject.checkpoint) if isinstance(golden, OutsideGolden) else []

    def _same_cast_in(self, golden: Golden) -> IntendedCast | None:
        """The golden's cast, if it is to the folder's dtype but for another layout, which spares other weights."""
        recorded = golden.facts.cast if isinstance(golden, RecordedGolden) else None
        return recorded if recorded and self.cast and recorded.dtype == self.cast.dtype else None

    def _allowing_for_the_cast(self, direct: Checked) -> Hearing:
        """What the rounding could explain is unknown, and never agrees."""
        allowing = replace(direct.comparison.baseline, unrecorded_cast=self.cast)
        return replace(Hearing.of(direct), results=check_all(replace(direct.comparison, baseline=allowing)).results)

    def _through(self, source: Subject, golden: Baseline) -> Hearing:
        """The folder beside its source, on the golden's input."""
        inputs = {name: values for name, values in golden.inputs.items() if name in source.main.takes}
        recorded = self._record(source, Input(inputs), "reference")
        return replace(Hearing.of(self._check(self.subject, recorded)), oracle=golden.oracle)

    def _check(self, subject: Subject, golden: Golden) -> Checked:
        waivers, tap = (self.waivers, self.tap) if subject is self.subject else (Waivers(), None)
        return check_all(compare(self.loader, subject, golden, waivers, self.progress, tap))

    def _record(self, source: Subject, chosen: Input, oracle: str) -> RecordedGolden:
        only = None if self.subject.runs or self.subject.stands_alone else self.subject.binding.stored
        source = self._rounded(source)
        return record(self.loader, source, chosen, self.cast, oracle, self.progress, only, self._identical(source))

    def _identical(self, source: Subject) -> Collection[str]:
        """A diagnosis looks for a wrong weight's values among the others: all, or for a vast model those beside it."""
        subject = self.subject
        if (subject.problems and not subject.weights_only) or subject.main.naming != source.main.naming:
            return ()
        found = compare_bits(subject, source, self.progress, self.ray)
        if found.different and not subject.weights_only:
            return ()
        suspect = [block for block in subject.blocks if any(w.name in found.different for w in block.weights)]
        beside = {weight.name for block in suspect for weight in block.weights}
        beside.update(
            part.name
            for name in beside & subject.reader.quantized.keys()
            for part in subject.reader.quantized[name].components
        )
        return found.same - beside

    def _rounded(self, source: Subject) -> Subject:
        """What the folder has left unrounded is held to the source's own values, and so is what it had to leave."""
        manifest = self.subject.checkpoint.manifest
        exported = self.cast and self.cast.dtype and manifest and manifest.recipe is None
        spared = self._unrounded | kept_by_an_export(source) if exported else self._unrounded
        return rounded(source, self.cast, spared, manifest.written_by if manifest else "")

    @cached_property
    def _unrounded(self) -> frozenset[str]:
        """The layout is asked again when the source is rounded, but only a file shows whether it holds a draft."""
        kept = {name for name, stored in self.subject.binding.stored.items() if stored.float32}
        return wider_than(self.subject, self.cast.dtype if self.cast else None) | kept


def _passes_as_source(results: Sequence[Result]) -> bool:
    """A source is no release, so no loader has to accept it."""
    return decide(each for each in results if not (each.finding and each.finding.fault == Mistake.UNLOADABLE)) == "pass"


def _takes_all(subject: Subject, run: Golden) -> bool:
    names = run.entries if isinstance(run, OutsideGolden) else ()
    return all(subject.accepts(name) for name in names if name in subject.main.takes)


def _runs(golden: Golden, subject: Subject) -> Sequence[Golden]:
    return (
        golden.runs(subject.main.takes) if isinstance(golden, OutsideGolden) and subject.family.streamed else [golden]
    )
