"""Rotary position embeddings: plain, linear, Llama 3 and YaRN."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from weightsmith.reference.settings import Settings

_KEYS = {
    "default": set(),
    "linear": {"factor"},
    "llama3": {"factor", "low_freq_factor", "high_freq_factor"},
    "yarn": {"factor", "attention_factor", "beta_fast", "beta_slow", "mscale", "mscale_all_dim", "truncate"},
}
_ORIGINAL = "original_max_position_embeddings"


@dataclass(frozen=True)
class Rope:
    frequencies: Tensor
    amplitude: float = 1.0

    @property
    def width(self) -> int:
        return 2 * len(self.frequencies)

    def __call__(self, x: Tensor) -> Tensor:
        """Turns the pairs (j, j + width/2) of x [batch, positions, heads, size]; later channels stay."""
        # Angles are float32 products, as in the engines: exact ones would differ from theirs far along.
        angles = torch.arange(x.shape[1], dtype=torch.float32)[:, None, None] * self.frequencies
        cos, sin = (angles.cos() * self.amplitude).to(x.device), (angles.sin() * self.amplitude).to(x.device)
        a, b, rest = x.split([self.width // 2, self.width // 2, x.shape[-1] - self.width], -1)
        return torch.cat([a * cos - b * sin, b * cos + a * sin, rest], -1)


def plain_rope(config: Settings, width: int, base: float) -> Rope:
    if width % 2 or not 0 < width <= 65536:
        config.reject("head_dim", f"such that RoPE turns an even number of channels, not {width}")
    return Rope(1.0 / base ** (torch.arange(0, width, 2, dtype=torch.float32) / width))


def scaled_rope(config: Settings, width: int, base: float, longest: int) -> Rope:
    """RoPE under the config's `rope_scaling`. `longest` is its `max_position_embeddings`."""
    plain = plain_rope(config, width, base)
    scaling = config.section("rope_scaling")
    kind = scaling.value("rope_type", "default", lambda v: isinstance(v, str), "a name")
    if kind not in _KEYS:
        scaling.refuse("rope_type", f"{', '.join(_KEYS)} are")
    for key in sorted(scaling.values.keys() - _KEYS[kind] - {"rope_type", "finetuned", _ORIGINAL}):
        scaling.only(**{key: None})
    if kind == "default":
        return plain
    if kind == "linear":
        return Rope(plain.frequencies / scaling.number("factor"))
    # As in transformers, a top-level value goes before the one inside rope_scaling.
    original = (config if config.values.get(_ORIGINAL) else scaling).size(_ORIGINAL, longest)
    if kind == "yarn":
        return _yarn(plain.frequencies, scaling, base, original, longest)
    factor, low, high = (scaling.number(key) for key in ("factor", "low_freq_factor", "high_freq_factor"))
    turns = original * plain.frequencies / (2 * math.pi)
    kept = ((turns - low) / max(high - low, 1e-9)).clamp(0, 1)
    return Rope(plain.frequencies * (kept + (1 - kept) / factor))


def _yarn(frequencies: Tensor, scaling: Settings, base: float, original: int, longest: int) -> Rope:
    width, factor = 2 * len(frequencies), scaling.number("factor", longest / original)

    def optional(key: str, default: float) -> float:
        """Zero stands for the default, as in transformers."""
        return float(scaling.value(key, default, lambda v: type(v) in (int, float) and v >= 0, "a number") or default)

    def pair_making(turns: float) -> float:
        return width * math.log(original / (2 * math.pi * turns)) / (2 * math.log(base) or 1)

    def gain(strength: float) -> float:
        return 1 + 0.1 * strength * math.log(max(factor, 1))

    first, last = pair_making(optional("beta_fast", 32)), pair_making(optional("beta_slow", 1))
    if scaling.flag("truncate", True):
        first, last = math.floor(first), math.ceil(last)
    first, last = max(first, 0), min(last, width - 1)
    slowed = ((torch.arange(len(frequencies)) - first) / (last - first or 0.001)).clamp(0, 1)
    over, under = optional("mscale", 0), optional("mscale_all_dim", 0)
    amplitude = scaling.number("attention_factor", gain(over) / gain(under) if over and under else gain(1))
    return Rope(frequencies / factor * slowed + frequencies * (1 - slowed), amplitude)
