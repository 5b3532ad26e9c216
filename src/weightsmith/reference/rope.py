"""Rotary position embeddings, plain and scaled."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from weightsmith.reference.settings import REQUIRED, Settings, is_positive

_ORIGINAL = "original_max_position_embeddings"


@dataclass(frozen=True)
class Rope:
    frequencies: Tensor
    amplitude: float = 1.0
    positions: int | None = None
    """The longest input that these frequencies hold for, if they change with its length."""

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


NO_ROPE = Rope(torch.empty(0))


def plain_rope(config: Settings, width: int, base: float) -> Rope:
    if width % 2 or not 0 < width <= 65536:
        config.reject("head_dim", f"such that RoPE turns an even number of channels, not {width}")
    return Rope(1.0 / base ** (torch.arange(0, width, 2, dtype=torch.float32) / width))


@dataclass(frozen=True)
class _Unscaled:
    """What a type of scaling starts from."""

    config: Settings
    frequencies: Tensor
    base: float
    longest: int

    def original_length(self, scaling: Settings) -> int:
        """As in transformers, a top-level value goes before the one inside rope_scaling."""
        length = (self.config if self.config.values.get(_ORIGINAL) else scaling).size(_ORIGINAL, self.longest)
        scaling.record(length, _ORIGINAL)
        return length


def scaled_rope(config: Settings, width: int, base: float, longest: int) -> Rope:
    """RoPE under the config's `rope_scaling`. `longest` is its `max_position_embeddings`.

    Keys that the type does not read are passed over, as in transformers.
    """
    plain = _Unscaled(config, plain_rope(config, width, base).frequencies, base, longest)
    scaling = config.section("rope_scaling")
    kind = scaling.value("rope_type", "default", lambda v: isinstance(v, str), "a name")
    if kind not in _SCALINGS:
        scaling.refuse("rope_type", f"{', '.join(_SCALINGS)} are")
    return _SCALINGS[kind](plain, scaling)


def _linear(plain: _Unscaled, scaling: Settings) -> Rope:
    return Rope(plain.frequencies / scaling.number("factor"))


def _dynamic(plain: _Unscaled, scaling: Settings) -> Rope:
    """The factor acts only on longer inputs than `max_position_embeddings`."""
    scaling.number("factor")
    return Rope(plain.frequencies, positions=plain.longest)


def _ntk(plain: _Unscaled, scaling: Settings) -> Rope:
    """Only vLLM has it. Pair j of n is slowed by the factor to the power (j / n) ** mixed_b, counting from 1."""
    pairs = len(plain.frequencies)
    powers = (torch.arange(1, pairs + 1) / pairs) ** _not_negative(scaling, "mixed_b", 1.0)
    return Rope(plain.frequencies / scaling.number("factor") ** powers)


def _llama3(plain: _Unscaled, scaling: Settings) -> Rope:
    factor, low, high = (scaling.number(key) for key in ("factor", "low_freq_factor", "high_freq_factor"))
    turns = plain.original_length(scaling) * plain.frequencies / (2 * math.pi)
    kept = ((turns - low) / max(high - low, 1e-9)).clamp(0, 1)
    return Rope(plain.frequencies * (kept + (1 - kept) / factor))


def _yarn(plain: _Unscaled, scaling: Settings) -> Rope:
    frequencies, original = plain.frequencies, plain.original_length(scaling)
    width, factor = 2 * len(frequencies), scaling.number("factor", plain.longest / original)

    def optional(key: str, default: float) -> float:
        """Zero stands for the default, as in transformers."""
        return _not_negative(scaling, key, default) or default

    def pair_making(turns: float) -> float:
        return width * (math.log(original) - math.log(2 * math.pi * turns)) / (2 * math.log(plain.base) or 1)

    def gain(strength: float) -> float:
        return 1 + 0.1 * strength * math.log(max(factor, 1))

    first, last = pair_making(optional("beta_fast", 32)), pair_making(optional("beta_slow", 1))
    if scaling.flag("truncate", "truncate" not in scaling.values):  # Null is false, and absent is true.
        first, last = math.floor(first), math.ceil(last)
    first, last = max(first, 0), min(last, width - 1)
    slowed = ((torch.arange(len(frequencies)) - float(first)) / float(last - first or 0.001)).clamp(0, 1)
    over, under = optional("mscale", 0), optional("mscale_all_dim", 0)
    amplitude = scaling.number("attention_factor", gain(over) / gain(under) if over and under else gain(1))
    return Rope(frequencies / factor * slowed + frequencies * (1 - slowed), amplitude)


def _longrope(plain: _Unscaled, scaling: Settings) -> Rope:
    """The long factors act only on longer inputs than the original length."""
    pairs, original = len(plain.frequencies), plain.original_length(scaling)

    def valid(value: object) -> bool:
        return isinstance(value, list) and len(value) == pairs and all(map(is_positive, value))

    short, _ = (scaling.value(f"{span}_factor", REQUIRED, valid, f"{pairs} factors") for span in ("short", "long"))
    factor = scaling.number("factor", plain.longest / original)
    usual = math.sqrt(1 + math.log(max(factor, 1)) / math.log(max(original, 2)))
    slowing = torch.tensor([float(each) for each in short])
    return Rope(plain.frequencies / slowing, scaling.number("attention_factor", usual), original)


def _not_negative(scaling: Settings, key: str, default: float) -> float:
    return float(scaling.value(key, default, lambda v: v == 0 or is_positive(v), "a number, not negative"))


_SCALINGS: dict[str, Callable[[_Unscaled, Settings], Rope]] = {
    "default": lambda plain, scaling: Rope(plain.frequencies),
    "linear": _linear,
    "dynamic": _dynamic,
    "ntk": _ntk,
    "llama3": _llama3,
    "yarn": _yarn,
    "longrope": _longrope,
}
