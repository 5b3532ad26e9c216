"""Takes one case through conversion, comparison, verification and, if asked, planted faults."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from msgspec import structs

from weightsmith.checkpoint.contents import Checkpoint
from weightsmith.checkpoint.layout_names import GGUF
from weightsmith.checkpoint.opening import open_as_it_is
from weightsmith.checkpoint.ranks import SINGLE
from weightsmith.conversion.api import convert
from weightsmith.gate.case import Case
from weightsmith.gate.faults.in_place import IN_PLACE_FAULTS
from weightsmith.gate.faults.kinds import FAULTS, FORMAT_1_FAULTS, Plantable, faults_against_a_trainer
from weightsmith.gate.faults.quantized.kinds import quantized_faults
from weightsmith.gate.mutation import Mutator
from weightsmith.gate.results import CaseResult
from weightsmith.gate.sources import (
    as_far_as_it_runs,
    golden_needs_the_source,
    is_own_source,
    naming_the_source,
    no_golden_suffices,
    opened_source,
)
from weightsmith.gate.targets import differences
from weightsmith.judging import verify
from weightsmith.support.errors import InputError, reporting_os_errors
from weightsmith.support.progress import Progress
from weightsmith.verification.golden.files import read_golden
from weightsmith.verification.golden.recorded import GOLDEN_FORMAT, RecordedGolden
from weightsmith.verification.record import Recording, record_golden
from weightsmith.verification.report import Report

_PART_SIZE = "500MB"  # planting a fault rewrites one part, in memory


@dataclass
class Runner:
    scratch: Path
    device: str
    mutate: bool
    progress: Progress
    trust_remote_code: bool = False
    _recorded: dict[tuple[object, ...], Recording] = field(default_factory=dict)

    def run(self, case: Case) -> CaseResult:
        started = time.perf_counter()
        result = CaseResult(case.name, notes=case.notes, max_kl=case.max_kl, source=case.source)
        result.golden = str(case.golden) if case.golden else None
        try:
            with reporting_os_errors(), TemporaryDirectory(dir=self.scratch) as work:
                self._judge(case, case.converted or self._convert(case, Path(work) / "out", result), result)
        except InputError as error:
            result.error = str(error)
        result.seconds = time.perf_counter() - started
        return result

    def _convert(self, case: Case, out: Path, result: CaseResult) -> Path:
        assert case.source is not None
        out = out.with_suffix(".gguf") if case.layout == GGUF else out
        done = convert(
            case.source,
            out,
            to=case.layout,
            from_layout=case.from_layout,
            recipe=case.recipe,
            base=case.base,
            config=case.config,
            revision=case.revision,
            **structs.asdict(case.parallelism),
            dtype=case.dtype,
            dequantize=case.dequantize,
            quantize=case.quantize,
            max_shard_size=None if case.layout == GGUF else _PART_SIZE,
            ray=case.ray,
            progress=self.progress,
        )
        result.notes += _at_commit(case, done.notes)
        return out

    def _judge(self, case: Case, folder: Path, result: CaseResult) -> None:
        """Fills in `result` as it goes, so that an error later on hides no failure found earlier."""
        checkpoint = open_as_it_is(folder)
        if case.converted and case.source and is_own_source(case.source, checkpoint):
            if case.golden is None:
                raise InputError(f"{folder}: is its own source, which is no evidence. Give the case a `golden`.")
            case = replace(case, source=None)
            result.notes += ("the folder is its own source, so only the golden was used.",)
        case = as_far_as_it_runs(case, checkpoint, result)
        result.source = case.source
        if case.target is not None:
            result.engine, result.differences = case.target.engine, list(differences(checkpoint, case.target))
        manifest = checkpoint.manifest
        case = replace(case, dtype=case.dtype or (manifest.dtype if manifest else None))
        judge, wanted, goldens = self._verifier(case, checkpoint), self._goldens(case, result), []
        if by_source := no_golden_suffices(case, checkpoint):
            judge, wanted = naming_the_source(judge, case), iter([case.golden])
        elif golden_needs_the_source(case, checkpoint):
            judge = naming_the_source(judge, case)
        for golden in wanted:
            goldens.append(golden)
            report = judge(folder, golden=golden, progress=self.progress)
            if golden != case.golden:  # Recorded just now, into a file that is soon gone.
                report = replace(report, golden=None, source=case.source)
            result.reports.append(report if case.converted else replace(report, folder=case.name))
            if report.verdict == "fail":
                return
        _require_kl(result)
        if self.mutate and result.status == "pass":
            if manifest and None in goldens:  # a damaged copy has no manifest to say this
                judge = partial(naming_the_source(judge, case), dtype=case.dtype or manifest.dequantized)
            mutator = Mutator(checkpoint, goldens[::-1], judge, self.scratch, result.reports[0].layout)
            faults = _faults_for(case, checkpoint, [None] if by_source and case.source else goldens, result)
            result.mutants = mutator.every_fault(case.name, self.progress, faults)
            if faults is FORMAT_1_FAULTS:
                result.notes += ("last bits and unread keys were not planted: they need a source or a new golden.",)

    def _verifier(self, case: Case, folder: Checkpoint) -> Callable[..., Report]:
        split = case.parallelism if case.parallelism != SINGLE else folder.parallelism
        return partial(
            verify,
            layout=case.layout or (folder.manifest.layout if folder.manifest else None),
            dtype=case.dtype,
            ep=split.ep,
            redundant_experts=split.redundant_experts,
            weights_only=case.weights_only,
            ray=case.ray if case.weights_only else None,
            device=self.device,
            plugin=case.plugin,
            trust_remote_code=self.trust_remote_code,
            allow=case.allow,
        )

    def _goldens(self, case: Case, result: CaseResult) -> Iterator[Path | None]:
        """The case's golden, then one from the source to cover whatever logits alone cannot."""
        if case.golden is not None:
            yield case.golden
        if case.source is None:
            return
        if case.converted is None and case.golden is not None and _is_current(case.golden):
            return  # It covers everything, and the folder has just been made from the source.
        if case.converted is None and (case.dtype or case.dequantize):
            yield None  # verify records its own, rounding the source as the manifest says
            return
        key = (case.source, case.revision, case.config, case.from_layout, case.dtype, case.plugin)
        if key not in self._recorded:
            file = self.scratch / f"golden-{len(self._recorded)}.safetensors"
            done = record_golden(
                case.source,
                file,
                layout=case.from_layout,
                config=case.config,
                revision=case.revision,
                dtype=case.dtype,
                device=self.device,
                plugin=case.plugin,
                trust_remote_code=self.trust_remote_code,
                progress=self.progress,
            )
            self._recorded[key] = done
        result.notes += _at_commit(case, self._recorded[key].warnings)
        yield Path(self._recorded[key].file)


def _require_kl(result: CaseResult) -> None:
    if result.max_kl is not None and result.kl is None and result.status == "pass":
        raise InputError(
            f"{result.name}: has `max_kl`, but no KL was measured. That takes a quantised language model, and the "
            "`source` that it was made from."
        )


def _faults_for(
    case: Case, folder: Checkpoint, goldens: Sequence[Path | None], result: CaseResult
) -> Sequence[Plantable]:
    if folder.metadata:
        return IN_PLACE_FAULTS
    if result.reports[0].quantization and case.source:
        return quantized_faults(opened_source(case))
    if case.source and (source := opened_source(case, headers_only=True)).training:
        return faults_against_a_trainer(is_merge=source.adapter is not None)
    return FAULTS if any(golden is None or _is_current(golden) for golden in goldens) else FORMAT_1_FAULTS


def _at_commit(case: Case, notes: Iterable[str]) -> tuple[str, ...]:
    """Of the notes on opening a source, those that say which of the hub's commits it was."""
    return tuple(note for note in notes if case.source and not Path(case.source).exists() and case.source in note)


def _is_current(file: Path) -> bool:
    golden = read_golden(file)
    return isinstance(golden, RecordedGolden) and golden.facts.format == GOLDEN_FORMAT
