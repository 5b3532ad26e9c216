"""Typed access to a config. It remembers the value in effect for each key, which is what goldens compare."""

import json
from collections.abc import Callable, Mapping
from typing import Any, NoReturn

from weightsmith.checkpoint.config import Config
from weightsmith.support.errors import InputError

REQUIRED: Any = object()
MOST_LAYERS = 4096
MOST_EXPERTS = 65536
_SMALLEST, _LARGEST = 1e-38, 3e38
"""Numbers go into float32 arithmetic."""
DROPPABLE_COUNTS = ("num_nextn_predict_layers", "mtp_num_hidden_layers")
"""How many draft layers there are. A conversion that leaves them out may rightly set these to 0."""


class UnusableSetting(InputError):
    """A config value that the reference refuses or cannot make sense of."""

    def __init__(self, message: str, key: str = "") -> None:
        super().__init__(message)
        self.key = key
        """With the sections that it lies in, joined by dots."""


def is_size(value: Any) -> bool:
    return type(value) is int and value > 0


def is_index(value: Any) -> bool:
    return type(value) is int and value >= 0


def is_positive(value: Any) -> bool:
    return type(value) in (int, float) and _SMALLEST < value < _LARGEST


class Settings:
    """A key that is absent or null takes its default; with no default it is required."""

    def __init__(self, config: Config) -> None:
        self.config = config
        self.used: dict[str, Any] = {}
        self.values: Mapping[str, Any] = config.values
        self._prefix = ""

    def section(self, key: str) -> "Settings":
        """The settings nested under `key`; empty if it is absent."""
        nested = Settings(self.config)
        nested.used, nested._prefix = self.used, f"{self._prefix}{key}."
        nested.values = self.values.get(key) or {}
        if not isinstance(nested.values, Mapping):
            self.reject(key, "a mapping")
        return nested

    def value(self, key: str, default: Any, valid: Callable[[Any], bool], expected: str) -> Any:
        value = self.values.get(key)
        if value is None and default is not REQUIRED:
            value = default
        elif value is None or not valid(value):
            self.reject(key, expected)
        self.used[self._prefix + key] = value
        return value

    def size(self, key: str, default: int = REQUIRED, most: int = 2**31) -> int:
        return int(self.value(key, default, lambda v: is_size(v) and v <= most, f"an integer from 1 to {most}"))

    def count(self, key: str, default: int = 0) -> int:
        expected = f"an integer from 0 to {MOST_LAYERS}"
        return int(self.value(key, default, lambda v: is_index(v) and v <= MOST_LAYERS, expected))

    def layers(self, key: str = "num_hidden_layers", default: int = REQUIRED) -> int:
        return self.size(key, default, MOST_LAYERS)

    def optional_size(self, key: str, absent: int | None = None) -> int | None:
        """Null means none here, which may differ from what an absent key means."""
        size: int | None = self.value(key, None if key in self.values else absent, is_size, "a positive integer")
        return size

    def number(self, key: str, default: float = REQUIRED) -> float:
        return float(self.value(key, default, is_positive, "a positive number that float32 can hold"))

    def flag(self, key: str, default: bool = REQUIRED) -> bool:
        return bool(self.value(key, default, lambda v: v in (True, False), "true or false"))

    def indices(self, key: str) -> list[int]:
        found = self.value(key, [], lambda v: isinstance(v, list) and all(map(is_index, v)), "a list of indices")
        return list(found)

    def per_layer(
        self, key: str, layers: int, default: list[Any], valid: Callable[[Any], bool], expected: str
    ) -> list[Any]:
        """One entry for each layer, from a list at least that long or from a single value."""

        def spread(value: Any) -> list[Any]:
            return value[:layers] if isinstance(value, list) else [value] * layers

        def fits(value: Any) -> bool:
            return len(spread(value)) == layers and all(map(valid, spread(value)))

        entries = spread(self.value(key, default, fits, f"{expected} for each of {layers} layers"))
        self.used[self._prefix + key] = entries
        return entries

    def spelling(self, *keys: str) -> str:
        """The first of several keys for one setting that is set, or else the first."""
        return next((key for key in keys if self.values.get(key) is not None), keys[0])

    def record(self, value: Any, *keys: str) -> None:
        """The value in effect, under each key that can set it, so that another spelling is no difference."""
        self.used.update({self._prefix + key: value for key in keys})

    def only(self, **implemented: Any) -> None:
        """Refuse, by name, any other value of keys that would change the maths."""
        for key, wanted in implemented.items():
            found = self.values.get(key)
            if found is not None and found != wanted and (found or wanted):
                self.refuse(key, f"only {json.dumps(wanted)} is")

    def refuse(self, key: str, instead: str) -> NoReturn:
        raise UnusableSetting(
            f"{self.config.path}: {self._prefix}{key} = {self._shown(key)} would change the maths and is not "
            f"implemented in the reference ({instead}). To verify this model, supply a family with --plugin FILE.",
            self._prefix + key,
        )

    def reject(self, key: str, expected: str) -> NoReturn:
        raise UnusableSetting(
            f"{self.config.path}: expected {self._prefix}{key} to be {expected}, found {self._shown(key)}. "
            "Correct the config.",
            self._prefix + key,
        )

    def _shown(self, key: str) -> str:
        return json.dumps(self.values[key])[:200] if key in self.values else "no such key"
