"""Brings the spellings of a config's RoPE settings to one."""

from pathlib import Path
from typing import Any

from weightsmith.support.errors import InputError

# Types that transformers or vLLM define. Whether the reference computes one is the reference's to say.
_KNOWN_TYPES = (
    "default",
    "linear",
    "dynamic",
    "llama3",
    "yarn",
    "deepseek_yarn",
    "longrope",
    "su",
    "mrope",
    "proportional",
)
ROPE_KEYS = (
    "rope_scaling",
    "rope_parameters",
    "rope_theta",
    "partial_rotary_factor",
    "partial_rotary_factors",
    "yarn_only_types",
)
_LIFTED = ("rope_theta", "partial_rotary_factor")
# (the key in each layer type's settings, the per-layer key, the value where a layer type omits it)
_PER_LAYER = (("rope_theta", "rope_theta", None), ("partial_rotary_factor", "partial_rotary_factors", 1.0))


def normalise_rope(values: dict[str, Any], path: Path) -> None:
    """Leave `rope_theta`, `partial_rotary_factor` and `rope_scaling` in `values`.

    Settings given per layer type become per-layer lists where they differ (`rope_theta`,
    `partial_rotary_factors`), and `yarn_only_types` names the layer types that are scaled, if not all are.
    """
    scalings = []
    for key in ("rope_scaling", "rope_parameters"):
        settings = values.pop(key, None)
        if settings is not None and not isinstance(settings, dict):
            raise InputError(f"{path}: {key} must be an object or null; found {settings!r:.80}.")
        if settings:
            nested = any(isinstance(item, dict) for item in settings.values())
            scaling = (_lift_nested if nested else _lift)(settings, values, path, key)
            if scaling:
                scalings.append(scaling)
    merged: dict[str, Any] = {}
    for scaling in scalings:
        for name, value in scaling.items():
            _agree(merged, name, value, path, "rope_parameters", "rope_scaling.")
    kind = merged.get("rope_type", "default")
    if not isinstance(kind, str) or (kind not in _KNOWN_TYPES and "auto_map" not in values):
        raise InputError(f"{path}: unknown RoPE type {kind!r}; known are {', '.join(_KNOWN_TYPES)}.")
    values["rope_scaling"] = None if kind == "default" else merged


def _lift(settings: dict[str, Any], values: dict[str, Any], path: Path, key: str) -> dict[str, Any]:
    """Move the base and the partial factor into `values`, and return what is left: the scaling."""
    scaling = dict(settings)
    for name in _LIFTED:
        _agree(values, name, scaling.pop(name, None), path, key)
    _agree(scaling, "rope_type", scaling.pop("type", None), path, f"{key}.type", f"{key}.")
    if scaling.get("rope_type") is None:
        scaling.pop("rope_type", None)
        if scaling:
            raise InputError(f"{path}: {key} sets {', '.join(scaling)} but no rope_type. Add the type.")
    return scaling


def _lift_nested(settings: dict[str, Any], values: dict[str, Any], path: Path, key: str) -> dict[str, Any]:
    layer_types = values.get("layer_types") or [name for name in settings if len(settings) == 1]
    if not isinstance(layer_types, list) or not layer_types:
        raise InputError(f"{path}: {key} is given per layer type, but there is no layer_types list.")
    lifted: dict[str, dict[str, Any]] = {}
    scaled: dict[str, dict[str, Any]] = {}
    for kind in layer_types:
        if not isinstance(kind, str) or not isinstance(settings.get(kind) or {}, dict):
            raise InputError(f"{path}: {key} has no object for the layer type {kind!r}.")
        if settings.get(kind):  # layers without attention have no entry
            scaling = _lift(settings[kind], lifted.setdefault(kind, {}), path, f"{key}.{kind}")
            if scaling.get("rope_type", "default") != "default":
                scaled[kind] = scaling
    if not lifted:
        raise InputError(f"{path}: {key} names {', '.join(settings)}, none of which is in layer_types.")
    _list_per_layer(lifted, layer_types, values, path, key)
    first = next(iter(scaled.values()), {"rope_type": "default"})
    if any(scaling != first for scaling in scaled.values()):
        raise InputError(f"{path}: {key} scales {' and '.join(scaled)} differently, which is not supported.")
    if scaled and len(scaled) < len(lifted):
        _agree(values, "yarn_only_types", list(scaled), path, key)
    return first


def _list_per_layer(
    lifted: dict[str, dict[str, Any]], layer_types: list[str], values: dict[str, Any], path: Path, key: str
) -> None:
    for name, plural, default in _PER_LAYER:
        if not any(name in found for found in lifted.values()):
            continue
        per_layer = [lifted[kind].get(name, values.get(name, default)) for kind in layer_types if kind in lifted]
        given = values.get(plural)
        if isinstance(given, list) and given[: len(per_layer)] == per_layer:
            continue
        if all(value == per_layer[0] for value in per_layer) and not isinstance(given, list):
            _agree(values, name, per_layer[0], path, key)
        else:
            each = iter(per_layer)
            _agree(values, plural, [next(each) if kind in lifted else None for kind in layer_types], path, key)


def _agree(values: dict[str, Any], name: str, value: Any, path: Path, key: str, owner: str = "") -> None:
    if value is None:
        return
    if values.get(name) not in (None, value):
        raise InputError(
            f"{path}: conflict: {owner}{name} is {values[name]!r:.80} but {key} gives {value!r:.80}. "
            "Keep the one that is meant."
        )
    values[name] = value
