"""Compares a folder's config with its golden's, and tells a changed value from another model."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from weightsmith.checkpoint.config import TEXT_CONFIG, Config, flattened
from weightsmith.checkpoint.contents import Checkpoint
from weightsmith.checkpoint.dtypes import FLOATS
from weightsmith.checkpoint.layout_names import GGUF, HF
from weightsmith.checkpoint.quantization import in_effect
from weightsmith.reference.codecs.packed.unpacking import Unpacked
from weightsmith.reference.loader import Loader
from weightsmith.reference.settings import DROPPABLE_COUNTS
from weightsmith.reference.subject import Subject
from weightsmith.support.errors import InputError
from weightsmith.verification.baseline import refuse_as_another_models, reshaped, shares_names
from weightsmith.verification.config_keys import SCHEME, changed, is_set_aside, spelt_alike
from weightsmith.verification.evidence.fingerprints import fingerprint_shape
from weightsmith.verification.golden.files import Golden
from weightsmith.verification.golden.recorded import Facts, RecordedGolden
from weightsmith.verification.metadata.findings import changed_keys
from weightsmith.verification.report import Finding

_NO_CODES = (*FLOATS, "I64", "BOOL")  # Saved positions and masks lie beside plain weights too.


def settle_config(loader: Loader, given: Subject, golden: Golden) -> tuple[Subject, tuple[Finding, ...]]:
    """The folder under the golden's config if its tensors fit that as well, and the values that differ.

    Another config stands in only along with a finding, so its fewer problems can never make a pass.
    """
    if not isinstance(golden, RecordedGolden):
        return given, ()
    facts, own = golden.facts, given.checkpoint.config
    config = recorded_config(golden.name, facts, given.checkpoint)
    if not shares_names(golden, given) or not golden.fingerprints:  # Another architecture may be why.
        same = own.architecture == config.architecture
        return given, () if same else (changed("architectures", own.architecture, config.architecture),)
    plain = all(tensor.dtype in _NO_CODES for tensor in given.checkpoint.tensors.values())
    if plain and not isinstance(given.checkpoint, Unpacked):  # It may be dequantised.
        config = config.assuming({SCHEME: own.values.get(SCHEME)})
    findings = changed_keys(given, config, facts) if by_keys(given, facts) else _changes(given, config, facts)
    meant = _meant(loader, given, config, facts) if findings else given
    if difference := _difference(meant, facts):
        refuse_as_another_models(golden.name, difference)
    other_shape = reshaped(meant, facts)
    for weight in meant.weights:
        expected = golden.fingerprints.get(weight.name)
        if expected is not None and weight.name not in other_shape and expected.shape != fingerprint_shape(weight):
            refuse_as_another_models(golden.name, f"it has another number of {weight.name}")
    return meant, findings


def by_keys(subject: Subject, facts: Facts | None) -> bool:
    """Whether either side's config was read from a file's keys, so that its spelling means nothing."""
    return bool(subject.checkpoint.metadata or (facts and facts.layout == GGUF))


def runnable_config(own: Config, right: Config, key: str) -> tuple[Config, Finding] | None:
    """For a config that cannot be run because of `key`: the right one, and what differs, if anything does."""
    ours, theirs = ({**each.values.readable(), "model_type": each.raw.get("model_type")} for each in (own, right))
    # A value may be refused for what it is beside another key, as a head count is.
    suspects = [key.partition(".")[0], *sorted(theirs | ours, key=is_set_aside)]
    differing = next((name for name in suspects if ours.get(name) != theirs.get(name) and name != SCHEME), None)
    if differing is None:
        return None
    return right.assuming({SCHEME: ours.get(SCHEME)}), changed(differing, ours.get(differing), theirs.get(differing))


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
    used, settings = (_by_key(each) for each in (used, facts.settings))
    changes = {
        key: (value, settings[key])
        for key, value in used.items()
        if json.dumps(value) != json.dumps(settings.get(key, value)) and value != settings[key]
        if not is_set_aside(key) and not (key in DROPPABLE_COUNTS and not value)
    }
    # A default that follows from another key, as layer_types does, is not a second fault. One that differs
    # though the files agree is a default of ours that has changed since the recording.
    ours, theirs = own.values.readable(), config.values.readable()
    edited = {key for key in changes if ours.get(root := key.partition(".")[0], ...) != theirs.get(root, ...)}
    if edited or spelt_alike(own, config):
        changes = {key: values for key, values in changes.items() if key in edited}
    if own.architecture != config.architecture:
        changes["architectures"] = own.architecture, config.architecture
    if config.values.get(SCHEME) and own.values.get(SCHEME):
        found, wanted = (flattened(in_effect(each), f"{SCHEME}.") for each in (own, config))
        changes |= {
            key: (found.get(key), wanted.get(key)) for key in wanted | found if found.get(key) != wanted.get(key)
        }
    elif config.values.get(SCHEME):
        changes[SCHEME] = None, config.values[SCHEME]
    return tuple(changed(key, *values) for key, values in changes.items())


def _by_key(settings: dict[str, Any]) -> dict[str, Any]:
    """A key of `text_config` goes by its own name, as it does in `Config.values`."""
    return {key.removeprefix(f"{TEXT_CONFIG}."): value for key, value in flattened(settings).items()}


def recorded_config(name: str, facts: Facts, checkpoint: Checkpoint) -> Config:
    try:
        raw = dict(json.loads(facts.config))
    except (ValueError, TypeError):
        raise InputError(f"{name}: is damaged: the config in it is not JSON.") from None
    return Config.of(
        raw, (checkpoint.optional_config.path if checkpoint.optional_config else Path(checkpoint.location))
    )


def _difference(subject: Subject, facts: Facts) -> str | None:
    """How the model's geometry differs from the golden's, if it does."""
    # A folder that was converted back from an engine's layout lacks what the engine did without, and fails for that.
    absent = subject.unreadable if facts.layout != HF else set()
    lost = {block.key for block in subject.main.blocks if any(w.name in absent for w in block.own)} - {*facts.steps}
    blocks = [block.key for block in subject.main.blocks if block.key not in lost]
    lacking = {block.key for block in subject.model.blocks if any(w.name in subject.binding.lacking for w in block.own)}
    steps = [key for key in facts.steps if key in blocks or key not in lacking]
    if len(blocks) != len(steps):
        return f"it has {len(steps)} blocks, and this model has {len(blocks)}"
    for theirs, ours in zip(steps, blocks, strict=True):
        if theirs != ours:
            return f"it has the block {theirs} where this model has {ours}"
    for name, weight in reshaped(subject, facts).items():
        theirs_shape = facts.weights[name][0]
        # Rows for padding or for added tokens make a finding, and not another model.
        if weight.rows != subject.model.vocabulary or tuple(theirs_shape[1:]) != weight.shape[1:]:
            return f"its {name} is {theirs_shape}, and this model's is {list(weight.shape)}"
    return None
