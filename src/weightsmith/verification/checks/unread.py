"""The tensors of either side that no equation reads."""

from collections.abc import Iterator, Sequence

from weightsmith.checkpoint.dtypes import FLOATS
from weightsmith.checkpoint.layout_names import HF
from weightsmith.checkpoint.leftovers import is_leftover
from weightsmith.reference import drafts
from weightsmith.reference.codecs.packed.unpacking import Unpacked
from weightsmith.reference.mistakes import Mistake
from weightsmith.reference.storage import read_tensor
from weightsmith.support.folding import summary
from weightsmith.verification.checks.weights import CAST_UNRECORDED, NOT_FINITE
from weightsmith.verification.comparison import Comparison
from weightsmith.verification.evidence.unread import Unread, describe
from weightsmith.verification.report import Finding
from weightsmith.verification.verdict import Aspect, Outcome, Result


def check_unread(comparison: Comparison) -> Iterator[Result]:
    """Those that the folder holds."""
    subject, expected = comparison.subject, comparison.baseline.unread
    tensors, constants, uncompared = subject.checkpoint.tensors, subject.binding.constants, []
    spare = subject.checkpoint.spare if isinstance(subject.checkpoint, Unpacked) else set()
    for name in subject.unread:
        found, wanted = describe(tensors[name]), (expected or {}).get(name)
        wanted = wanted or (expected or {}).get(constants.get(name, name))
        if wanted and _is_decoded(comparison, wanted, found):
            wanted = None
        elif not wanted and expected is not None and subject.tolerates(name) and name not in spare:
            yield _differs(name, Mistake.EXTRA, "is not in the source")
            continue
        is_limit = name in constants and not found.finite and not read_tensor(tensors[name]).isnan().any()
        if not found.finite and (wanted.finite if wanted else not is_limit):
            yield _differs(name, Mistake.NAN, NOT_FINITE)
        elif wanted:
            yield from _compared(comparison, name, wanted, found)
        elif name not in constants and (subject.tolerates(name) or expected):
            uncompared.append(name)
    yield from _remark(Outcome.UNCOMPARED, uncompared, "the values of {}, which no equation reads")
    leftovers = [n for n in tensors if is_leftover(n) and n not in subject.binding.stored and n not in constants]
    yield from _remark(Outcome.UNCOMPARED, leftovers, "{}, which loaders ignore")
    strays = [name for name in subject.unread if name in (expected or {}) and not subject.tolerates(name)]
    yield from _remark(Outcome.WARNING, strays, "the config has no place for {}, here as in the source.")


def check_draft_numbers(comparison: Comparison) -> Iterator[Result]:
    """An engine looks for as many draft layers as the config announces, numbered on from the last layer."""
    subject, expected = comparison.subject, comparison.baseline.unread
    config, count = subject.checkpoint.config, drafts.announced(subject.checkpoint.config)
    if not count or subject.layout != HF or expected is not None:
        return
    for name in filter(subject.tolerates, subject.unread):
        if (drafts.place_after_last_layer(name, config) or 0) >= count:
            yield _differs(name, Mistake.EXTRA, f"is numbered past the {count} draft layers that the config announces")
    if not any(drafts.is_draft(name, config) for name in subject.checkpoint.tensors):
        yield Result(Aspect.WEIGHTS, Outcome.WARNING, reason="the config announces draft layers, and there are none.")


def check_unread_kept(comparison: Comparison) -> Iterator[Result]:
    """Those that only the source holds. A reason for their loss makes it a warning, never silence."""
    subject, baseline = comparison.subject, comparison.baseline
    if baseline.facts is None:
        return
    manifest, config = subject.checkpoint.manifest, comparison.given.checkpoint.config
    reasons = {name: why for why, names in (manifest.dropped if manifest else {}).items() for name in names}
    beside_weights, expected = set(baseline.facts.unread), baseline.unread or {}
    holds_any = subject.layout == HF == baseline.facts.layout
    held = {*subject.checkpoint.tensors, *subject.binding.constants.values(), *_held_as_weights(comparison)}
    excused: dict[str, list[str]] = {}
    for name in dict.fromkeys([*baseline.facts.unread, *expected]):
        if name in held or _is_spent_scale(comparison, name):
            continue
        is_draft = drafts.is_draft(name, config)
        if name in reasons:
            why = f"the manifest gives the reason: {reasons[name]}"
        elif name in beside_weights:
            yield _differs(name, Mistake.DROPPED, "is in the source, beside weights that the model reads, and is lost")
            continue
        elif not holds_any:
            why = f"the layout {subject.layout} has no place for them"
        elif subject.binding.is_disposable(name):
            why = "transformers has no use for them, and does not save them"
        elif is_draft and comparison.drafts_withdrawn:
            why = "the config no longer announces draft layers"
        else:
            yield _differs(name, Mistake.MISSING, f"is missing{' from the draft layers' if is_draft else ''}")
            continue
        excused.setdefault(why, []).append(name)
    for why, names in excused.items():
        reason = f"the folder lacks the source's {_counted(names)}; {why}."
        yield Result(Aspect.WEIGHTS, Outcome.WARNING, reason=reason)


def _held_as_weights(comparison: Comparison) -> Iterator[str]:
    """A golden has a draft's tensors both ways, and a layout with other names for them is compared by its weights."""
    subject, baseline = comparison.subject, comparison.baseline
    if subject.stands_alone and not subject.checkpoint.metadata:
        return
    drafts = {weight.name for block in subject.model.blocks if block.draft for weight in block.weights}
    names = (w.name for w in subject.weights if w.name in baseline.fingerprints and w.name in drafts)
    starts = tuple({name.partition("{e}")[0] for name in names})  # Packed experts and scales start alike.
    yield from (name for name in baseline.unread or () if name.startswith(starts))


def _compared(comparison: Comparison, name: str, wanted: Unread, found: Unread) -> Iterator[Result]:
    cast = comparison.baseline.unrecorded_cast
    if found.shape != wanted.shape:
        yield _differs(name, Mistake.SHAPE, f"has shape {list(found.shape)}, and the source's is {list(wanted.shape)}")
    elif found.digests[0] in wanted.digests:
        return
    elif cast and found.dtype in cast.narrow_dtypes and found.dtype != wanted.dtype:
        yield Result(Aspect.WEIGHTS, Outcome.UNKNOWN, reason=CAST_UNRECORDED)
    else:
        why = "" if name in comparison.subject.binding.constants else ". No equation reads it, so the cause is unknown"
        yield _differs(name, Mistake.UNKNOWN, f"differs from the source's{why}")


def _is_decoded(comparison: Comparison, wanted: Unread, found: Unread) -> bool:
    return comparison.dequantized and wanted.dtype not in FLOATS and found.dtype in FLOATS


def _is_spent_scale(comparison: Comparison, name: str) -> bool:
    """A quantised module's other tensors are gone once its weight is decoded."""
    module, _, member = name.rpartition(".")
    expected, weight = comparison.baseline.unread or {}, f"{module}.weight"
    is_part = "scale" in member or expected.get(name, Unread("F32", (), [], True)).dtype not in FLOATS
    return comparison.dequantized and is_part and weight in comparison.subject.checkpoint.tensors


def _differs(name: str, mistake: Mistake, explanation: str) -> Result:
    return Result(Aspect.WEIGHTS, Outcome.DIFFERS, Finding(name, mistake, explanation))


def _remark(outcome: Outcome, names: Sequence[str], template: str) -> Iterator[Result]:
    if names:
        yield Result(Aspect.WEIGHTS, outcome, reason=template.format(_counted(names)))


def _counted(names: Sequence[str]) -> str:
    return summary(names) if len(names) < 5 else f"{len(names)} tensors ({summary(names, 3)})"
