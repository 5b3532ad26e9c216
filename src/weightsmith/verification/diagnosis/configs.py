"""Compares a folder's config with its golden's, and tells a changed value from another model."""

import json
from contextlib import suppress
from dataclasses import replace

from weightsmith.checkpoint.config import CONFIG_NAME, Config, normalise
from weightsmith.checkpoint.contents import Checkpoint
from weightsmith.checkpoint.dtypes import FLOATS
from weightsmith.checkpoint.quantization import read_quantization
from weightsmith.reference.loading import Loaded, Loader
from weightsmith.reference.settings import UnusableSetting
from weightsmith.support.errors import InputError
from weightsmith.verification.evidence.fingerprints import fingerprint_shape
from weightsmith.verification.golden import Facts, Golden
from weightsmith.verification.report import Finding

_SCHEME = "quantization_config"
_DRAFT_COUNTS = ("num_nextn_predict_layers", "mtp_num_hidden_layers")
_JUDGED_ELSEWHERE = {_SCHEME, *_DRAFT_COUNTS, "architectures", "dtype", "eos_token_id", "transformers_version"}


def check_config(loader: Loader, loaded: Loaded, golden: Golden) -> tuple[Loaded, tuple[Finding, ...]]:
    """The folder under the golden's config if its tensors fit that as well, and the values that differ.

    Another config stands in only along with a finding, so its fewer problems can never make a pass.
    """
    facts = golden.facts
    if facts is None:
        return loaded, ()
    config = _config(golden, facts, loaded.checkpoint)
    if not golden.fingerprints:  # Another architecture may be why they cannot be compared.
        found, wanted = loaded.checkpoint.config.architecture, config.architecture
        return loaded, () if found == wanted else (_changed("architectures", found, wanted),)
    if all(tensor.dtype in FLOATS for tensor in loaded.checkpoint.tensors.values()):  # It may be dequantised.
        config = replace(config, values={**config.values, _SCHEME: loaded.checkpoint.config.values.get(_SCHEME)})
    findings, meant = _changes(loaded, config, facts), loaded
    if findings:
        with suppress(InputError):
            other = loader.load(replace(loaded.checkpoint, optional_config=config), loaded.layout)
            lost_weights = other.model.weights.keys() - loaded.model.weights.keys()
            if len(other.problems) <= len(loaded.problems) or (lost_weights and not _difference(loaded, facts)):
                meant = other
    if difference := _difference(meant, facts):
        raise InputError(f"{golden.name}: is another model's golden: {difference}.")
    for weight in meant.weights:
        expected = golden.fingerprints.get(weight.name)
        if expected is not None and expected.shape != fingerprint_shape(weight):
            raise InputError(f"{golden.name}: is another model's golden: it has another number of {weight.name}.")
    return meant, findings


def _changes(loaded: Loaded, config: Config, facts: Facts) -> tuple[Finding, ...]:
    """Values are compared as they take effect, so that writing out a default changes nothing."""
    own, used = loaded.checkpoint.config, json.loads(json.dumps(loaded.binding.config.used))
    changed = {
        key: (value, facts.settings[key])
        for key, value in used.items()
        if key in facts.settings and value != facts.settings[key] and not (key in _DRAFT_COUNTS and not value)
    }
    # A default that follows from another key, as layer_types does, is not a second fault.
    edited = {key for key in changed if own.values.get(root := key.partition(".")[0]) != config.values.get(root)}
    changed = {key: values for key, values in changed.items() if key in edited or not edited}
    if own.architecture != config.architecture:
        changed["architectures"] = own.architecture, config.architecture
    if config.values.get(_SCHEME) and read_quantization(own) != read_quantization(config):
        changed[_SCHEME] = own.values.get(_SCHEME), config.values[_SCHEME]
    return tuple(_changed(key, *values) for key, values in changed.items())


def other_changes(loaded: Loaded, golden: Golden) -> list[str]:
    """Keys that differ and that the maths does not read. An engine may."""
    if golden.facts is None:
        return []
    own, theirs = loaded.checkpoint.config.values, _config(golden, golden.facts, loaded.checkpoint).values
    judged = {key.partition(".")[0] for key in loaded.binding.config.used} | _JUDGED_ELSEWHERE
    given = [key for key in own.keys() - judged if own[key] is not None and theirs.get(key) is not None]
    return sorted(key for key in given if own[key] != theirs[key])


def under_golden_config(
    loader: Loader, checkpoint: Checkpoint, layout: str, golden: Golden, error: UnusableSetting
) -> tuple[Loaded, Finding]:
    """For a folder whose own config cannot be run. If the golden's can, the config is at fault."""
    if golden.facts is None:
        raise error
    own, config = checkpoint.config, _config(golden, golden.facts, checkpoint)
    named = [key for key in {**config.values, **own.values} if key in str(error).removeprefix(str(own.path))]
    key = next((key for key in named if own.values.get(key) != config.values.get(key)), None)
    if key is None:
        raise error
    config = replace(config, values={**config.values, _SCHEME: own.values.get(_SCHEME)})
    loaded = loader.load(replace(checkpoint, optional_config=config), layout)
    return loaded, _changed(key, own.values.get(key), config.values.get(key))


def _changed(key: str, found: object, wanted: object) -> Finding:
    return Finding(CONFIG_NAME, "config", f"{key} is {_shown(found)}, where the golden's is {_shown(wanted)}")


def _config(golden: Golden, facts: Facts, checkpoint: Checkpoint) -> Config:
    try:
        raw = dict(json.loads(facts.config))
    except (ValueError, TypeError):
        raise InputError(f"{golden.name}: is damaged: the config in it is not JSON.") from None
    path = checkpoint.config.path
    return Config(path, raw, normalise(raw, path))


def _difference(loaded: Loaded, facts: Facts) -> str | None:
    """How the model's geometry differs from the golden's, if it does."""
    steps = [step.key for step in loaded.model.steps if not step.draft]
    if len(steps) != len(facts.steps):
        return f"it has {len(facts.steps)} blocks, and this model has {len(steps)}"
    for theirs, ours in zip(facts.steps, steps, strict=True):
        if theirs != ours:
            return f"it has the block {theirs} where this model has {ours}"
    for name, weight in loaded.model.weights.items():
        if name in facts.weights and tuple(facts.weights[name][0]) != weight.shape:
            return f"its {name} is {facts.weights[name][0]}, and this model's is {list(weight.shape)}"
    return None


def _shown(value: object) -> str:
    text = json.dumps(value)
    return text if len(text) <= 160 else text[:157] + "..."
