"""`config.json`, normalised once so that recipes and references see one spelling of each key."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from weightsmith.errors import InputError

CONFIG_NAME = "config.json"


@dataclass(frozen=True)
class Config:
    path: Path
    raw: Mapping[str, Any]
    """As the file has it."""
    values: Mapping[str, Any]
    """Normalised. `text_config` is lifted to the top; `torch_dtype` is `dtype`; `rope_parameters` becomes
    `rope_theta`, `partial_rotary_factor` and `rope_scaling` (None, or a mapping with a `rope_type`).
    Nulls stay, since for some keys null and absent differ."""

    @property
    def architecture(self) -> str:
        names = self.values.get("architectures")
        if not isinstance(names, list) or len(names) != 1 or not isinstance(names[0], str):
            raise InputError(
                f'{self.path}: expected "architectures" to list one model class, found {names!r}. '
                'Add it, as in "architectures": ["MyModelForCausalLM"].'
            )
        return names[0]


def read_config(path: Path) -> Config:
    raw = json.loads(path.read_bytes())
    return Config(path, raw, normalise(raw, path))


def normalise(raw: Mapping[str, Any], path: Path) -> dict[str, Any]:
    values = dict(raw)
    values.update({k: v for k, v in (values.pop("text_config", None) or {}).items() if k != "architectures"})
    if "torch_dtype" in values:
        values["dtype"] = values.pop("torch_dtype")
    rope = {**(values.get("rope_scaling") or {}), **(values.pop("rope_parameters", None) or {})}
    for key in ("rope_theta", "partial_rotary_factor"):
        if key in rope:
            values[key] = rope.pop(key)
    kind = rope.pop("type", None)
    kind = rope.pop("rope_type", kind) or "default"
    values["rope_scaling"] = None if kind == "default" else {"rope_type": kind, **rope}
    return values
