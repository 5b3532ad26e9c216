"""Edits that keep a config true to a plan's output. Each key is changed where, and as, the file spells it."""

import copy
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from msgspec import Struct

from weightsmith.checkpoint.config import TEXT_CONFIG, Config
from weightsmith.checkpoint.config_edits import edited, text_levels
from weightsmith.checkpoint.loading_rules import NAMED_WEIGHTS


class StatedKey(Struct, frozen=True):
    """One that a `state` rule adds."""

    key: str
    value: Any
    outer: bool
    replaces: Collection[str]


def level_of(raw: Mapping[str, Any], outer: bool) -> Any:
    """The part of a config that a `state` rule is about."""
    return raw[TEXT_CONFIG] if not outer and isinstance(raw.get(TEXT_CONFIG), dict) else raw


def with_stated(config: Config, stated: Iterable[StatedKey]) -> Config:
    raw = copy.deepcopy(dict(config.raw))
    for each in stated:
        level = level_of(raw, each.outer)
        level[each.key] = each.value
        for key in each.replaces:
            level.pop(key, None)
    return edited(config, raw)


def with_affine_quantization(config: Config, settings: Mapping[str, object]) -> Config:
    """The engine reads the first key, and the hub the second."""
    return edited(config, {**config.raw, "quantization": settings, "quantization_config": settings})


def with_changes(config: Config, changes: Mapping[str, Any]) -> Config:
    raw = copy.deepcopy(dict(config.raw))
    for level in text_levels(raw):
        level.update({key: value for key, value in changes.items() if key in level})
    return edited(config, raw)


def without_named_weights(config: Config) -> Config:
    """The output's files have the usual names."""
    return edited(config, {key: value for key, value in config.raw.items() if key != NAMED_WEIGHTS})


def without_quantization(config: Config) -> Config:
    raw = copy.deepcopy(dict(config.raw))
    for level in text_levels(raw):
        level.pop("quantization_config", None)
        if isinstance(affine := level.get("quantization"), dict) and "bits" in affine:
            del level["quantization"]
    return edited(config, raw)


def without_quantization_settings(config: Config, keys: Collection[str]) -> Config:
    raw = copy.deepcopy(dict(config.raw))
    for level in text_levels(raw):
        if isinstance(settings := level.get("quantization_config"), dict):
            level["quantization_config"] = {k: value for k, value in settings.items() if not (value and k in keys)}
    return edited(config, raw)
