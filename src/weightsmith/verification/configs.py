"""Compares a folder's config with its golden's, and tells a changed value from another model."""

import json
from contextlib import suppress

from weightsmith.checkpoint.config import CONFIG_NAME, Config
from weightsmith.checkpoint.contents import Checkpoint
from weightsmith.checkpoint.dtypes import FLOATS
from weightsmith.checkpoint.quantization import read_quantization
from weightsmith.reference.loader import Loader
from weightsmith.reference.mistakes import Mistake
from weightsmith.reference.settings import DROPPABLE_COUNTS
from weightsmith.reference.subject import Subject
from weightsmith.support.errors import InputError
from weightsmith.verification.baseline import Baseline, refuse_as_another_models, shares_names
from weightsmith.verification.evidence.fingerprints import fingerprint_shape
from weightsmith.verification.golden.files import Golden
from weightsmith.verification.golden.recorded import Facts, RecordedGolden
from weightsmith.verification.report import Finding

_SCHEME = "quantization_config"
_JUDGED_ELSEWHERE = {_SCHEME, *DROPPABLE_COUNTS, "architectures", "dtype", "eos_token_id", "transformers_version"}


def settle_config(loader: Loader, given: Subject, golden: Golden) -> tuple[Subject, tuple[Finding, ...]]:
    """The folder under the golden's config if its tensors fit that as well, and the values that differ.

    Another config stands in only along with a finding, so its fewer problems can never make a pass.
    """
    if not isinstance(golden, RecordedGolden):
        return given, ()
    facts, own = golden.facts, given.checkpoint.config
    config = _config(golden.name, facts, given.checkpoint)
    if not shares_names(golden, given) or not golden.fingerprints:  # Another architecture may be why.
        same = own.architecture == config.architecture
        return given, () if same else (_changed("architectures", own.architecture, config.architecture),)
    if all(tensor.dtype in FLOATS for tensor in given.checkpoint.tensors.values()):  # It may be dequantised.
        config = config.assuming({_SCHEME: own.values.get(_SCHEME)})
    findings = _changes(given, config, facts)
    meant = _meant(loader, given, config, facts) if findings else given
    if difference := _difference(meant, facts):
        refuse_as_another_models(golden.name, difference)
    for weight in meant.weights:
        expected = golden.fingerprints.get(weight.name)
        if expected is not None and expected.shape != fingerprint_shape(weight):
            refuse_as_another_models(golden.name, f"it has another number of {weight.name}")
    return meant, findings


def runnable_config(checkpoint: Checkpoint, golden: Golden | None, key: str) -> tuple[Config, Finding] | None:
    """For a folder whose config cannot be run because of `key`: the golden's, and what differs, if any does."""
    if not isinstance(golden, RecordedGolden):
        return None
    config = _config(golden.name, golden.facts, checkpoint)
    own, theirs = checkpoint.config.values.readable(), config.values.readable()
    # A value may be refused for what it is beside another key, as a head count is.
    suspects = [key.partition(".")[0], *golden.facts.settings]
    differing = next((name for name in suspects if own.get(name) != theirs.get(name)), None)
    if differing is None:
        return None
    return config.assuming({_SCHEME: own.get(_SCHEME)}), _changed(differing, own.get(differing), theirs.get(differing))


def other_changes(subject: Subject, baseline: Baseline) -> list[str]:
    """Keys that differ and that the maths does not read. An engine may."""
    if baseline.facts is None:
        return []
    own = subject.checkpoint.config.values.readable()
    theirs = _config(baseline.name, baseline.facts, subject.checkpoint).values.readable()
    judged = {key.partition(".")[0] for key in subject.binding.config.used} | _JUDGED_ELSEWHERE
    given = [key for key in own.keys() - judged if own[key] is not None and theirs.get(key) is not None]
    return sorted(key for key in given if own[key] != theirs[key])


def _meant(loader: Loader, given: Subject, config: Config, facts: Facts) -> Subject:
    """The golden's config is taken if the tensors fit it no worse, or if the folder's has only switched weights off.

    In that case, as with `attention_bias`, the missing tensors are the fault and must be reported with the key.
    """
    with suppress(InputError):
        other = loader.under(given, config)
        lost_weights = other.model.weights.keys() - given.model.weights.keys()
        if len(other.problems) <= len(given.problems) or (lost_weights and not _difference(given, facts)):
            return other
    return given


def _changes(subject: Subject, config: Config, facts: Facts) -> tuple[Finding, ...]:
    """Values are compared as they take effect, so that writing out a default changes nothing."""
    own, used = subject.checkpoint.config, json.loads(json.dumps(subject.binding.config.used))
    changed = {
        key: (value, facts.settings[key])
        for key, value in used.items()
        if key in facts.settings and value != facts.settings[key] and not (key in DROPPABLE_COUNTS and not value)
    }
    # A default that follows from another key, as layer_types does, is not a second fault.
    ours, theirs = own.values.readable(), config.values.readable()
    edited = {key for key in changed if ours.get(root := key.partition(".")[0]) != theirs.get(root)}
    changed = {key: values for key, values in changed.items() if key in edited or not edited}
    if own.architecture != config.architecture:
        changed["architectures"] = own.architecture, config.architecture
    if config.values.get(_SCHEME) and read_quantization(own) != read_quantization(config):
        changed[_SCHEME] = own.values.get(_SCHEME), config.values[_SCHEME]
    return tuple(_changed(key, *values) for key, values in changed.items())


def _changed(key: str, found: object, wanted: object) -> Finding:
    return Finding(CONFIG_NAME, Mistake.CONFIG, f"{key} is {_shown(found)}, where the golden's is {_shown(wanted)}")


def _config(name: str, facts: Facts, checkpoint: Checkpoint) -> Config:
    try:
        raw = dict(json.loads(facts.config))
    except (ValueError, TypeError):
        raise InputError(f"{name}: is damaged: the config in it is not JSON.") from None
    return Config.of(raw, checkpoint.config.path)


def _difference(subject: Subject, facts: Facts) -> str | None:
    """How the model's geometry differs from the golden's, if it does."""
    blocks = [block.key for block in subject.main.blocks]
    if len(blocks) != len(facts.steps):
        return f"it has {len(facts.steps)} blocks, and this model has {len(blocks)}"
    for theirs, ours in zip(facts.steps, blocks, strict=True):
        if theirs != ours:
            return f"it has the block {theirs} where this model has {ours}"
    for name, weight in subject.model.weights.items():
        if name in facts.weights and tuple(facts.weights[name][0]) != weight.shape:
            return f"its {name} is {facts.weights[name][0]}, and this model's is {list(weight.shape)}"
    return None


def _shown(value: object) -> str:
    text = json.dumps(value)
    return text if len(text) <= 160 else text[:157] + "..."
