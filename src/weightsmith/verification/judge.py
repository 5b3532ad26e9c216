"""One verification from end to end: open, check, decide, diagnose, report."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from weightsmith.checkpoint.config import Config
from weightsmith.checkpoint.contents import Checkpoint
from weightsmith.checkpoint.descriptors import keeping_files_open
from weightsmith.checkpoint.dtypes import LONG_NAME
from weightsmith.checkpoint.precision import commonest_dtype
from weightsmith.checkpoint.ranks import Parallelism
from weightsmith.reference.devices import exact_float32
from weightsmith.reference.family import blaming_plugins
from weightsmith.reference.loader import Loader
from weightsmith.reference.merging.merged import Merged
from weightsmith.reference.mistakes import Mistake
from weightsmith.reference.settings import UnusableSetting
from weightsmith.reference.subject import Subject
from weightsmith.reference.transformers_config import CannotLoad
from weightsmith.support.folding import summary
from weightsmith.support.progress import Progress
from weightsmith.verification.casts import intended_cast
from weightsmith.verification.checks.vocabulary import judge_vocabulary
from weightsmith.verification.configs import recorded_config, runnable_config
from weightsmith.verification.diagnosis.engine import diagnose
from weightsmith.verification.diagnosis.lossy import explain_unsound
from weightsmith.verification.diagnosis.packed import explain_objections
from weightsmith.verification.golden.files import Golden
from weightsmith.verification.golden.recorded import RecordedGolden
from weightsmith.verification.hearing import Examiner, Hearing
from weightsmith.verification.lossy.arithmetic import without_float16_arithmetic
from weightsmith.verification.lossy.hearing import hear_lossy
from weightsmith.verification.lossy.pairs import is_lossy
from weightsmith.verification.merges import check_merge
from weightsmith.verification.metadata.opening import open_by_keys
from weightsmith.verification.packed.hearing import hear_packed
from weightsmith.verification.packed.occasion import is_quantized, is_quantized_anew
from weightsmith.verification.report import Finding, Report
from weightsmith.verification.reporting import assemble
from weightsmith.verification.sources import SourceFinder
from weightsmith.verification.unrecorded import unrecorded_cast, with_unsaved_settings
from weightsmith.verification.verdict import Aspect, Outcome, Result, decide
from weightsmith.verification.waivers import Waivers

_WHOSE_GOLDEN = (
    "the folder is quantised, and the golden was taken to be of these very weights. If it is of the unquantised model, "
    "give --source SRC, which tells that noise from a fault."
)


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
    ray: str | None = None


def judge(request: Request) -> tuple[Report, Parallelism]:
    """The report, and how the folder was found to be split."""
    with exact_float32(), keeping_files_open():
        has_keys = bool(request.checkpoint.metadata)
        subject, refused_key = (_open_by_keys if has_keys else _open)(request)
        manifest = request.checkpoint.manifest
        is_cast = bool(request.dtype or (manifest and manifest.dtype))
        request = replace(request, source=request.source.beside(subject, is_cast))
        computed: list[str] = []
        if has_keys and (source := _source(request)):
            subject, computed = without_float16_arithmetic(request.loader, subject, source)
        evident, remarks = unrecorded_cast(request.checkpoint, subject, request.golden, partial(_source, request))
        cast = intended_cast(subject, request.dtype or (_evident_cast(request) if has_keys else evident))
        examiner = Examiner(
            request.loader, subject, request.source, cast, request.waivers, request.progress, ray=request.ray
        )
        with blaming_plugins(subject.family):
            hearing, explain_noise = _hearing(request, examiner)
            hearing = replace(hearing, warnings=(*hearing.warnings, *remarks)).with_results(_vocabulary(request))
            merges = list(check_merge(subject, _source(request))) if hearing.quantization else []
            hearing = hearing.with_results(merges)
            if refused_key:
                hearing = hearing.with_refused_key(refused_key)
            verdict = decide(hearing.results)
            diagnosis = diagnose(hearing.lead, examiner.rounded_source, request.progress) if verdict == "fail" else None
            noise = _unexplained(explain_noise(), [result.finding for result in merges if result.finding])
            hearing = replace(hearing, other_findings=[*noise, *hearing.other_findings])
            report = _owning_up(assemble(verdict, hearing, diagnosis), computed)
            return _as_a_merge(report, request.source.opened), subject.binding.parallelism


def _hearing(request: Request, examiner: Examiner) -> tuple[Hearing, Callable[[], Sequence[Finding]]]:
    """With the diagnosis of any quantised tensors that failed their rule, to be asked for after the verdict."""
    subject, hear = examiner.subject, partial(_hear, request)
    if is_lossy(subject.checkpoint):
        hearing, unsound = hear_lossy(examiner, _source(request), hear)
        return hearing, partial(explain_unsound, unsound) if unsound and unsound.wrong else tuple
    if not is_quantized(subject):
        return hear(examiner), tuple
    source, recorded = _source(request), _right_config(request) if request.golden else None
    by_file = isinstance(request.golden, RecordedGolden) and request.golden.facts.has_a_quantizers_file
    if is_quantized_anew(subject, source, None if by_file else recorded):
        examiner = replace(examiner, source=request.source.decoded())
        hearing, objections = hear_packed(examiner, examiner.source.required if source else None, hear)
        return hearing, partial(explain_objections, objections) if objections and objections.wrong else tuple
    hearing = hear(examiner)
    differs = any(result.aspect is Aspect.OUTPUTS and result.outcome is Outcome.DIFFERS for result in hearing.results)
    in_doubt = differs and not (source or recorded or subject.checkpoint.manifest)
    return hearing.warned(_WHOSE_GOLDEN) if in_doubt else hearing, tuple


def _unexplained(findings: Sequence[Finding], causes: Sequence[Finding]) -> list[Finding]:
    explained = {name for cause in causes for name in (cause.tensor, *cause.also)}
    modules = {name.rpartition(".")[0] for name in explained}
    return [each for each in findings if each.fault != Mistake.UNKNOWN or each.tensor.rpartition(".")[0] not in modules]


def _owning_up(report: Report, computed: list[str]) -> Report:
    """These tensors were heard with their exact values."""
    if not computed:
        return report
    warning = f"{summary(computed)} were computed in float16, as llama.cpp's converter does for a float16 source."
    proves = report.proves and f"{report.proves} That is but for the rounding of {len(computed)} computed tensors."
    return replace(report, bit_identical=False, proves=proves, warnings=(*report.warnings, warning))


def _as_a_merge(report: Report, source: Checkpoint | None) -> Report:
    """Beside a copy, a merged source has the copy's own bits wherever they are right."""
    if not (isinstance(source, Merged) and report.proves and report.bit_identical):
        return report
    rest = report.proves.partition(". ")[2]
    proves = f"The adapted weights are a right merge, to rounding, and every other has the base's bits. {rest}"
    return replace(report, bit_identical=False, proves=proves.strip())


def _hear(request: Request, examiner: Examiner) -> Hearing:
    if request.golden is None:
        return examiner.against_source(request.prompt, request.tokens)
    return examiner.against_golden(request.golden)


def _source(request: Request) -> Subject | None:
    return request.source.if_there if request.golden else request.source.required


def _vocabulary(request: Request) -> Iterable[Result]:
    """For a file that holds its own, whether it is the copy or the source."""
    own, trust = request.checkpoint, request.loader.trust_remote_code
    if not own.metadata and request.golden and not request.source.named:
        return ()
    source = found.checkpoint if (found := _source(request)) else None
    if own.metadata:
        return judge_vocabulary(own, source, trust)
    return judge_vocabulary(source, own, trust) if source and source.metadata else ()


def _open_by_keys(request: Request) -> tuple[Subject, Finding | None]:
    source = _source(request)
    right = _right_config(request) or (source.checkpoint.config if source else None)
    return open_by_keys(request.loader, request.checkpoint, request.layout, right)


def _evident_cast(request: Request) -> str | None:
    """A file says in which type it was written. Where the source's is unknown, bfloat16 is taken to be that."""
    if request.checkpoint.manifest or (own := commonest_dtype(request.checkpoint.tensors)) not in ("F16", "BF16"):
        return None
    if isinstance(request.golden, RecordedGolden):
        held = {dtype for shape, dtype in request.golden.facts.weights.values() if len(shape) > 1}
        held = set() if request.golden.facts.cast else held
    else:
        source = _source(request)
        held = {source.dtype(weight) for weight in source.weights if len(weight.shape) > 1} if source else {"BF16"}
    return None if held == {own} else LONG_NAME[own]


def _open(request: Request) -> tuple[Subject, Finding | None]:
    """A folder whose own config cannot be run is read with its golden's or its source's, if that one can."""
    loader, checkpoint = request.loader, request.checkpoint
    try:
        subject = loader.load(checkpoint, request.layout, request.split)
        whole = with_unsaved_settings(checkpoint, subject, partial(_right_config, request))
        return subject if whole is checkpoint else loader.load(whole, request.layout, request.split), None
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
