"""The config: the values that our equations read, every other key, and whether a loader takes it."""

from collections.abc import Iterator

from weightsmith.checkpoint.config import CONFIG_NAME, Config
from weightsmith.checkpoint.dtypes import FLOATS, LONG_NAME
from weightsmith.checkpoint.precision import commonest_dtype, running_dtype, stated_dtype
from weightsmith.reference import transformers_config
from weightsmith.reference.family import BUNDLED
from weightsmith.reference.mistakes import Mistake
from weightsmith.reference.subject import Subject
from weightsmith.verification import config_keys
from weightsmith.verification.comparison import Comparison
from weightsmith.verification.report import Finding
from weightsmith.verification.verdict import Aspect, Outcome, Result

_NO_MODEL_TYPE = "it has no model_type, by which loaders choose the class"


def check_config(comparison: Comparison) -> Iterator[Result]:
    return map(_differs, comparison.config_changes)


def check_other_keys(comparison: Comparison) -> Iterator[Result]:
    own, theirs = comparison.given.checkpoint.config, comparison.goldens_config
    if theirs is None or config_keys.spelt_alike(own, theirs):
        return
    if comparison.drafts_withdrawn:
        yield _warning("the source's config announces draft layers, and this one does not.")
    known = {finding.key for finding in comparison.config_changes}
    changes = {key: values for key, values in config_keys.in_effect(own, theirs).items() if key not in known}
    findings = [config_keys.changed(key, *values) for key, values in changes.items()]
    written = config_keys.as_written(own, theirs)
    edited = [finding for finding in findings if finding.key in written]
    # What follows from another key is no second fault, so long as that key does fail the folder.
    fails = not all(map(comparison.waivers.cover, [*comparison.config_changes, *edited]))
    yield from map(_differs, edited if fails else findings)


def check_dtype(comparison: Comparison) -> Iterator[Result]:
    """Loaders cast the weights to the config's dtype, and compute in it."""
    checkpoint, theirs = comparison.given.checkpoint, comparison.goldens_config
    stated, stored = stated_dtype(checkpoint.config), commonest_dtype(checkpoint.tensors)
    if stated is None or stated == LONG_NAME[stored]:
        return
    found = f"gives the dtype {stated!s:.40}, and the weights are {LONG_NAME[stored]}"
    if theirs is not None and stated != stated_dtype(theirs):
        explanation = f"{found}; the golden's gives {stated_dtype(theirs) or 'none'!s:.40}"
        yield _differs(Finding(CONFIG_NAME, Mistake.CONFIG, explanation, key="dtype"))
    elif theirs is None and stated not in [LONG_NAME[dtype] for dtype in FLOATS]:
        yield _differs(Finding(CONFIG_NAME, Mistake.UNLOADABLE, found, key="dtype"))
    elif running_dtype(checkpoint.config, checkpoint.tensors) not in ("F32", "F64"):
        yield _warning(f"{CONFIG_NAME} {found}, so loaders will round them.")


def check_config_loads(comparison: Comparison) -> Iterator[Result]:
    """What the source's config shares is no fault of this folder, and only a warning."""
    subject, theirs = comparison.given, comparison.goldens_config
    own = subject.checkpoint.config
    if not subject.has_known_loader or not subject.checkpoint.is_whole_folder or subject.family.origin != BUNDLED:
        return
    if theirs is not None and config_keys.spelt_alike(own, theirs):
        objection = None if own.raw.get("model_type") else _NO_MODEL_TYPE
        shared = True
    else:
        objection = _objection(subject, own)
        shared = bool(objection and theirs is not None and _objection(subject, theirs) == objection)
    if objection and shared:
        yield _warning(f"loaders will not take {CONFIG_NAME}, nor the source's: {objection}.")
    elif objection:
        yield _differs(Finding(CONFIG_NAME, Mistake.UNLOADABLE, f"would not load as this model: {objection}"))


def _objection(subject: Subject, config: Config) -> str | None:
    raw = config.raw
    if not raw.get("model_type"):
        return _NO_MODEL_TYPE
    if "configuration_files" in raw:
        return "configuration_files makes transformers read another file"
    built = transformers_config.class_name_for(raw["model_type"])
    if built != config.architecture and (subject.family.transformers or (built and "auto_map" not in raw)):
        return f"its model_type {raw['model_type']!s:.60} gives {built or 'no class'}, not {config.architecture}"
    try:
        if subject.family.transformers:
            transformers_config.parameter_count(transformers_config.read(raw))
    except transformers_config.Refused as refusal:
        return f"{transformers_config.version()} refuses it ({refusal})"
    return None


def _differs(finding: Finding) -> Result:
    return Result(Aspect.CONFIG, Outcome.DIFFERS, finding)


def _warning(text: str) -> Result:
    return Result(Aspect.CONFIG, Outcome.WARNING, reason=text)
