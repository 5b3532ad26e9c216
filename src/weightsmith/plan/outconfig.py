"""The config that describes a plan's output."""

import copy
from collections.abc import Mapping
from typing import Any

from weightsmith.checkpoint.config import Config
from weightsmith.checkpoint.dtypes import LONG_NAME


def edited_config(
    config: Config, dtype: str | None, dequantized: bool, changes: Mapping[str, Any]
) -> dict[str, Any] | None:
    """Each key is changed where, and as, the file spells it. None if nothing changes."""
    raw = copy.deepcopy(dict(config.raw))
    levels = [level for level in (raw, raw.get("text_config")) if isinstance(level, dict)]
    changes = dict(changes)
    if dtype:
        changes |= {"dtype": LONG_NAME[dtype], "torch_dtype": LONG_NAME[dtype]}
        if not any("dtype" in level or "torch_dtype" in level for level in levels):
            raw["dtype"] = LONG_NAME[dtype]
    for level in levels:
        level.update({key: value for key, value in changes.items() if key in level})
        if dequantized:
            level.pop("quantization_config", None)
    return None if raw == config.raw else raw
