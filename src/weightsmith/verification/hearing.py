"""Chooses the comparisons that a folder needs, and gathers the results that its verdict will rest on."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from weightsmith.checkpoint.config import CONFIG_NAME
from weightsmith.reference.loader import Loader
from weightsmith.reference.mistakes import Mistake
from weightsmith.reference.subject import Subject
from weightsmith.support.progress import Progress
from weightsmith.verification.casts import is_unrecorded, rounded, wider_than
from weightsmith.verification.checks.catalogue import Checked, check_all
from weightsmith.verification.comparison import compare
from weightsmith.verification.evidence.prompt import Input, choose_input
from weightsmith.verification.evidence.side_files import edited_files
from weightsmith.verification.golden.files import Golden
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

    def with_lost_files(self, names: Sequence[str]) -> "Hearing":
        lost = [Finding(name, Mistake.TOKENIZER, _EDITED) for name in names]
        results = [*self.results, *(Result(Aspect.SIDE_FILES, Outcome.DIFFERS, finding) for finding in lost)]
        return replace(self, results=results, other_findings=[*self.other_findings, *lost])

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
        """The source, where there is one, gives what the golden lacks: fingerprints, a config, and the cast."""
        first = self._check(self.subject, golden)
        outside, agrees = not isinstance(golden, RecordedGolden), decide(first.results) == "pass"
        unrounded = not agrees and is_unrecorded(self.cast, self.subject, golden)
        edited = edited_files(self.subject.checkpoint) if outside else []
        doubtful = outside and (not agrees or first.comparison.baseline.precision or edited or self.source.named)
        if (unrounded or doubtful) and (source := self.source.if_there):
            return self._with_source(first, golden, source, unrounded)
        hearing = self._alone(first, unrounded).with_lost_files([name for name in edited if name != CONFIG_NAME])
        return hearing.warned(f"{CONFIG_NAME} {_EDITED}.") if CONFIG_NAME in edited else hearing

    def rounded_source(self) -> Subject | None:
        source = self.source.if_there
        return source and rounded(source, self.cast, self._spared)

    def _alone(self, first: Checked, unrounded: bool) -> Hearing:
        if not unrounded:
            return Hearing.of(first)
        allowing = replace(first.comparison.baseline, unrecorded_cast=self.cast)
        return replace(Hearing.of(first), results=check_all(replace(first.comparison, baseline=allowing)).results)

    def _with_source(self, first: Checked, golden: Golden, source: Subject, unrounded: bool) -> Hearing:
        second = self._check(self.subject, self._record(source, Input(golden.tokens.tolist()), "reference"))
        through_source = replace(Hearing.of(second), oracle=golden.oracle)
        if decide(second.results) == "fail":
            error = (second if unrounded else first).comparison.observation.relative_error
            found = f"the findings come from a comparison with {source.checkpoint.location}."
            return replace(through_source, relative_error=error).warned(found)
        if unrounded and decide(self._check(source, golden).results) == "pass":
            return through_source.warned(_TWO_STEPS)
        return self._alone(first, unrounded)

    def _check(self, subject: Subject, golden: Golden) -> Checked:
        return check_all(compare(self.loader, subject, golden, self.progress))

    def _record(self, source: Subject, chosen: Input, oracle: str) -> RecordedGolden:
        manifest = self.subject.checkpoint.manifest
        dropped = manifest.dropped_names if manifest else ()
        return record(rounded(source, self.cast, self._spared), chosen, self.cast, oracle, self.progress, dropped)

    @cached_property
    def _spared(self) -> frozenset[str]:
        return wider_than(self.subject, self.cast)
