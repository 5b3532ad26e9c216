"""A quantised copy is heard in two parts: its matrices by the rule, and all else with the source's in their place."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from weightsmith.checkpoint.config import CONFIG_NAME, Config
from weightsmith.checkpoint.packing.forms import Member
from weightsmith.checkpoint.ranks import ONLY_RANK
from weightsmith.checkpoint.side_files import QUANTIZATION_NAMES
from weightsmith.checkpoint.tensors import StoredTensor
from weightsmith.reference.codecs.packed.unpacking import Unpacked, unpacked
from weightsmith.reference.loader import Loader
from weightsmith.reference.mistakes import Mistake
from weightsmith.reference.subject import Subject
from weightsmith.reference.weight import EMBEDDING_ROLE, HEAD_ROLE
from weightsmith.support.errors import InputError
from weightsmith.support.progress import Progress
from weightsmith.verification.hearing import Examiner, Hearing
from weightsmith.verification.lossy.agreement import KeptLogits, agreement
from weightsmith.verification.lossy.hearing import Hear, allowing_its_own_golden, without_a_source
from weightsmith.verification.packed import cancelling
from weightsmith.verification.packed.calibration import was_calibrated
from weightsmith.verification.packed.counterparts import counterparts
from weightsmith.verification.packed.group_index import is_misgrouped
from weightsmith.verification.packed.idle_inputs import allowing_idle_inputs
from weightsmith.verification.packed.matrices import pair_up
from weightsmith.verification.packed.measures import measure
from weightsmith.verification.packed.rescaling import Rescaling
from weightsmith.verification.packed.rule import MISGROUPED, UNSMOOTHED, Ruling, sharpened
from weightsmith.verification.report import Finding, QuantizationLoss, TensorError
from weightsmith.verification.verdict import Aspect, Outcome, Result

_TIE = "tie_word_embeddings"
_NEEDS_A_RUN = "it was smoothed, and only a forward pass shows that its factors cancel. Leave --weights-only out."


@dataclass(frozen=True)
class Objections:
    """What a diagnosis needs."""

    subject: Subject
    wrong: Sequence[Ruling]
    rescaling: Rescaling


def hear_packed(examiner: Examiner, source: Subject | None, hear: Hear) -> tuple[Hearing, Objections | None]:
    """`source` is plain, or has been decoded."""
    loader, given, copy = examiner.loader, examiner.subject, _unpacked(examiner.loader, examiner.subject)
    examiner = replace(examiner, subject=copy, cast=None)  # The pairing allows for any cast on the way.
    if source is None:
        return without_a_source(hear(examiner), _may_have_changed(copy)), None
    checkpoint, meant = copy.checkpoint, _under_the_sources_config(loader, copy, source)
    assert isinstance(checkpoint, Unpacked)
    originals = counterparts(meant, source)
    rescaling = Rescaling(pair_up(checkpoint, originals), _head_size(source.checkpoint.config))
    calibrated = bool(rescaling.links) or was_calibrated(checkpoint)
    rulings = sharpened(list(_rulings(rescaling, examiner.progress)), calibrated)
    rulings, remarks = allowing_idle_inputs(rulings, rescaling) if calibrated is not False else (rulings, [])
    judged = [*(ruling.matrix.name for ruling in rulings), *rescaling.norms, *(name for name, *_ in rescaling.biases())]
    exact = {name for stored in copy.binding.tensors() if stored.float32 == "required" for name in stored.names()}
    restored = {name: originals[name] for name in {*judged, *rescaling.pairing.cast} - exact}
    unrounded = _having(loader, copy, source, restored)
    kept = KeptLogits()
    hearing = allowing_its_own_golden(examiner, replace(examiner, subject=unrounded, tap=kept), hear)
    results = {ruling: _differing(examiner, ruling) for ruling in rulings if ruling.objection}
    wrong = [ruling for ruling, result in results.items() if result.outcome is Outcome.DIFFERS]
    baseline, sound = hearing.lead.comparison.baseline, hearing.relative_error is not None and not copy.unreadable
    findings = [*cancelling.of_norms(rescaling), *(() if wrong else cancelling.of_biases(copy, rescaling))]
    if rescaling.links and sound and not wrong and (hearing.relative_error or 0) <= baseline.tolerances.outputs:
        rescaled = _having(loader, copy, source, restored | rescaling.tensors())
        findings += cancelling.of_outputs(rescaled, rescaling, baseline, examiner.progress)
    if rescaling.links and copy.weights_only:
        remarks = [*remarks, Result(Aspect.WEIGHTS, Outcome.UNKNOWN, reason=_NEEDS_A_RUN)]
    predictions = agreement(copy, unrounded, kept, baseline.inputs, examiner.progress) if sound else (None, None)
    rounded = not rescaling.links and all(ruling.sharp or ruling.is_rounded for ruling in rulings)
    loss = QuantizationLoss(_errors(rulings), False, *predictions, rule="rounding" if rounded else "calibration")
    hearing = replace(hearing, results=[*hearing.results, *results.values(), *remarks], quantization=loss)
    return _with_own_findings(hearing, given, findings), Objections(meant, wrong, rescaling)


def _unpacked(loader: Loader, given: Subject) -> Subject:
    """Less the quantiser's own file of settings, which no source has. It has been held to the tensors."""
    if given.checkpoint.rank_files:
        raise InputError(
            f"{given.checkpoint.location}: is quantised and its source is not, and rank files cannot be judged so in "
            "one step. Verify the quantised `hf` folder against the plain one, and this folder against that."
        )
    files = {name: file for name, file in given.checkpoint.side_files.items() if name not in QUANTIZATION_NAMES}
    return loader.load(replace(unpacked(given.checkpoint), side_files=files), given.layout, None)


def _may_have_changed(copy: Subject) -> set[str]:
    """Smoothing changes norms and plain matrices too, and a quantiser may cast the rest."""
    ends = {w.name for w in copy.weights if w.role in (EMBEDDING_ROLE, HEAD_ROLE) and copy.dtype(w) == "BF16"}
    return copy.binding.stored.keys() - (ends - copy.unpacked)


def _under_the_sources_config(loader: Loader, copy: Subject, source: Subject) -> Subject:
    try:
        other = loader.under(copy, source.checkpoint.config)
    except InputError:
        return copy
    return other if len(other.unreadable) <= len(copy.unreadable) else copy


def _head_size(config: Config) -> int:
    values = config.values.readable()
    size, width, heads = (values.get(key) for key in ("head_dim", "hidden_size", "num_attention_heads"))
    return size if isinstance(size, int) else width // heads if type(width) is type(heads) is int and heads else 0


def _rulings(rescaling: Rescaling, progress: Progress) -> Iterator[Ruling]:
    """A plain matrix that rescaling does not explain is left to the usual checks."""
    matrices = [m for m in rescaling.pairing.matrices if m.module or rescaling.feeder(m) or rescaling.reader(m)]
    for done, matrix in enumerate(matrices):
        progress("judging tensors", done, len(matrices))
        right = partial(rescaling.right, matrix)
        ruling = Ruling(matrix, measure(matrix, right, rescaling.doubt(matrix)))
        if matrix in rescaling.unsmoothed:
            ruling = replace(ruling, hint=UNSMOOTHED)
        elif not ruling.is_rounded and is_misgrouped(matrix, right):
            ruling = replace(ruling, hint=MISGROUPED)
        yield ruling
    progress("judging tensors", len(matrices), len(matrices))


def _having(loader: Loader, copy: Subject, source: Subject, tensors: Mapping[str, StoredTensor]) -> Subject:
    """A quantiser may untie the head, which is no change so long as it is the source's embedding."""
    checkpoint, config = copy.checkpoint, copy.checkpoint.config
    if source.binding.tied and config.raw.get(_TIE) is False and not copy.unreadable:
        others = {key: value for key, value in config.raw.items() if key != _TIE}
        config = Config.of(others | {k: v for k, v in source.checkpoint.config.raw.items() if k == _TIE}, config.path)
    changed = replace(checkpoint, ranks={ONLY_RANK: {**checkpoint.tensors, **tensors}}, optional_config=config)
    return loader.load(changed, copy.layout, None)


def _differing(examiner: Examiner, ruling: Ruling) -> Result:
    """A waiver may name the module's codes, or the weight that they stand for."""
    names = ruling.matrix.name, ruling.matrix.name_of(Member.CODES)
    findings = [Finding(name, Mistake.UNKNOWN, "differs from the source's") for name in names]
    finding = next(filter(examiner.waivers.cover, findings), findings[-1])
    return examiner.waivers.applied(Result(Aspect.WEIGHTS, Outcome.DIFFERS, finding))


def _with_own_findings(hearing: Hearing, given: Subject, findings: Sequence[Finding]) -> Hearing:
    """Where its codes were bound as weights too, that has held the config to more loaders' readings."""
    stale = (p for p in given.problems if p.tensor == CONFIG_NAME and not isinstance(given.checkpoint, Unpacked))
    own = [Finding(p.tensor, p.mistake, p.explanation, key=p.key) for p in stale]
    return replace(hearing.with_findings([*own, *findings]), warnings=(*hearing.warnings, *given.binding.warnings))


def _errors(rulings: Sequence[Ruling]) -> tuple[TensorError, ...]:
    by_name: dict[str, list[Ruling]] = {}
    for ruling in rulings:
        by_name.setdefault(ruling.matrix.name, []).append(ruling)
    found = []
    for own in by_name.values():
        matrix, error = own[0].matrix, math.sqrt(sum(ruling.measures.error**2 for ruling in own) / len(own))
        kind = str(matrix.module.scheme) if matrix.module else f"{matrix.tensor.dtype}, rescaled"
        verdict = "fail" if any(ruling.objection for ruling in own) else "pass"
        found.append(TensorError(matrix.name_of(Member.CODES), kind, error, verdict))
    return tuple(found)
