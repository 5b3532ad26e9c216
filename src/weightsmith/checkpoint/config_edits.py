"""Changes a config where, and as, its file spells each key."""

import copy
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from weightsmith.checkpoint.config import TEXT_CONFIG, Config
from weightsmith.checkpoint.dtypes import LONG_NAME

_DTYPE_KEYS = ("dtype", "torch_dtype")


def with_dtype(config: Config, dtype: str) -> Config:
    raw = copy.deepcopy(dict(config.raw))
    if not any(key in level for level in text_levels(raw) for key in _DTYPE_KEYS):
        raw["dtype"] = None
    for level in _model_levels(raw):
        level.update({key: LONG_NAME[dtype] for key in _DTYPE_KEYS if key in level})
    return edited(config, raw)


def edited(config: Config, raw: Mapping[str, Any]) -> Config:
    """An unchanged config keeps its own text."""
    return config if raw == config.raw else replace(Config.of(raw, config.path), folder=config.folder)


def text_levels(raw: dict[str, Any]) -> list[dict[str, Any]]:
    return [level for level in (raw, raw.get(TEXT_CONFIG)) if isinstance(level, dict)]


def _model_levels(level: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """The config and those of its parts, such as a vision tower: transformers loads each in its own dtype."""
    yield level
    for key, inner in level.items():
        if (
            isinstance(inner, dict)
            and key != "quantization_config"
            and (key.endswith("config") or "model_type" in inner)
        ):
            yield from _model_levels(inner)
