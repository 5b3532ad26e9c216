"""The generation settings as they take effect."""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from weightsmith.checkpoint.config import CONFIG_NAME, TEXT_CONFIG
from weightsmith.checkpoint.contents import Checkpoint
from weightsmith.checkpoint.side_files import GENERATION_NAME, Purpose
from weightsmith.checkpoint.tokens import ids_in
from weightsmith.reference.mistakes import Mistake
from weightsmith.verification.checks.side.settings import key_findings, unequal_keys
from weightsmith.verification.checks.side.sides import MISSING, Sides, contrast, differs
from weightsmith.verification.evidence.side_files import SideFacts
from weightsmith.verification.evidence.side_files.facts import stated_facts
from weightsmith.verification.evidence.side_files.loading import NotLoaded, using_transformers
from weightsmith.verification.verdict import Result

_DEFAULTS = {
    **dict.fromkeys(["temperature", "top_p", "typical_p", "repetition_penalty", "encoder_repetition_penalty"], 1),
    **dict.fromkeys(["length_penalty", "num_beams", "num_beam_groups", "num_return_sequences"], 1),
    **dict.fromkeys(["min_length", "min_new_tokens", "min_p", "epsilon_cutoff", "eta_cutoff", "diversity_penalty"], 0),
    **dict.fromkeys(["no_repeat_ngram_size", "encoder_no_repeat_ngram_size"], 0),
    **dict.fromkeys(["presence_penalty", "frequency_penalty"], 0),
    **dict.fromkeys(["do_sample", "early_stopping", "remove_invalid_values", "renormalize_logits"], False),
    **dict.fromkeys(["output_attentions", "output_hidden_states", "output_scores", "output_logits"], False),
    "return_dict_in_generate": False,
}
"""Not top_k or max_length: engines obey those only where they are stated, and differ where they are not."""
_TYPES = {
    **dict.fromkeys(["temperature", "repetition_penalty", "encoder_repetition_penalty"], float),
    **dict.fromkeys(["top_k", "num_beams", "no_repeat_ngram_size", "min_length", "min_new_tokens"], int),
}
"""transformers loads either kind of number, and raises on the other once it generates."""
_CONFIG_KEYS = ("bos_token_id", "eos_token_id", "pad_token_id", "output_attentions", "output_hidden_states")


def compare_generation(sides: Sides) -> Iterator[Result]:
    if not (change := sides.changes(Purpose.SETTINGS).get(GENERATION_NAME)):
        if GENERATION_NAME not in sides.checkpoint.side_files:
            yield from _compare_configs(sides)
        return
    try:
        was = _in_effect(sides.expected, sides.expected_config)
    except NotLoaded as error:
        yield differs(GENERATION_NAME, Mistake.SETTINGS, f"{change}, and the source's cannot be loaded ({error})")
        return
    try:
        now = _in_effect(sides.found, sides.checkpoint.config.raw)
    except NotLoaded as error:
        yield differs(GENERATION_NAME, Mistake.UNLOADABLE, f"is refused by transformers ({error})")
        return
    if change == MISSING:
        effects = {key: f"{key} as {contrast(value, wanted)}" for key, wanted, value in unequal_keys(was, now)}
        explanation = MISSING + (f", so the config gives {'; '.join(effects.values())}" if effects else "")
        yield differs(
            GENERATION_NAME, Mistake.STOP_TOKENS if "eos_token_id" in effects else Mistake.SIDE_FILE, explanation
        )
        return
    yield from key_findings(GENERATION_NAME, was, now)
    for key, kind in _TYPES.items():
        if now.get(key) == was.get(key) != _DEFAULTS.get(key) and type(was[key]) is kind is not type(now[key]):
            explanation = f"gives {key} as {now[key]}, and generation takes only {was[key]}"
            yield differs(GENERATION_NAME, Mistake.UNLOADABLE, explanation, key)


def repeats_the_config(checkpoint: Checkpoint) -> bool:
    """Whether generation would be the same without its file."""
    with suppress(NotLoaded):
        stated, without = (_in_effect(each, checkpoint.config.raw) for each in (stated_facts(checkpoint), SideFacts()))
        return not any(unequal_keys(stated, without))
    return False


def _compare_configs(sides: Sides) -> Iterator[Result]:
    """Without the file, transformers takes these settings from the config, though the model's class drops them."""
    configs = sides.expected_config, sides.checkpoint.config.raw
    for key in ("bos_token_id", "pad_token_id"):  # No class fills in its default for generation.
        if configs[0].get(key) is not None and key not in configs[1] and TEXT_CONFIG not in configs[1]:
            yield differs(CONFIG_NAME, Mistake.SETTINGS, f"has lost {key}, which generation takes from it", key)
    if all(key.endswith(("dtype", "_token_id")) for key, _, _ in unequal_keys(*configs)):
        return
    with suppress(NotLoaded):  # The config's own check finds one that transformers refuses.
        was, now = (
            {k: v for k, v in _in_effect(SideFacts(), c).items() if not k.endswith(_CONFIG_KEYS)} for c in configs
        )
        yield from key_findings(CONFIG_NAME, was, now)


def _in_effect(facts: SideFacts, config: Mapping[str, Any]) -> dict[str, Any]:
    """The file counts alone where there is one: no key of it falls back on the config."""
    with using_transformers() as transformers:
        if GENERATION_NAME in facts.settings:
            values = json.loads(facts.settings[GENERATION_NAME])
            values |= transformers.GenerationConfig(**values).to_dict()
        else:
            values = transformers.GenerationConfig.from_model_config(dict(config)).to_dict()
    return _plain(values)


def _plain(values: dict[str, Any]) -> dict[str, Any]:
    stated = {key: value for key, value in values.items() if value is not None}
    stops = stated.get("eos_token_id")
    if type(stops) is int or (isinstance(stops, list) and all(type(each) is int for each in stops)):
        stated["eos_token_id"] = ids_in(stops)
    # A stated min_new_tokens overrules min_length, even if it is 0.
    return _DEFAULTS | ({"min_new_tokens": None} if stated.get("min_length") else {}) | stated
