"""`config.json`, normalised once so that recipes and references see one spelling of each key."""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from weightsmith.checkpoint.files import parse_object, read_limited
from weightsmith.checkpoint.limits import MAX_CONFIG_BYTES, MAX_DEPTH
from weightsmith.checkpoint.rope import normalise_rope
from weightsmith.support.errors import InputError

CONFIG_NAME = "config.json"

# A wrapper model and its `text_config` may differ in these without describing different weights.
_BOOKKEEPING = {"model_type", "_name_or_path", "transformers_version", "use_cache", "initializer_range", "dtype"}
_WRAPPER_ONLY = {"architectures", "auto_map"}

# Keys that mean the same in every family. Some families give one value per layer.
_COUNTS = (
    "vocab_size",
    "hidden_size",
    "intermediate_size",
    "moe_intermediate_size",
    "num_hidden_layers",
    "num_attention_heads",
    "num_key_value_heads",
    "head_dim",
    "num_experts",
    "num_experts_per_tok",
    "max_position_embeddings",
)
_NUMBERS = ("rms_norm_eps", "rope_theta", "partial_rotary_factor")
_FLAGS = ("tie_word_embeddings", "attention_bias", "mlp_bias", "use_sliding_window")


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
    """Read a config file, or the one in a folder."""
    try:
        path = path / CONFIG_NAME if path.is_dir() else path
        raw = parse_object(read_limited(path, MAX_CONFIG_BYTES), path)
    except OSError as error:
        raise InputError(f"{path}: cannot read the config: {error.strerror}.") from None
    return Config(path, raw, normalise(raw, path))


def normalise(raw: Mapping[str, Any], path: Path) -> dict[str, Any]:
    values: dict[str, Any] = _unwrap_floats(dict(raw), path, 0)
    _rename_dtype(values, path)
    _lift_text_config(values, path)
    normalise_rope(values, path)
    _check_types(values, path)
    return values


def _unwrap_floats(value: Any, path: Path, depth: int) -> Any:
    """A copy in which transformers' `{"__float__": "Infinity"}` is a float."""
    if depth > MAX_DEPTH:
        raise InputError(f"{path}: nested past the limit of {MAX_DEPTH} levels.")
    if isinstance(value, list):
        return [_unwrap_floats(item, path, depth + 1) for item in value]
    if not isinstance(value, dict):
        return value
    if depth and value.keys() == {"__float__"}:
        if value["__float__"] not in ("Infinity", "-Infinity", "NaN"):
            raise InputError(f"{path}: __float__ must hold Infinity, -Infinity or NaN, found {value!r:.80}.")
        return float(value["__float__"])
    return {key: _unwrap_floats(item, path, depth + 1) for key, item in value.items()}


def _rename_dtype(values: dict[str, Any], path: Path) -> None:
    old, new = values.pop("torch_dtype", None), values.get("dtype")
    if old is not None:
        if new not in (None, old):
            raise InputError(f"{path}: dtype is {new!r} but torch_dtype is {old!r}. Keep the one that is meant.")
        values["dtype"] = old


def _lift_text_config(values: dict[str, Any], path: Path) -> None:
    text = values.pop("text_config", None)
    if text is None:
        return
    if not isinstance(text, dict):
        raise _wrong_type(path, "text_config", "an object", text)
    _rename_dtype(text, path)
    for key, inner in text.items():
        outer = values.get(key)
        if outer is not None and (inner is None or key in _WRAPPER_ONLY):
            continue
        if outer not in (None, inner) and key not in _BOOKKEEPING and not key.endswith("_token_id"):
            raise InputError(
                f"{path}: {key} is {outer!r} but text_config.{key} is {inner!r}. Keep the one that is meant."
            )
        values[key] = inner


def _check_types(values: dict[str, Any], path: Path) -> None:
    for key in _FLAGS:
        if values.get(key) is not None and not isinstance(values[key], bool):
            raise _wrong_type(path, key, "true or false", values[key])
    for key in (*_COUNTS, *_NUMBERS):
        if isinstance(values.get(key), list):
            values[key] = [_number(path, key, item) for item in values[key]]
        elif key in values:
            values[key] = _number(path, key, values[key])


def _number(path: Path, key: str, value: Any) -> Any:
    if value is None:
        return None
    whole = key in _COUNTS
    if type(value) not in (int, float) or not 0 <= value < math.inf or (whole and value != int(value)):
        raise _wrong_type(path, key, f"a {'whole' if whole else 'finite'} number, not negative", value)
    return int(value) if whole else value


def _wrong_type(path: Path, key: str, expected: str, found: Any) -> InputError:
    hint = " Remove the quotes." if isinstance(found, str) else ""
    return InputError(f"{path}: {key} must be {expected}; found {json.dumps(found):.80}.{hint}")
