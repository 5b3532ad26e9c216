"""Chooses the comparisons that a folder needs, and gathers the results that its verdict will rest on."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from weightsmith.checkpoint.config import CONFIG_NAME
from weightsmith.reference.loader import Loader
from weightsmith.reference.mistakes import Mistake
from weightsmith.reference.subject import Subject
from weightsmith.support.progress import Progress
from weightsmith.verification.casts import as_recorded, is_unrecorded, kept_by_an_export, rounded, wider_than
from weightsmith.verification.checks.catalogue import Checked, check_all
from weightsmith.verification.comparison import compare
from weightsmith.verification.evidence.edits import edited_files
from weightsmith.verification.evidence.prompt import Input, choose_input
from weightsmith.verification.golden.files import Golden
from weightsmith.verification.golden.outside import OutsideGolden
from weightsmith.verification.golden.recorded import IntendedCast, RecordedGolden
from weightsmith.verification.record import record
from weightsmith.verification.report import Finding
from weightsmith.verification.sources import SourceFinder
from weightsmith.verification.verdict import Aspect, Outcome, Result, decide

_EDITED = "was changed or removed after the conversion"
_TWO_STEPS = (
    "the golden was not recorded for this cast, so the source was checked against the golden, and the folder "
    "against the source once cast."
)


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

    @staticmethod
    def of(lead: Checked) -> "Hearing":
        comparison = lead.comparison
        error = comparison.observation.relative_error
        return Hearing(results=lead.results, lead=lead, oracle=comparison.baseline.oracle, relative_error=error)

    def warned(self, warning: str) -> "Hearing":
        return replace(self, warnings=(*self.warnings, warning))

    def found_beside(self, source: Subject) -> "Hearing":
        return self.warned(f"the findings come from a comparison with {source.checkpoint.location}.")

    def with_edits(self, names: Sequence[str]) -> "Hearing":
        """Files that differ from their manifest, with nothing to compare them to. A run tests only the config."""
        lost = [Finding(name, Mistake.TOKENIZER, _EDITED) for name in names if name != CONFIG_NAME]
        results = [*self.results, *(Result(Aspect.SIDE_FILES, Outcome.DIFFERS, finding) for finding in lost)]
        hearing = replace(self, results=results, other_findings=[*self.other_findings, *lost])
        return hearing.warned(f"{CONFIG_NAME} {_EDITED}.") if CONFIG_NAME in names else hearing

    def with_refused_key(self, finding: Finding) -> "Hearing":
        """What was heard is the folder with that key put right; as it is, it could not be run."""
        confirmed, error = decide(self.results) == "pass", self.relative_error
        finding = replace(finding, confirmed=confirmed, repair="with the golden's config", repaired_error=error)
        results = [*self.results, Result(Aspect.CONFIG, Outcome.DIFFERS, finding)]
        return replace(self, results=results, other_findings=[finding, *self.other_findings], relative_error=None)


@dataclass(frozen=True)
class Examiner:
    loader: Loader
    subject: Subject
    source: SourceFinder
    cast: IntendedCast | None
    progress: Progress

    def against_source(self, prompt: str | None, tokens: int | Sequence[int] | None) -> Hearing:
        source = self.source.required
        chosen = choose_input(source.checkpoint, source.model, prompt, tokens, self.loader.trust_remote_code)
        hearing = Hearing.of(self._check(self.subject, self._record(source, chosen, "auto")))
        own_source = source.checkpoint.location == self.subject.checkpoint.location
        if own_source and hearing.oracle.startswith(self.subject.family.origin):
            return hearing.warned("the folder is its own source, so only its structure was tested.")
        return hearing

    def against_golden(self, golden: Golden) -> Hearing:
        direct = self._check(self.subject, golden)
        if decide(direct.results) != "pass" and is_unrecorded(self.cast, self.subject, golden):
            return self._across_a_cast(direct, golden)
        if isinstance(golden, RecordedGolden):
            return Hearing.of(direct)
        return self._seconded(direct, golden)

    def rounded_source(self) -> Subject | None:
        source = self.source.if_there
        return source and self._rounded(source)

    def _seconded(self, direct: Checked, golden: OutsideGolden) -> Hearing:
        """The source gives what an outside golden lacks, fingerprints and a config. It can only add a failure."""
        edited = edited_files(self.subject.checkpoint)
        in_doubt = decide(direct.results) != "pass" or golden.precision or edited
        if not (source := self.source.if_there if in_doubt or self.source.named else None):
            return Hearing.of(direct).with_edits(edited)
        second = self._through(source, golden)
        if decide(second.results) == "fail":
            return replace(second, relative_error=Hearing.of(direct).relative_error).found_beside(source)
        return Hearing.of(direct)

    def _across_a_cast(self, direct: Checked, golden: Golden) -> Hearing:
        """The folder was rounded on purpose and the golden was not, so that they differ proves nothing.

        It then takes two comparisons to pass: the source with the golden, and the folder with the rounded source.
        Short of that, what the rounding could explain is unknown, and never agrees.
        """
        if not (source := self.source.if_there):
            edited = edited_files(self.subject.checkpoint) if isinstance(golden, OutsideGolden) else []
            return self._allowing_for_the_cast(direct).with_edits(edited)
        second = self._through(source, golden)
        if decide(second.results) == "fail":
            return second.found_beside(source)
        if decide(self._check(as_recorded(source, self._same_cast_in(golden)), golden).results) == "pass":
            return second.warned(_TWO_STEPS)
        return self._allowing_for_the_cast(direct)

    def _same_cast_in(self, golden: Golden) -> IntendedCast | None:
        """The golden's cast, if it is to the folder's dtype but for another layout, which spares other weights."""
        recorded = golden.facts.cast if isinstance(golden, RecordedGolden) else None
        return recorded if recorded and self.cast and recorded.dtype == self.cast.dtype else None

    def _allowing_for_the_cast(self, direct: Checked) -> Hearing:
        allowing = replace(direct.comparison.baseline, unrecorded_cast=self.cast)
        return replace(Hearing.of(direct), results=check_all(replace(direct.comparison, baseline=allowing)).results)

    def _through(self, source: Subject, golden: Golden) -> Hearing:
        """The folder beside its source, on the golden's input."""
        recorded = self._record(source, Input(golden.tokens.tolist()), "reference")
        return replace(Hearing.of(self._check(self.subject, recorded)), oracle=golden.oracle)

    def _check(self, subject: Subject, golden: Golden) -> Checked:
        return check_all(compare(self.loader, subject, golden, self.progress))

    def _record(self, source: Subject, chosen: Input, oracle: str) -> RecordedGolden:
        manifest = self.subject.checkpoint.manifest
        dropped = manifest.dropped_names if manifest else ()
        return record(self._rounded(source), chosen, self.cast, oracle, self.progress, dropped)

    def _rounded(self, source: Subject) -> Subject:
        """What the folder has left unrounded is held to the source's own values, and so is what it had to leave."""
        manifest = self.subject.checkpoint.manifest
        exported = self.cast and self.cast.dtype and manifest and manifest.recipe is None
        return rounded(source, self.cast, self._unrounded | kept_by_an_export(source) if exported else self._unrounded)

    @cached_property
    def _unrounded(self) -> frozenset[str]:
        return wider_than(self.subject, self.cast.dtype if self.cast else None)
