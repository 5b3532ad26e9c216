"""`verify`: finds the golden and the source that apply to a folder, and has it judged."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from weightsmith.checkpoint.config import CONFIG_NAME
from weightsmith.checkpoint.descriptors import keeping_files_open
from weightsmith.checkpoint.dtypes import parse_dtype
from weightsmith.checkpoint.opening import open_checkpoint
from weightsmith.reference.loading import Loaded, Loader, blaming_plugins, exact_float32, pick_device
from weightsmith.reference.registry import Registry
from weightsmith.reference.settings import UnusableSetting
from weightsmith.reference.storage import torch_dtype
from weightsmith.support.errors import InputError, reporting_os_errors
from weightsmith.support.progress import Progress, silent
from weightsmith.verification.diagnosis.configs import under_golden_config
from weightsmith.verification.diagnosis.plain import dropped_on_purpose
from weightsmith.verification.diagnosis.repairs import forget_transposed
from weightsmith.verification.evidence.prompt import Input, choose_input
from weightsmith.verification.evidence.side_files import edited_files
from weightsmith.verification.golden import Cast, Golden, read_golden
from weightsmith.verification.judgement import Judgement
from weightsmith.verification.precision import measure_noise
from weightsmith.verification.record import layout_of, record, rounded
from weightsmith.verification.report import Finding, Report
from weightsmith.verification.source import Source

_CAST_UNRECORDED = (
    "the folder was cast on purpose and the golden was not recorded for that cast, so a fault cannot be told "
    "from the rounding. Give --source, or record the golden with --dtype."
)
_TWO_STEPS = (
    "the golden was not recorded for this cast, so the source was checked against the golden, and the folder "
    "against the source once cast."
)


@reporting_os_errors()
def verify(
    folder: str | Path,
    *,
    golden: str | Path | None = None,
    source: str | Path | None = None,
    layout: str | None = None,
    config: str | Path | None = None,
    dtype: str | None = None,
    device: str = "auto",
    prompt: str | None = None,
    tokens: int | Sequence[int] | None = None,
    plugin: str | Path | None = None,
    trust_remote_code: bool = False,
    progress: Progress = silent,
) -> Report:
    """Run the reference on `folder` and compare it with `golden`, or with one recorded from the source."""
    if golden is not None and (prompt is not None or tokens is not None):
        raise InputError("a golden holds its own input, so --prompt and --tokens cannot go with --golden.")
    with exact_float32(), keeping_files_open():
        loader = Loader(Registry(plugin), pick_device(device), trust_remote_code)
        checkpoint = open_checkpoint(folder, config=config)
        layout, refused = layout_of(checkpoint, layout), None
        given = None if golden is None else read_golden(Path(golden))
        try:
            loaded = loader.load(checkpoint, layout)
        except UnusableSetting as error:
            if given is None:
                raise
            loaded, refused = under_golden_config(loader, checkpoint, layout, given, error)
        origin = Source(loader, checkpoint, source, config)
        job = _Verification(loader, loaded, origin, _cast(loaded, dtype), progress)
        try:
            with blaming_plugins(loaded.family):
                report = job.against(given) if given else job.against_source(prompt, tokens)
        finally:
            forget_transposed()
    if refused:
        refused = replace(refused, confirmed=report.verdict == "pass", repair="with the golden's config")
        refused = replace(refused, repaired_error=report.relative_error)
        return replace(report, verdict="fail", relative_error=None, reason=None, findings=(refused, *report.findings))
    return report


def _cast(loaded: Loaded, dtype: str | None) -> Cast | None:
    manifest = loaded.checkpoint.manifest
    asked = dtype or (manifest and manifest.dtype)
    dequantized = (manifest and manifest.dequantized) or (None if loaded.reader.quantized else asked)
    if not asked and not dequantized:
        return None
    return Cast(
        parse_dtype(asked) if asked else None,
        parse_dtype(dequantized) if dequantized else None,
        loaded.layout,
    )


class _Verification:
    def __init__(
        self,
        loader: Loader,
        loaded: Loaded,
        source: Source,
        cast: Cast | None,
        progress: Progress,
    ) -> None:
        self.loader, self.loaded, self.cast, self.progress = loader, loaded, cast, progress
        self.source = source

    def against_source(self, prompt: str | None, tokens: int | Sequence[int] | None) -> Report:
        source = self.source.required
        chosen = choose_input(source.checkpoint, source.model, prompt, tokens, self.loader.trust_remote_code)
        report = self._judge(self._record(source, chosen, "auto")).report(lambda: rounded(source, self.cast))
        if source.checkpoint.location == self.loaded.checkpoint.location and report.oracle.startswith(report.reference):
            return _warned(report, "the folder is its own source, so only its structure was tested.")
        return report

    def against(self, golden: Golden) -> Report:
        first = self._judge(golden)
        edited = edited_files(self.loaded.checkpoint) if golden.facts is None else []
        unrounded = not first.agrees and self._not_rounded_for(golden)
        doubtful = not golden.facts and (not first.agrees or golden.precision or edited or self.source.named)
        if (unrounded or doubtful) and (source := self.source.if_there):
            if report := self._through_source(first, source, unrounded):
                return report
            edited = []
        report = first.report(self._rounded_source)
        if unrounded and self._could_be_the_cast(first, report):
            return replace(report, verdict="inconclusive", findings=(), reason=_CAST_UNRECORDED)
        changed = "was changed or removed after the conversion"
        if lost := [Finding(name, "tokenizer", changed) for name in edited if name != CONFIG_NAME]:
            report = replace(report, verdict="fail", reason=None, findings=(*report.findings, *lost))
        return _warned(report, f"{CONFIG_NAME} {changed}.") if CONFIG_NAME in edited else report

    def _through_source(self, first: Judgement, source: Loaded, unrounded: bool) -> Report | None:
        """The source gives what the golden lacks: fingerprints, a config, and the cast."""
        golden = first.golden
        second = self._judge(self._record(source, Input(golden.tokens.tolist()), "reference"))
        report = replace(second.report(self._rounded_source), oracle=golden.oracle)
        if report.verdict == "fail":
            report = report if unrounded else replace(report, relative_error=first.relative_error)
            return _warned(report, f"the findings come from a comparison with {source.checkpoint.location}.")
        if unrounded and Judgement(self.loader, source, golden, self.progress).agrees:
            return _warned(report, _TWO_STEPS)
        return None

    def _rounded_source(self) -> Loaded | None:
        source = self.source.if_there
        return source and rounded(source, self.cast)

    def _judge(self, golden: Golden) -> Judgement:
        return Judgement(self.loader, self.loaded, golden, self.progress)

    def _record(self, source: Loaded, chosen: Input, oracle: str) -> Golden:
        return record(source, chosen, self.cast, oracle, self.progress, dropped_on_purpose(self.loaded))

    def _not_rounded_for(self, golden: Golden) -> bool:
        """Whether the folder's cast may have changed values that the golden has as they were."""
        cast, facts = self.cast, golden.facts
        if cast is None or {cast.dtype, cast.dequantized} <= {None, "F32", "F64"}:
            return False
        if facts is None or facts.cast is None:
            return True
        dequantized = not self.loaded.reader.quantized and any(":" in name for name in facts.weights)
        return dequantized or (facts.cast.dtype, facts.cast.layout) != (cast.dtype, cast.layout)

    def _could_be_the_cast(self, first: Judgement, report: Report) -> bool:
        if self.cast is None or first.faults or first.logit_errors is None:
            return False
        if first.golden.facts:
            return all(finding.fault == "narrowed" for finding in report.findings)
        narrow = torch_dtype("BF16" if "BF16" in (self.cast.dtype, self.cast.dequantized) else "F16")
        noise = measure_noise(first.trial, narrow, first.logit_errors)
        return noise.verdict(first.logit_errors) != "fail" and not any(f.confirmed for f in report.findings)


def _warned(report: Report, warning: str) -> Report:
    return replace(report, warnings=(*report.warnings, warning))
