"""One verification from end to end: open, check, decide, diagnose, report."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from weightsmith.checkpoint.config import Config
from weightsmith.checkpoint.contents import Checkpoint
from weightsmith.checkpoint.descriptors import keeping_files_open
from weightsmith.checkpoint.ranks import Parallelism
from weightsmith.reference.devices import exact_float32
from weightsmith.reference.family import blaming_plugins
from weightsmith.reference.loader import Loader
from weightsmith.reference.settings import UnusableSetting
from weightsmith.reference.subject import Subject
from weightsmith.reference.transformers_config import CannotLoad
from weightsmith.support.progress import Progress
from weightsmith.verification.casts import intended_cast
from weightsmith.verification.configs import recorded_config, runnable_config
from weightsmith.verification.diagnosis.engine import diagnose
from weightsmith.verification.golden.files import Golden
from weightsmith.verification.golden.recorded import RecordedGolden
from weightsmith.verification.hearing import Examiner
from weightsmith.verification.report import Finding, Report
from weightsmith.verification.reporting import assemble
from weightsmith.verification.sources import SourceFinder
from weightsmith.verification.verdict import decide
from weightsmith.verification.waivers import Waivers


@dataclass(frozen=True, kw_only=True)
class Request:
    loader: Loader
    checkpoint: Checkpoint
    layout: str
    split: Parallelism | None
    golden: Golden | None
    source: SourceFinder
    dtype: str | None
    prompt: str | None
    tokens: int | Sequence[int] | None
    waivers: Waivers
    progress: Progress


def judge(request: Request) -> tuple[Report, Parallelism]:
    """The report, and how the folder was found to be split."""
    with exact_float32(), keeping_files_open():
        subject, refused_key = _open(request)
        examiner = Examiner(
            request.loader,
            subject,
            request.source,
            intended_cast(subject, request.dtype),
            request.waivers,
            request.progress,
        )
        with blaming_plugins(subject.family):
            if request.golden is None:
                hearing = examiner.against_source(request.prompt, request.tokens)
            else:
                hearing = examiner.against_golden(request.golden)
            if refused_key:
                hearing = hearing.with_refused_key(refused_key)
            verdict = decide(hearing.results)
            diagnosis = diagnose(hearing.lead, examiner.rounded_source, request.progress) if verdict == "fail" else None
            return assemble(verdict, hearing, diagnosis), subject.binding.parallelism


def _open(request: Request) -> tuple[Subject, Finding | None]:
    """A folder whose own config cannot be run is read with its golden's or its source's, if that one can."""
    loader, checkpoint = request.loader, request.checkpoint
    try:
        return loader.load(checkpoint, request.layout, request.split), None
    except (UnusableSetting, CannotLoad) as error:
        right, key = _right_config(request), error.key if isinstance(error, UnusableSetting) else ""
        if right is None or (found := runnable_config(checkpoint.config, right, key)) is None:
            raise
    return loader.load(replace(checkpoint, optional_config=found[0]), request.layout, request.split), found[1]


def _right_config(request: Request) -> Config | None:
    if isinstance(request.golden, RecordedGolden):
        return recorded_config(request.golden.name, request.golden.facts, request.checkpoint)
    source = None if request.golden else request.source.if_there
    return source.checkpoint.config if source else None
