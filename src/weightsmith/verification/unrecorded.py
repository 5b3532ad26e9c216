"""What an engine's own converter does to a folder without saying so: it casts weights, and drops unread settings."""

from collections.abc import Callable, Mapping
from dataclasses import replace

from weightsmith.checkpoint.config import Config
from weightsmith.checkpoint.contents import Checkpoint
from weightsmith.checkpoint.dtypes import LONG_NAME
from weightsmith.checkpoint.precision import commonest_dtype
from weightsmith.reference.subject import Subject
from weightsmith.support.folding import summary
from weightsmith.verification.golden.files import Golden
from weightsmith.verification.golden.recorded import RecordedGolden


def with_unsaved_settings(checkpoint: Checkpoint, subject: Subject, right: Callable[[], Config | None]) -> Checkpoint:
    """The folder with the source's values for the sections that it may lack, and does. No loader would read them."""
    own = checkpoint.config
    lacking = [key for key in subject.binding.unsaved_settings if key not in own.raw]
    theirs = right() if lacking else None
    restored = {key: theirs.raw[key] for key in lacking if key in theirs.raw} if theirs else {}
    return replace(checkpoint, optional_config=Config.of({**own.raw, **restored}, own.path)) if restored else checkpoint


def unrecorded_cast(
    checkpoint: Checkpoint, subject: Subject, golden: Golden | None, source: Callable[[], Subject | None]
) -> tuple[str | None, list[str]]:
    """The dtype that some of the source's weights were evidently rounded to, and a warning that names them."""
    if not subject.binding.may_be_cast or checkpoint.manifest:
        return None, []
    if (own := commonest_dtype(checkpoint.tensors)) not in ("F16", "BF16"):
        return None, []
    before = _dtypes_before(golden, source)
    narrow = [w for w in subject.weights if w.name not in subject.unreadable and subject.dtype(w) == own]
    computed = [subject.stored(w).name for w in narrow if w.name in subject.binding.computed]
    cast = [subject.stored(w).name for w in narrow if before.get(w.name, own) != own and not subject.stored(w).float32]
    warnings = []
    if computed:
        warnings.append(
            f"{summary(computed, 3)} hold their offset in {LONG_NAME[own]}, which loses most of a small weight's bits. "
            "That rounding was allowed for; `convert` keeps them in float32."
        )
    if cast:
        warnings.append(f"{summary(cast, 3)} were cast to {LONG_NAME[own]}. That rounding was allowed for.")
    return LONG_NAME[own] if warnings else None, warnings


def _dtypes_before(golden: Golden | None, source: Callable[[], Subject | None]) -> Mapping[str, str]:
    if isinstance(golden, RecordedGolden):
        return {name: dtype for name, (_, dtype) in golden.facts.weights.items()}
    found = source()
    return {weight.name: found.dtype(weight) for weight in found.weights} if found else {}
