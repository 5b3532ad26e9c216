"""`verify`: finds the golden and the source that apply to a folder, and has it judged."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import torch

from weightsmith.checkpoint.config import CONFIG_NAME
from weightsmith.checkpoint.dtypes import parse_dtype
from weightsmith.checkpoint.opening import open_checkpoint
from weightsmith.errors import InputError
from weightsmith.progress import Progress, silent
from weightsmith.reference.loading import Loaded, Loader, blaming_plugins, exact_float32, pick_device
from weightsmith.reference.registry import Registry
from weightsmith.reference.storage import torch_dtype
from weightsmith.verification.golden import Cast, Golden, read_golden
from weightsmith.verification.judgement import Judgement
from weightsmith.verification.prompt import Input, choose_input
from weightsmith.verification.record import layout_of, record, rounded
from weightsmith.verification.repairs import forget_transposed
from weightsmith.verification.report import Finding, Report
from weightsmith.verification.side_files import edited_files
from weightsmith.verification.source import Source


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
    with exact_float32():
        loader = Loader(Registry(plugin), pick_device(device), trust_remote_code)
        checkpoint = open_checkpoint(folder, config=config)
        loaded = loader.load(checkpoint, layout_of(checkpoint, layout))
        job = _Verification(
            loader, loaded, Source(loader, checkpoint, source, config), _cast(loaded, dtype), progress
        )
        try:
            with blaming_plugins(loaded.family):
                return (
                    job.against_source(prompt, tokens)
                    if golden is None
                    else job.against(read_golden(Path(golden)))
                )
        finally:
            forget_transposed()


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
        report = self._judge(self._record(source, chosen, "auto")).report(self._rounded_source)
        if source.checkpoint.location == self.loaded.checkpoint.location and report.oracle.startswith(
            report.reference
        ):
            return _warned(report, "the folder is its own source, so only its structure was tested.")
        return report

    def against(self, golden: Golden) -> Report:
        first = self._judge(golden)
        edited = edited_files(self.loaded.checkpoint) if golden.facts is None else []
        unrounded = not first.agrees and self._not_rounded_for(golden)
        doubtful = golden.facts is None and (
            not first.agrees or golden.precision or edited or self.source.named
        )
        if (unrounded or doubtful) and (source := self.source.if_there):
            # The source gives what the golden lacks: fingerprints, and the cast.
            second = self._judge(self._record(source, Input(golden.tokens.tolist()), "reference"))
            report = replace(second.report(self._rounded_source), oracle=golden.oracle)
            if report.verdict == "fail":
                report = report if unrounded else replace(report, relative_error=first.relative_error)
                return _warned(
                    report, f"the findings come from a comparison with {source.checkpoint.location}."
                )
            if unrounded and Judgement(self.loader, source, golden, self.progress).agrees:
                return _warned(
                    report,
                    "the golden is of the uncast source: that was checked against it, and the folder against the source once cast.",
                )
            edited = []
        blurred = unrounded and not first.faults and self._within_rounding(first)
        report = first.report(self._rounded_source, search=not blurred)
        if blurred and all(
            finding.fault == "narrowed" or golden.facts is None for finding in report.findings
        ):
            reason = (
                "the folder was cast on purpose and the golden was not recorded for that cast, so a fault cannot be "
                "told from the rounding. Give --source, or record the golden with --dtype."
            )
            return replace(report, verdict="inconclusive", findings=(), reason=reason)
        if lost := [
            Finding(name, "tokenizer", "was changed or removed after the conversion")
            for name in edited
            if name != CONFIG_NAME
        ]:
            report = replace(report, verdict="fail", reason=None, findings=(*report.findings, *lost))
        return (
            _warned(report, f"{CONFIG_NAME} was edited after the conversion.")
            if CONFIG_NAME in edited
            else report
        )

    def _rounded_source(self) -> Loaded | None:
        source = self.source.if_there
        return source and rounded(source, self.cast)

    def _judge(self, golden: Golden) -> Judgement:
        return Judgement(self.loader, self.loaded, golden, self.progress)

    def _record(self, source: Loaded, chosen: Input, oracle: str) -> Golden:
        manifest = self.loaded.checkpoint.manifest
        dropped = {name for names in manifest.dropped.values() for name in names} if manifest else set()
        return record(source, chosen, self.cast, oracle, self.progress, dropped)

    def _not_rounded_for(self, golden: Golden) -> bool:
        """Whether the folder's cast may have changed values that the golden has as they were."""
        cast, manifest, facts = self.cast, self.loaded.checkpoint.manifest, golden.facts
        if cast is None or {cast.dtype, cast.dequantized} <= {None, "F32", "F64"}:
            return False
        if facts is None:
            return not manifest or not manifest.dtype or bool(manifest.dequantized or manifest.source_dtypes)
        was = facts.cast
        spares = any(stored.float32 for stored in self.loaded.binding.tensors())
        dequantized = not self.loaded.reader.quantized and any(":" in name for name in facts.weights)
        return (
            was is None
            or was.dtype != cast.dtype
            or dequantized
            or (was.layout != cast.layout and (spares or self.loaded.layout == "hf"))
        )

    def _within_rounding(self, first: Judgement) -> bool:
        if self.cast is None or first.relative_error is None:
            return False
        coarsest = max(
            torch.finfo(torch_dtype(name)).eps for name in (self.cast.dtype, self.cast.dequantized) if name
        )
        return bool(first.golden.facts) or first.typical_error <= 8 * coarsest


def _warned(report: Report, warning: str) -> Report:
    return replace(report, warnings=(*report.warnings, warning))
