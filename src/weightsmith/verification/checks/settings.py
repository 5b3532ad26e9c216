"""The config: the values that our equations read, every other key, and whether a loader takes it."""

from collections.abc import Iterator

from weightsmith.checkpoint.config import CONFIG_NAME, Config
from weightsmith.checkpoint.quantization_effect import exempted
from weightsmith.reference import transformers_config
from weightsmith.reference.family import BUNDLED
from weightsmith.reference.mistakes import Mistake
from weightsmith.reference.subject import Subject
from weightsmith.support.folding import summary
from weightsmith.verification import config_keys
from weightsmith.verification.comparison import Comparison
from weightsmith.verification.configs import by_keys
from weightsmith.verification.report import Finding
from weightsmith.verification.verdict import Aspect, Outcome, Result

_NO_MODEL_TYPE = "it has no model_type, by which loaders choose the class"


def check_config(comparison: Comparison) -> Iterator[Result]:
    return map(_differs, comparison.config_changes)


def check_other_keys(comparison: Comparison) -> Iterator[Result]:
    own, theirs = comparison.given.checkpoint.config, comparison.goldens_config
    if theirs is None or config_keys.spelt_alike(own, theirs) or by_keys(comparison.given, comparison.baseline.facts):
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


def check_exempt_modules(comparison: Comparison) -> Iterator[Result]:
    """A scheme's lists are held to the weights that the equations read. For the rest, they are held to the source's."""
    subject, theirs = comparison.given, comparison.goldens_config
    schemes = [each.values.get(config_keys.SCHEME) if each else None for each in (subject.checkpoint.config, theirs)]
    if not all(schemes):
        return
    matrices = [name for name in subject.unread if len(subject.checkpoint.tensors[name].shape) == 2]
    modules = [name.removesuffix(".weight") for name in matrices if name.endswith(".weight")]
    now, was = (exempted(scheme, modules) for scheme in schemes)
    for changed, verb in ((was - now, "no longer exempts"), (now - was, "newly exempts")):
        if changed:
            explanation = f"{config_keys.SCHEME} {verb} {summary(sorted(changed))} from quantisation"
            yield _differs(Finding(CONFIG_NAME, Mistake.STALE_CONFIG, explanation, key=config_keys.SCHEME))


def check_config_loads(comparison: Comparison) -> Iterator[Result]:
    """What the source's config shares is no fault of this folder, and only a warning."""
    subject, theirs = comparison.given, comparison.goldens_config
    own = subject.checkpoint.config
    if not subject.has_known_loader or not subject.checkpoint.is_whole_folder:
        return
    if subject.family.origin != BUNDLED and (not subject.family.streamed or own.raw.get("model_type")):
        return  # A plugin's loader is its own affair, and transformers has just built the others.
    if theirs is not None and config_keys.spelt_alike(own, theirs):
        objection = None if own.raw.get("model_type") else _NO_MODEL_TYPE
        shared = True
    else:
        objection = _objection(subject, own, theirs is None and "auto_map" in own.raw)
        shared = bool(objection and theirs is not None and _objection(subject, theirs, False) == objection)
    if objection and shared:
        yield _warning(f"loaders will not take {CONFIG_NAME}, nor the source's: {objection}.")
    elif objection:
        yield _differs(Finding(CONFIG_NAME, Mistake.UNLOADABLE, f"would not load as this model: {objection}"))


def _objection(subject: Subject, config: Config, by_own_code: bool) -> str | None:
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
        elif transformers_config.is_native(raw) and not by_own_code:
            transformers_config.read(raw)
    except transformers_config.Refused as refusal:
        return f"{transformers_config.version()} refuses it ({refusal})"
    return None


def _differs(finding: Finding) -> Result:
    return Result(Aspect.CONFIG, Outcome.DIFFERS, finding)


def _warning(text: str) -> Result:
    return Result(Aspect.CONFIG, Outcome.WARNING, reason=text)
