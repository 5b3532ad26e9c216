"""The variants of variants.yaml, and the names of their splits."""

import json
import re
from dataclasses import dataclass, field
from pathlib import Path

import yaml

HERE = Path(__file__).parent
CASES = HERE.parents[1] / "golden" / "families"


@dataclass(frozen=True)
class Variant:
    name: str
    case: str
    splits: list
    config: dict
    part: str | None = None
    """Start from this part of the case's config."""
    without: list = field(default_factory=list)
    experts: str | None = None
    fp8: dict | None = None
    refused: list = field(default_factory=list)
    converted: list = field(default_factory=list)

    def full_config(self):
        base = json.loads((CASES / self.case / "source/config.json").read_text())
        base = base[self.part] | {"dtype": base["dtype"]} if self.part else base
        return merged({key: value for key, value in base.items() if key not in self.without}, self.config)


@dataclass(frozen=True)
class Split:
    layout: str
    tp: int
    pp: int
    ep: bool

    @property
    def ranks(self):
        return self.tp * self.pp

    @classmethod
    def named(cls, name):
        layout, tp, pp, ep = re.fullmatch(r"(vllm(?:-mtp)?)(?:-tp(\d+))?(?:-pp(\d+))?(-ep)?", name).groups()
        return cls(layout, int(tp or 1), int(pp or 1), bool(ep))


def merged(base, changes):
    result = dict(base)
    for key, value in changes.items():
        nested = isinstance(value, dict) and isinstance(base.get(key), dict)
        result[key] = merged(base[key], value) if nested else value
    return result


def read_variants():
    entries = yaml.safe_load((HERE / "variants.yaml").read_text())["variants"]
    return {name: Variant(name, **entry) for name, entry in entries.items()}
