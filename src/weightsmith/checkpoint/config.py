"""`config.json` as a value, normalised once so that recipes and references see one spelling of each key."""

import json
import math
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from msgspec import Struct

from weightsmith.checkpoint.files import parse_object, read_limited
from weightsmith.checkpoint.limits import MAX_CONFIG_BYTES, MAX_DEPTH
from weightsmith.checkpoint.rope import ROPE_KEYS, normalise_rope
from weightsmith.support.errors import InputError

CONFIG_NAME = "config.json"
TEXT_CONFIG = "text_config"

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


class _Unreadable(Struct, frozen=True):
    """Stands in for a value that is wrong or ambiguous."""

    message: str
    two_levels: bool = False
    """Whether the wrapper and its `text_config` each have a value. Both may be right, each for its own part."""


class ConfigValues(Mapping[str, Any]):
    """Reading a key that is wrong or ambiguous raises InputError, so the keys that nobody reads do no harm."""

    def __init__(self, entries: Mapping[str, Any]) -> None:
        self._entries = entries

    def __getitem__(self, key: str) -> Any:
        value = self._entries[key]
        if isinstance(value, _Unreadable):
            raise InputError(value.message)
        return value

    def __contains__(self, key: object) -> bool:
        return key in self._entries

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    def readable(self) -> dict[str, Any]:
        """For code that looks at every key. The keys of `text_config` are here once, at the top."""
        return {k: v for k, v in self._entries.items() if k != TEXT_CONFIG and not isinstance(v, _Unreadable)}

    def changed(self, changes: Mapping[str, Any]) -> "ConfigValues":
        return ConfigValues({**self._entries, **changes})

    def require_sound(self) -> None:
        """For a model that is to be run: its engine reads more keys than we do."""
        for value in self._entries.values():
            if isinstance(value, _Unreadable) and not value.two_levels:
                raise InputError(value.message)


@dataclass(frozen=True)
class Config:
    path: Path
    """Where it came from, for messages. Nothing reads the file again."""
    text: bytes
    """UTF-8 with no byte-order mark, which engines need."""
    raw: Mapping[str, Any]
    """As the file has it."""
    values: ConfigValues
    """Nested configs stay nested, and a key of `text_config` can also be read at the top. `torch_dtype` is `dtype`;
    `rope_parameters` becomes `rope_theta`, `partial_rotary_factor` and `rope_scaling` (None, or a mapping with a
    `rope_type`). Nulls stay, since for some keys null and absent differ."""
    folder: Path | None = None
    """Only where `--config` named a folder or a hub id, whose tokenizer comes with it."""

    @staticmethod
    def of(raw: Mapping[str, Any], path: Path, text: bytes | None = None) -> "Config":
        return Config(path, text or json.dumps(raw, indent=2).encode() + b"\n", raw, _normalise(raw, path))

    def assuming(self, changes: Mapping[str, Any]) -> "Config":
        """To try other values in memory. `raw` and `text` stay as they are."""
        return replace(self, values=self.values.changed(changes))

    @property
    def given_as(self) -> Path:
        """What to give as `--config` to get the same config and side files again."""
        return self.folder or self.path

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
        data = read_limited(path, MAX_CONFIG_BYTES)
    except OSError as error:
        raise InputError(f"{path}: cannot read the config: {error.strerror}.") from None
    return Config.of(parse_object(data, path), path, data.decode(json.detect_encoding(data)).encode())


def flattened(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested keys joined by dots."""
    flat: dict[str, Any] = {}
    for key, value in values.items():
        flat |= flattened(value, f"{prefix}{key}.") if isinstance(value, dict) and value else {f"{prefix}{key}": value}
    return flat


def _normalise(raw: Mapping[str, Any], path: Path) -> ConfigValues:
    values: dict[str, Any] = _unwrap_floats(dict(raw), path, 0)
    _rename_dtype(values, path)
    _show_text_config(values, path)
    _settle_rope(values, path)
    for key in values.keys() & {*_FLAGS, *_COUNTS, *_NUMBERS}:
        values[key] = _typed(path, key, values[key])
    return ConfigValues(values)


def _unwrap_floats(value: Any, path: Path, depth: int) -> Any:
    """A copy in which transformers' `{"__float__": "Infinity"}` is a float."""
    if depth > MAX_DEPTH:
        raise InputError(f"{path}: nested past the limit of {MAX_DEPTH} levels.")
    if isinstance(value, int) and abs(value) > sys.float_info.max:
        raise InputError(f"{path}: holds a number of {len(str(value))} digits, which no float can hold. Correct it.")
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
        conflict = _Unreadable(f"{path}: dtype is {new!r} but torch_dtype is {old!r}. Keep the one that is meant.")
        values["dtype"] = old if new in (None, old) else conflict


def _show_text_config(values: dict[str, Any], path: Path) -> None:
    text = values.get(TEXT_CONFIG)
    if text is None:
        return
    if not isinstance(text, dict):
        values[TEXT_CONFIG] = _wrong_type(path, TEXT_CONFIG, "an object", text)
        return
    text = dict(text)
    _rename_dtype(text, path)
    for key, inner in text.items():
        outer = values.get(key)
        if outer is not None and (inner is None or key in _WRAPPER_ONLY):
            continue
        if outer in (None, inner) or key in _BOOKKEEPING or key.endswith("_token_id"):
            values[key] = inner
        else:
            message = f"{path}: {key} is {outer!r} but text_config.{key} is {inner!r}. Keep the one that is meant."
            values[key] = _Unreadable(message, two_levels=True)


def _settle_rope(values: dict[str, Any], path: Path) -> None:
    """RoPE's keys are read as one, so a fault in any of them makes all unreadable."""
    fault = next((values[key] for key in ROPE_KEYS if isinstance(values.get(key), _Unreadable)), None)
    try:
        if fault is None:
            normalise_rope(values, path)
    except InputError as error:
        fault = _Unreadable(str(error))
    if fault is not None:
        values.update(dict.fromkeys(ROPE_KEYS, fault))


def _typed(path: Path, key: str, value: Any) -> Any:
    if value is None or isinstance(value, _Unreadable):
        return value
    if key in _FLAGS:
        return value if isinstance(value, bool) else _wrong_type(path, key, "true or false", value)
    if not isinstance(value, list):
        return _number(path, key, value)
    items = [None if item is None else _number(path, key, item) for item in value]
    return next((item for item in items if isinstance(item, _Unreadable)), items)


def _number(path: Path, key: str, value: Any) -> Any:
    whole = key in _COUNTS
    if type(value) not in (int, float) or not 0 <= value < math.inf or (whole and value != int(value)):
        return _wrong_type(path, key, f"a {'whole' if whole else 'finite'} number, not negative", value)
    return int(value) if whole else value


def _wrong_type(path: Path, key: str, expected: str, found: Any) -> _Unreadable:
    hint = " Remove the quotes." if isinstance(found, str) else ""
    return _Unreadable(f"{path}: {key} must be {expected}; found {json.dumps(found):.80}.{hint}")
