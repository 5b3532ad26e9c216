"""Brings a `quantization_config` of any scheme to one spelling, so that two can be compared key by key."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

_MODULE_LISTS = {"ignore", "ignored_layers", "modules_to_not_convert", "exclude_modules", "llm_int8_skip_modules"}
_BOOKKEEPING = {"global_compression_ratio", "producer", "provider", "autoround_version", "transformers_version"}
_FP8_DEFAULTS = {
    "activation_scheme": "dynamic",
    "fmt": "e4m3",
    "scale_fmt": "float",
    "expert_dtype": "fp8",
    "dequantize": False,
}
_COMPRESSED_DEFAULTS = {"quantization_status": "initialized"}
_ARGUMENT_DEFAULTS = {"num_bits": 8, "type": "int", "symmetric": True, "dynamic": False}
_CALIBRATION = {"observer", "observer_kwargs", "scale_dtype", "zp_dtype"}  # What they led to is in the tensors.


def effective_settings(settings: Any) -> dict[str, Any]:
    if not isinstance(settings, dict):
        return {} if settings is None else {"": settings}
    given = _without(settings, _MODULE_LISTS | _BOOKKEEPING)
    if given.get("quant_method") == "fp8":
        given = _FP8_DEFAULTS | given
    elif given.get("quant_method") == "compressed-tensors":
        given = _compressed(given)
    return dict(_flattened("", given))


def exempted(settings: Any, modules: Iterable[str]) -> set[str]:
    """Those that an entry of any list names: as a run of their name's segments, or as a pattern behind `re:`."""
    lists = [settings.get(key) for key in _MODULE_LISTS] if isinstance(settings, dict) else []
    entries = {str(entry) for listed in lists if isinstance(listed, list) for entry in listed}
    patterns = []
    for entry in entries:
        with suppress(re.error):
            patterns += [re.compile(entry[3:])] if entry.startswith("re:") else []

    def is_listed(module: str) -> bool:
        parts = module.split(".")
        runs = (".".join(parts[start:stop]) for stop in range(len(parts) + 1) for start in range(stop))
        return not entries.isdisjoint(runs) or any(pattern.match(module) for pattern in patterns)

    return set(filter(is_listed, modules))


def _compressed(settings: dict[str, Any]) -> dict[str, Any]:
    """Here `version` is the library's. In other methods it names a packing."""
    found = _COMPRESSED_DEFAULTS | _without(settings, {"version"})
    if isinstance(sparsity := found.get("sparsity_config"), dict) and sparsity.get("format") == "dense":
        del found["sparsity_config"]
    found["kv_cache_scheme"] = _arguments(found.get("kv_cache_scheme"))
    if isinstance(groups := found.get("config_groups"), dict) and all(isinstance(g, dict) for g in groups.values()):
        found["config_groups"] = _groups(list(groups.values()), found.pop("format", None))
    return found


def _groups(groups: list[dict[str, Any]], default_format: Any) -> dict[str, Any]:
    """Their names mean nothing, so the distinct ones are numbered in an order of their contents."""
    distinct: dict[str, dict[str, Any]] = {}
    targets: dict[str, list[str]] = {}
    for group in groups:
        own = {"format": default_format} | _without(group, {"targets"})
        own |= {key: _arguments(own.get(key)) for key in ("weights", "input_activations", "output_activations")}
        text = json.dumps(dict(_flattened("", own)), sort_keys=True)
        distinct[text] = own
        listed = group.get("targets")
        targets.setdefault(text, []).extend(map(str, listed) if isinstance(listed, list) else ())
    for text, own in distinct.items():
        # The tensors cannot show which of two groups a module is in, if both store their weights alike.
        if sum(other["weights"] == own["weights"] for other in distinct.values()) > 1:
            own["targets"] = sorted(set(targets[text]))
    return {f"group_{place}": distinct[text] for place, text in enumerate(sorted(distinct))}


def _arguments(given: Any) -> Any:
    if not isinstance(given, dict) or not given:
        return given
    size = given.get("group_size")
    strategy = "tensor" if size is None else "channel" if size == -1 else "group"
    return _ARGUMENT_DEFAULTS | {"strategy": strategy} | _without(given, _CALIBRATION)


def _without(settings: dict[str, Any], keys: set[str]) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if key not in keys and value is not None}


def _flattened(prefix: str, settings: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    for key, value in settings.items():
        if isinstance(value, dict):
            yield from _flattened(f"{prefix}{key}.", value)
        elif value is not None:
            yield prefix + key, value
