"""What Step-3.5's config says of each layer, in the authors' spelling or as transformers 5 saves it.

Absent keys mean what they do in transformers' config class, which is the one that vLLM uses.
"""

import re
from dataclasses import dataclass
from typing import Any

from weightsmith.checkpoint.config import TEXT_CONFIG, Config
from weightsmith.checkpoint.rope import ROPE_KEYS, by_layer_type
from weightsmith.reference.attention import Heads
from weightsmith.reference.decoder import FULL, SLIDING
from weightsmith.reference.rope import NO_ROPE, Rope, plain_rope, scaled_rope
from weightsmith.reference.settings import MOST_LAYERS, REQUIRED, Settings, UnusableSetting, is_index, is_positive

_SPARSE_KEYS = ("mlp_layer_types", "moe_layers_enum", "moe_layer_freq")


@dataclass(frozen=True)
class Layer:
    heads: Heads
    rope: Rope
    window: int | None
    sparse: bool
    limit: float | None
    """Of the routed experts."""
    shared_limit: float | None
    """Of the shared expert, or of the dense MLP."""


def read_drafts(config: Settings) -> list[Layer]:
    """The lists go on past the main model's layers. None at all where they do not: the main model needs none."""
    apart = Settings(config.config)  # Goldens compare the values that the main model has used.
    try:
        main, count = apart.layers(default=45), apart.count("num_nextn_predict_layers")
        return read_layers(apart, main + count)[main:] if 0 < count <= MOST_LAYERS else []
    except UnusableSetting:
        return []


def read_layers(config: Settings, count: int) -> list[Layer]:
    kinds = config.per_layer(
        "layer_types", count, [FULL] * count, lambda v: v in (FULL, SLIDING), f"{FULL} or {SLIDING}"
    )
    heads = _heads(config, kinds)
    windows = [config.optional_size("sliding_window") if kind == SLIDING else None for kind in kinds]
    limits, shared_limits = (_limits(config, key, count) for key in ("swiglu_limits", "swiglu_limits_shared"))
    columns = heads, _ropes(config, kinds, heads), windows, _sparse(config, count), limits, shared_limits
    return [Layer(*row) for row in zip(*columns, strict=True)]


def aliased_size(config: Settings, keys: tuple[str, ...], default: int, most: int = 2**31) -> int:
    size = config.size(config.spelling(*keys), default, most)
    config.record(size, *keys)
    return size


def _heads(config: Settings, kinds: list[str]) -> list[Heads]:
    groups = aliased_size(config, ("num_attention_groups", "num_key_value_heads"), 8)
    usual = Heads(config.size("num_attention_heads", 64), groups, config.size("head_dim", 128))
    config.only(query_pre_attn_scalar=usual.size)
    other = config.section("attention_other_setting")
    other_kind = other.value("attention_type", SLIDING, lambda v: isinstance(v, str), "a layer type")
    del config.used["attention_other_setting.attention_type"]  # The shapes show it, and transformers drops it.
    queries = config.size("num_sliding_attention_heads", other.size("num_attention_heads", usual.queries))
    other.record(queries, "num_attention_heads")
    special = Heads(queries, other.size("num_attention_groups", groups), other.size("head_dim", usual.size))
    heads = [(special if kind == other_kind else usual).checked(config) for kind in kinds]
    _check_per_layer_config(config, heads)
    return heads


def _check_per_layer_config(config: Settings, heads: list[Heads]) -> None:
    """transformers saves the sliding layers' head counts there a second time."""
    implied = {i: {"num_attention_heads": each.queries} for i, each in enumerate(heads)}
    for index, entry in config.section("per_layer_config").values.items():
        if not re.fullmatch(r"[0-9]{1,9}", index) or entry not in ({}, implied.get(int(index))):
            config.refuse("per_layer_config", "it may only repeat num_sliding_attention_heads")
    config.record([each.queries for each in heads], "per_layer_config")


def _ropes(config: Settings, kinds: list[str], heads: list[Heads]) -> list[Rope]:
    count, longest = len(kinds), config.size("max_position_embeddings", 128000)
    _refuse_ignored_rope_keys(config)
    bases = config.per_layer("rope_theta", count, [10000.0] * count, is_positive, "a positive number")
    shares = [config.number("partial_rotary_factor", 1.0)] * count
    if config.values.get("partial_rotary_factors"):
        shares = config.per_layer(
            "partial_rotary_factors", count, REQUIRED, lambda v: is_positive(v) and v <= 1, "a fraction"
        )
    config.record(shares, "partial_rotary_factors", "partial_rotary_factor")
    turning = [True] * count
    if config.values.get("use_rope_layers"):
        turning = config.per_layer("use_rope_layers", count, REQUIRED, lambda v: v in (True, False), "true or false")
    config.record(turning, "use_rope_layers")

    def rope(i: int, scaled: bool) -> Rope:
        width = int(heads[i].size * shares[i])
        return scaled_rope(config, width, bases[i], longest) if scaled else plain_rope(config, width, bases[i])

    return [rope(i, scaled) if turning[i] else NO_ROPE for i, scaled in enumerate(_scaled(config, kinds))]


def _scaled(config: Settings, kinds: list[str]) -> list[bool]:
    """As the authors have it: with no list every layer is scaled, and with an empty one none is."""
    listed = config.value("yarn_only_types", None, lambda v: isinstance(v, list), "a list of layer types")
    scaled = [listed is None or kind in listed for kind in kinds]
    if not any(scaled):
        scaled_rope(config, 2, 10000.0, config.used["max_position_embeddings"])  # vLLM may still apply it.
    config.record(listed or [], "yarn_only_types")
    config.record(scaled if config.values.get("rope_scaling") else None, "yarn_only_types.layers")
    return scaled


def _refuse_ignored_rope_keys(config: Settings) -> None:
    """Other families' spellings, which this model's loaders pass over: they would run another model than we do."""
    level = {**config.config.raw, **config.section(TEXT_CONFIG).values}
    if by_layer_type(level.get("rope_parameters")):
        return
    as_they_stand = ["rope_theta", "partial_rotary_factors", "yarn_only_types"]
    read = {key: level[key] for key in as_they_stand if key in level}
    scaling = level.get("rope_scaling") or {}
    read["rope_scaling"] = {k: v for k, v in scaling.items() if k not in ("rope_theta", "partial_rotary_factor")}
    theirs = Config.of(read, config.config.path).values
    for key in ROPE_KEYS:
        ours = config.values.get(key)
        harmless = key == "partial_rotary_factor" and (ours == 1 or read.get("partial_rotary_factors"))
        if ours != theirs.get(key) and not harmless:
            config.reject(
                key,
                "given as Step-3.5's loaders read it (a top-level rope_theta, partial_rotary_factors and "
                "rope_scaling, or rope_parameters for each layer type)",
            )


def _sparse(config: Settings, count: int) -> list[bool]:
    def is_enum(value: Any) -> bool:
        if isinstance(value, list):
            return all(map(is_index, value))
        return isinstance(value, str) and re.fullmatch(r"[0-9,\s]{0,99999}", value) is not None

    key = config.spelling(*_SPARSE_KEYS)
    if key == "moe_layers_enum":
        text = str(config.value(key, REQUIRED, is_enum, 'layer indices, as in "3,4,5"'))
        listed = sorted(map(int, re.findall(r"\d{1,9}", text)))
    else:
        allowed = ("dense", "sparse") if key == "mlp_layer_types" else (0, 1)
        usual = [allowed[3 <= i < config.used["num_hidden_layers"]] for i in range(count)]
        marks = config.per_layer(key, count, usual, lambda v: v in allowed, "{} or {}".format(*allowed))
        listed = [i for i, mark in enumerate(marks) if mark == allowed[1]]
    config.record(listed, *_SPARSE_KEYS)
    return [i in listed for i in range(count)]


def _limits(config: Settings, key: str, count: int) -> list[float | None]:
    """Layers past the end of the list have no limit."""

    def valid(value: Any) -> bool:
        return isinstance(value, list) and all(each in (None, 0) or is_positive(each) for each in value)

    listed = config.value(key, [], valid, "a list of limits that float32 can hold, with 0 or null for none")
    limits = [*listed, *[0] * count][:count]
    config.record(limits, key)
    return [float(limit) if limit else None for limit in limits]
