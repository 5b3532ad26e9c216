"""Puts the differences between a file's keys and a config into words."""

from weightsmith.checkpoint.config import Config
from weightsmith.reference.layouts.gguf.settings.common import HEAD, WINDOW
from weightsmith.reference.layouts.gguf.settings.keys import ARCHITECTURE, Keys, shown
from weightsmith.reference.layouts.gguf.settings.reading import read_keys
from weightsmith.reference.layouts.gguf.settings.rope import AMPLITUDE, FACTOR, KIND, LOG_MULTIPLIER
from weightsmith.reference.mistakes import Mistake
from weightsmith.reference.subject import Subject
from weightsmith.verification.config_keys import changed
from weightsmith.verification.golden.recorded import Facts
from weightsmith.verification.metadata.differences import Departure, differences, spellings
from weightsmith.verification.metadata.effects import Effects
from weightsmith.verification.report import Finding


def changed_keys(given: Subject, config: Config, facts: Facts) -> tuple[Finding, ...]:
    """`config` and `facts` are the golden's. Either side may be the one that was read from keys."""
    checkpoint = given.checkpoint
    if checkpoint.config is config or checkpoint.config.raw == config.raw:
        return ()
    attending = [b.layer for b in given.main.blocks if b.name == "attention" and b.layer is not None]
    own, theirs = Effects(checkpoint.config, given.binding.config.used), Effects(config, facts.settings)
    found = differences(own, theirs, attending)
    if not checkpoint.metadata:
        return tuple(dict.fromkeys(changed(each.setting, each.found, each.wanted) for each in found))
    keys = read_keys(checkpoint, checkpoint.config)
    findings: dict[object, Finding] = {}
    for finding in (_in_words(keys, each) for each in found):
        findings.setdefault((finding.tensor, finding.tensor == ARCHITECTURE and finding.explanation), finding)
    return tuple(findings.values())


def _in_words(keys: Keys, difference: Departure) -> Finding:
    setting, name = difference.setting, difference.name
    key = name if name.endswith(".weight") else keys.whole(name) if name else None
    key = key or next((keys.origins[each] for each in spellings(setting) if each in keys.origins), None)
    source = difference.clause or f"the source's {setting} is {shown(difference.wanted)}"
    if setting == "rope_scaling" and name.endswith(".weight") and keys.taken[keys.whole(FACTOR)] not in (0, 1):
        key = keys.whole(FACTOR)  # It slows every pair, on top of what the tensor does.
    if name == FACTOR and keys.taken[keys.whole(KIND)] == "none":
        key = keys.whole(KIND)  # It switches the factor off.
    if name == LOG_MULTIPLIER and keys.taken[keys.whole(AMPLITUDE)] != 1:
        key = keys.whole(AMPLITUDE)
    if name == WINDOW and "layer_types" not in keys.origins:
        key = keys.whole("context_length")
        source = (
            f"the source attends within a window of {difference.wanted} keys, and llama.cpp has none for this "
            "architecture, so the two part on longer inputs"
        )
    if key is None:
        explanation = (
            f"is {keys.architecture}, which llama.cpp computes as if {setting} were {shown(difference.found)}; "
            f"{source}, and no key can say so"
        )
        return Finding(ARCHITECTURE, Mistake.CONFIG, explanation, key=setting)
    if key == HEAD:
        source = "llama.cpp then uses the embedding, and the source has a head of its own"
    ignored = key in keys.metadata and key not in keys.taken and key.startswith(keys.whole(""))
    state = keys.state(key) + (", which llama.cpp does not read for this architecture" if ignored else "")
    return Finding(key, Mistake.CONFIG, f"{state}; {source}", key=key)
