"""Typed reading of a file's keys, which notes where each setting came from."""

import json
import math
from typing import Any

from weightsmith.checkpoint.contents import Checkpoint
from weightsmith.reference.mistakes import Mistake, Problem
from weightsmith.reference.settings import MOST_LAYERS, REQUIRED, UnusableSetting

ARCHITECTURE = "general.architecture"
U32, F32, BOOL, STRING = "u32", "f32", "bool", "string"
_PYTHON: dict[str, type] = {U32: int, F32: float, BOOL: bool, STRING: str}


class Keys:
    """Names are given without the architecture that precedes them."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        self.checkpoint, self.metadata = checkpoint, checkpoint.metadata
        entry = self.metadata.get(ARCHITECTURE)
        self.architecture = entry.value if entry and entry.type == STRING else ""
        self.config: dict[str, Any] = {}
        """In transformers' spelling."""
        self.origins: dict[str, str] = {}
        """For a setting of `config`: the key or tensor that gives it, or would."""
        self.taken: dict[str, Any] = {}
        """By whole key: the value in effect, which for an absent key is llama.cpp's default."""
        self.problems: list[Problem] = []
        self.warnings: list[str] = []

    def whole(self, name: str) -> str:
        return f"{self.architecture}.{name}"

    def get(self, name: str, kind: str, default: Any = REQUIRED) -> Any:
        key = self.whole(name)
        if (entry := self.metadata.get(key)) is None:
            if default is REQUIRED:
                self.refuse(name, "is absent, and llama.cpp does not load a file without it")
            self.taken[key] = default
            return default
        value = self.taken[key] = self._checked(name, kind, entry.value)
        if entry.type != kind:
            self.object(name, f"is of type {entry.type}, and llama.cpp refuses any but {kind}", Mistake.UNLOADABLE)
        return value

    def positive(self, name: str, default: Any = REQUIRED) -> float:
        """llama.cpp computes with a 0, where a config would have it mean the default."""
        return float(self.get(name, F32, default) or self.refuse(name, "is 0"))

    def listed(self, name: str, kind: str, count: int, default: Any = REQUIRED) -> list[Any]:
        """`count` values, from a list or from one that stands for all."""
        entry = self.metadata.get(self.whole(name))
        if entry is None or not entry.is_array:
            value = self.get(name, kind, default)
            return value if isinstance(value, list) else [value] * count
        if len(entry.value) != count:
            self.refuse(name, f"has {len(entry.value)} entries, and llama.cpp wants {count}")
        values = [bool(each) if kind == BOOL and each in (0, 1) else each for each in entry.value]
        self.taken[self.whole(name)] = values = [self._checked(name, kind, each) for each in values]
        return values

    def is_list(self, name: str) -> bool:
        entry = self.metadata.get(self.whole(name))
        return bool(entry and entry.is_array)

    def uniform(self, name: str, default: Any = REQUIRED) -> Any:
        """A count that llama.cpp would also take layer by layer."""
        first, *others = self.listed(name, U32, self.blocks, default)
        if any(other != first for other in others):
            self.refuse(name, "differs from layer to layer, which it does in no model of this architecture")
        return first

    @property
    def blocks(self) -> int:
        """With any draft layers."""
        count: int = self.get("block_count", U32)
        if not 0 < count <= MOST_LAYERS:
            self.refuse("block_count", f"is {count}, and not from 1 to {MOST_LAYERS}")
        return count

    def take(self, setting: str, name: str, kind: str = U32, default: Any = REQUIRED) -> Any:
        return self.give(setting, self.get(name, kind, default), name)

    def give(self, setting: str, value: Any, name: str) -> Any:
        self.config[setting], self.origins[setting] = value, self.whole(name)
        return value

    def holds(self, ending: str) -> bool:
        return any(name.endswith(ending) for name in self.checkpoint.tensors)

    def by_tensor(self, setting: str, ending: str) -> None:
        """llama.cpp uses some tensors if they are there."""
        names = [f"blk.{layer}.{ending}" for layer in range(self.blocks)]
        held = [name for name in names if name in self.checkpoint.tensors]
        self.config[setting], self.origins[setting] = bool(held), (held or names)[0]

    def only(self, name: str, kind: str, default: Any, *usual: Any) -> None:
        """For a key of which every model of the architecture has one of the `usual` values."""
        if self.get(name, kind, default) not in usual:
            self.object(name, f"{self.state(self.whole(name))}; a model of this architecture needs {shown(usual[0])}")

    def state(self, key: str) -> str:
        """A clause that can follow a key's or a tensor's name."""
        if key in self.metadata:
            return f"is {shown(self.taken.get(key, self.metadata[key].value))}"
        if key in self.checkpoint.tensors:
            return "is in the file"
        return f"is absent, so llama.cpp takes {shown(self.taken[key])}" if self.taken.get(key) else "is absent"

    def object(self, name: str, explanation: str, mistake: Mistake = Mistake.CONFIG) -> None:
        key = self.whole(name)
        self.problems.append(Problem(key, mistake, explanation, key=key))

    def refuse(self, name: str, explanation: str) -> Any:
        raise UnusableKey(self.checkpoint.location, self.whole(name), explanation)

    def _checked(self, name: str, kind: str, value: Any) -> Any:
        fits = type(value) is _PYTHON[kind] or (kind == F32 and type(value) is int)
        if not fits or (kind in (U32, F32) and not 0 <= value < math.inf):
            self.refuse(name, f"is {shown(value)}, and llama.cpp wants a {kind} that is finite and not negative")
        return value


class UnusableKey(UnusableSetting):
    def __init__(self, location: str, key: str, explanation: str) -> None:
        super().__init__(f"{location}: {key} {explanation}. Give --source SRC to have the rest judged.", key)
        self.explanation = explanation


def shown(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.7g}"
    text = f"[{', '.join(map(shown, value[:40]))}]" if isinstance(value, list) else json.dumps(value, default=str)
    return text if len(text) <= 120 else f"{text[:117]}..."
