"""What a model takes, as far as its signature, its config and its first layers say."""

import inspect
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

Inputs = dict[str, Tensor]


@dataclass(frozen=True)
class Intake:
    module: Any
    takes: frozenset[str]

    @cached_property
    def required(self) -> list[str]:
        arguments = inspect.signature(self.module.forward).parameters
        return [name for name, each in arguments.items() if name in self.takes and each.default is each.empty]

    def first(self, *names: str) -> str | None:
        return next((name for name in names if name in self.takes), None)

    def among(self, **inputs: Tensor) -> Inputs:
        return {name: values for name, values in inputs.items() if name in self.takes}

    def setting(self, *keys: str, within: str = "") -> Any:
        """The first of these that is set: in a section whose path matches `within`, else at the top."""
        top = self.module.config
        sections = [section for path, section in _sections(top) if within and re.search(within, path)]
        values = (getattr(section, key, None) for section in (*sections, top) for key in keys)
        return next((value for value in values if value is not None), None)

    def count(self, *keys: str, within: str = "", default: int) -> int:
        found = self.setting(*keys, within=within)
        return found if isinstance(found, int) and found > 0 else default

    def widths(self, within: str = "") -> list[int]:
        """The channels that go into the first few layers whose path matches `within`."""
        layers = (each for path, each in self.module.named_modules() if re.search(within, path))
        sizes = (getattr(each, "in_features", None) or getattr(each, "in_channels", None) for each in layers)
        return list(dict.fromkeys(size for size in sizes if isinstance(size, int)))[:3]


def _sections(config: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """Each before its own sections."""
    for name in config.sub_configs:
        if hasattr(section := getattr(config, name, None), "sub_configs"):
            yield f"{path}.{name}", section
            yield from _sections(section, f"{path}.{name}")


def ones(*shape: int) -> Tensor:
    return torch.ones(shape, dtype=torch.long)


def scattered(below: int, *shape: int) -> Tensor:
    """Ids that differ from their neighbours."""
    return (torch.arange(1, torch.Size(shape).numel() + 1).view(shape) * 7919) % below
