"""Takes one job through conversion, comparison, verification and, if asked, planted faults."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from weightsmith.checkpoint.opening import open_checkpoint
from weightsmith.conversion.api import convert
from weightsmith.errors import InputError
from weightsmith.gate.job import Job
from weightsmith.gate.mutation import Trial
from weightsmith.gate.results import CaseResult
from weightsmith.gate.targets import differences
from weightsmith.progress import Progress
from weightsmith.verification.api import verify
from weightsmith.verification.golden import read_golden
from weightsmith.verification.record import record_golden

_PART_SIZE = "500MB"  # planting a fault rewrites one part, in memory


@dataclass
class Runner:
    scratch: Path
    device: str
    mutate: bool
    progress: Progress
    _recorded: dict[tuple[object, ...], Path] = field(default_factory=dict)

    def run(self, job: Job) -> CaseResult:
        started = time.perf_counter()
        result = CaseResult(job.name, notes=job.notes)
        try:
            with TemporaryDirectory(dir=self.scratch) as work:
                self._judge(job, job.converted or self._convert(job, Path(work) / "out"), result)
        except (InputError, OSError) as error:
            result.error = str(error)
        result.seconds = time.perf_counter() - started
        return result

    def _convert(self, job: Job, out: Path) -> Path:
        assert job.source is not None
        convert(
            job.source,
            out,
            to=job.layout,
            from_layout=job.from_layout,
            recipe=job.recipe,
            config=job.config,
            revision=job.revision,
            tp=job.tp,
            dtype=job.dtype,
            dequantize=job.dequantize,
            max_shard_size=_PART_SIZE,
            progress=self.progress,
        )
        return out

    def _judge(self, job: Job, folder: Path, result: CaseResult) -> None:
        """Fills in `result` as it goes, so that an error later on hides no failure found earlier."""
        checkpoint = open_checkpoint(folder)
        if job.target is not None:
            result.engine, result.differences = job.target.engine, list(differences(checkpoint, job.target))
        manifest = checkpoint.manifest
        layout = job.layout or (manifest.layout if manifest else None)
        dtype = job.dtype or (manifest.dtype if manifest else None)
        judge = partial(verify, layout=layout, dtype=dtype, device=self.device, plugin=job.plugin)
        cast = dtype or (manifest and manifest.dequantized)
        if job.converted and cast and not (job.revision or job.from_layout or job.config):
            judge = partial(judge, source=job.source)  # An unrounded golden needs it to judge a cast.
        goldens = []
        for golden in self._goldens(replace(job, dtype=dtype)):
            goldens.append(golden)
            report = judge(folder, golden=golden, progress=self.progress)
            result.reports.append(report if job.converted else replace(report, folder=job.name))
            if report.verdict == "fail":
                return
        if self.mutate and result.status == "pass":
            if manifest and None in goldens:  # a damaged copy has no manifest to say this
                judge = partial(judge, source=job.source, dtype=dtype or manifest.dequantized)
            trial = Trial(checkpoint, goldens[::-1], judge, self.scratch)
            result.mutants = trial.every_fault(job.name, self.progress)

    def _goldens(self, job: Job) -> Iterator[Path | None]:
        """The job's golden, then one from the source to cover whatever logits alone cannot."""
        if job.golden is not None:
            yield job.golden
        if job.source is None or (job.golden is not None and read_golden(job.golden).facts):
            return
        if job.converted is None and (job.dtype or job.dequantize):
            yield None  # verify records its own, rounding the source as the manifest says
            return
        key = (job.source, job.revision, job.config, job.from_layout, job.dtype, job.plugin)
        if key not in self._recorded:
            file = self.scratch / f"golden-{len(self._recorded)}.safetensors"
            record_golden(
                job.source,
                file,
                layout=job.from_layout,
                config=job.config,
                revision=job.revision,
                dtype=job.dtype,
                device=self.device,
                plugin=job.plugin,
                progress=self.progress,
            )
            self._recorded[key] = file
        yield self._recorded[key]
