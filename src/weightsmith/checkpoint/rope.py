"""Brings the spellings of a config's RoPE settings to one."""

from pathlib import Path
from typing import Any

from weightsmith.support.errors import InputError

# Types that transformers or vLLM define. Whether the reference computes one is the reference's to say.
_KNOWN_TYPES = (
    "default",
    "linear",
    "dynamic",
    "ntk",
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
_UNSCALED = {"rope_type": "default"}
# transformers saves the type that it settled on beside the one that it read.
_RENAMED_TYPES = (("default", "mrope"), ("longrope", "su"))
_LIFTED = ("rope_theta", "partial_rotary_factor")
# (the key in each layer type's settings, the per-layer key, the value where a layer type omits it)
_PER_LAYER = (("rope_theta", "rope_theta", None), ("partial_rotary_factor", "partial_rotary_factors", 1.0))


def normalise_rope(values: dict[str, Any], path: Path) -> None:
    """Leave `rope_theta`, `partial_rotary_factor` and `rope_scaling` in `values`.

    Settings given per layer type become per-layer lists where they differ (`rope_theta`,
    `partial_rotary_factors`), and `yarn_only_types` names the layer types that are scaled, if not all are.

    As in transformers, a `rope_scaling` replaces a flat `rope_parameters` whole, even its base. What that
    overrules stays under `rope_parameters`, so that a conversion can refuse it; otherwise that key is gone.
    """
    scaling, parameters = (_take_object(values, key, path) for key in ("rope_scaling", "rope_parameters"))
    found = _read(scaling or parameters, values, path, "rope_scaling" if scaling else "rope_parameters")
    if scaling and parameters:
        if by_layer_type(scaling) or by_layer_type(parameters):  # Which of these wins depends on the model's class.
            second = _read(parameters, values, path, "rope_parameters")
            _agree({"rope_scaling": found}, "rope_scaling", second, path, "rope_parameters")
        elif overruled := _overruled(parameters, found, values, path):
            values["rope_parameters"] = overruled
    kind = found["rope_type"]
    if not isinstance(kind, str) or (kind not in _KNOWN_TYPES and "auto_map" not in values):
        raise InputError(f"{path}: unknown RoPE type {kind!r}; known are {', '.join(_KNOWN_TYPES)}.")
    values["rope_scaling"] = None if found == _UNSCALED else found


def by_layer_type(settings: Any) -> bool:
    """Whether a file's `rope_parameters` holds one object for each type of layer."""
    return isinstance(settings, dict) and any(isinstance(item, dict) for item in settings.values())


def _take_object(values: dict[str, Any], key: str, path: Path) -> dict[str, Any]:
    settings = values.pop(key, None)
    if settings is not None and not isinstance(settings, dict):
        raise InputError(f"{path}: {key} must be an object or null; found {settings!r:.80}.")
    return settings or {}


def _read(settings: dict[str, Any], values: dict[str, Any], path: Path, key: str) -> dict[str, Any]:
    return (_lift_nested if by_layer_type(settings) else _lift)(settings, values, path, key) or dict(_UNSCALED)


def _overruled(
    parameters: dict[str, Any], scaling: dict[str, Any], values: dict[str, Any], path: Path
) -> dict[str, Any]:
    """The entries of `parameters` that are not what takes effect."""
    lifted: dict[str, Any] = {}
    stated = _lift(parameters, lifted, path, "rope_parameters") | lifted
    in_effect = {"partial_rotary_factor": 1} | {name: values[name] for name in _LIFTED if name in values} | scaling
    return {name: value for name, value in stated.items() if in_effect.get(name) != value}


def _lift(settings: dict[str, Any], values: dict[str, Any], path: Path, key: str) -> dict[str, Any]:
    """Move the base and the partial factor into `values`, and return what is left: the scaling."""
    scaling = dict(settings)
    for name in _LIFTED:
        _agree(values, name, scaling.pop(name, None), path, key)
    if (scaling.get("rope_type"), scaling.get("type")) in _RENAMED_TYPES:
        del scaling["type"]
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
            if scaling not in ({}, _UNSCALED):
                scaled[kind] = scaling
    if not lifted:
        raise InputError(f"{path}: {key} names {', '.join(settings)}, none of which is in layer_types.")
    _list_per_layer(lifted, layer_types, values, path, key)
    first = next(iter(scaled.values()), {})
    if any(scaling != first for scaling in scaled.values()):
        raise InputError(f"{path}: {key} scales {' and '.join(scaled)} differently, which is not supported.")
    listed = values.get("yarn_only_types")
    stated = [kind for kind in lifted if kind in listed] if isinstance(listed, list) else list(lifted)
    if scaled and stated != list(scaled):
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
