"""Compares every key of two configs, whether or not our equations read it. An engine's may."""

import json
import re
from collections.abc import Mapping
from typing import Any

from weightsmith.checkpoint.config import CONFIG_NAME, Config, flattened
from weightsmith.checkpoint.loading_rules import NAMED_WEIGHTS
from weightsmith.reference import transformers_config
from weightsmith.reference.mistakes import Mistake
from weightsmith.reference.settings import DROPPABLE_COUNTS
from weightsmith.verification.report import Finding

SCHEME = "quantization_config"
_INERT = (
    # Who saved it, and from where.
    "transformers_version|_?name_or_path|_commit_hash|_attn_implementation_autoset|unsloth_version",
    # Read only in training, or only for speed.
    "initializer_range|gradient_checkpointing|pretraining_tp|attention_dropout|use_cache",
)
_CONVERTED = ("dtype", "torch_dtype", SCHEME)
_JUDGED_ELSEWHERE = (*_CONVERTED, "eos_token_id", NAMED_WEIGHTS)
_SET_ASIDE = re.compile(rf"(.*\.)?({'|'.join([*_INERT, *_JUDGED_ELSEWHERE])})(\..*)?")

Changes = dict[str, tuple[Any, Any]]
"""By dotted key: (the folder's value, the golden's). None stands for absent too."""


def changed(key: str, found: object, wanted: object) -> Finding:
    if isinstance(found, list) and isinstance(wanted, list) and len(found) == len(wanted) > 4:
        at = next((index for index, pair in enumerate(zip(found, wanted, strict=True)) if pair[0] != pair[1]), 0)
        explanation = f"{key}[{at}] is {_shown(found[at])}, where the golden's is {_shown(wanted[at])}"
    else:
        explanation = f"{key} is {_shown(found)}, where the golden's is {_shown(wanted)}"
    return Finding(CONFIG_NAME, Mistake.CONFIG, explanation, key=key)


def is_set_aside(key: str) -> bool:
    return bool(_SET_ASIDE.fullmatch(key))


def spelt_alike(own: Config, theirs: Config) -> bool:
    """If so, any loader reads them alike. It may tell null from absent, and refuse even an inert key's value."""
    ours, other = ({k: v for k, v in each.raw.items() if k not in _CONVERTED} for each in (own, theirs))
    return json.dumps(ours, sort_keys=True) == json.dumps(other, sort_keys=True)


def as_written(own: Config, theirs: Config) -> Changes:
    return _between(_values(own), _values(theirs))


def in_effect(own: Config, theirs: Config) -> Changes:
    """As transformers reads both, so that a default that is written out is no change."""
    try:
        ours, other = (Config.of(transformers_config.in_effect(each.raw), each.path) for each in (own, theirs))
    except transformers_config.Refused:
        return as_written(own, theirs)
    return as_written(ours, other)


def _values(config: Config) -> dict[str, Any]:
    """A value that we cannot normalise is compared as it stands."""
    readable = config.values.readable()
    unreadable = {key: config.raw.get(key) for key in config.values if key not in readable}
    text = unreadable.pop("text_config", None)
    clashing = {key: text.get(key) for key in unreadable} if isinstance(text, dict) else text
    # A wrapper's own token ids take effect too, though `values` shows those of the text.
    hidden = {k: v for k, v in config.raw.items() if k.endswith("_token_id") and v not in (None, readable.get(k))}
    inner = flattened({"text_config": {key: readable.get(key) for key in hidden}})
    return flattened({**readable, **unreadable, "text_config": clashing}) | hidden | inner


def _between(ours: Mapping[str, Any], theirs: Mapping[str, Any]) -> Changes:
    drafts_left_out = any(theirs.get(key) and not ours.get(key) for key in DROPPABLE_COUNTS)
    layers, changes = ours.get("num_hidden_layers"), {}
    for key in dict.fromkeys([*theirs, *ours]):
        found, wanted = ours.get(key), theirs.get(key)
        if drafts_left_out and isinstance(wanted, list) and isinstance(found, list) and len(found) == layers:
            wanted = wanted[: len(found)]  # The drafts' own entries go with them.
        same = found == wanted or json.dumps(found) == json.dumps(wanted)  # NaN is unequal to itself.
        withdrawn = drafts_left_out and not found and (key in DROPPABLE_COUNTS or key.startswith("mtp_"))
        if not (same or is_set_aside(key) or withdrawn or (key in DROPPABLE_COUNTS and not found and not wanted)):
            changes[key] = found, wanted
    return changes


def _shown(value: object) -> str:
    text = "not set" if value is None else json.dumps(value)
    return text if len(text) <= 160 else text[:157] + "..."
