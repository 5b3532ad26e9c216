"""Reads the `quantization_config` of those schemes whose codes can change layout. `packing/` reads all that decode."""

from collections.abc import Mapping
from typing import Any, Literal

from msgspec import Struct

from weightsmith.checkpoint.config import Config
from weightsmith.checkpoint.quantization_effect import effective_settings
from weightsmith.support.errors import InputError

SCHEME_KEY = "quantization_config"
MOVABLE_METHODS = ("fp8", "compressed-tensors")
SUPPORTED = (
    "Only the fp8 method, and compressed-tensors FP8 and NVFP4, keep their codes in an engine's layout. "
    "Serve the published folder as it is, or use --dequantize; docs/quantized-formats.md lists the schemes."
)
_CACHE_SCHEME = {"type": "float", "num_bits": 8, "strategy": "tensor", "symmetric": True, "dynamic": False}


class Fp8Scheme(Struct, frozen=True):
    """`weight` holds F8_E4M3 codes, multiplied by the tensor named `scale`."""

    strategy: Literal["tensor", "channel", "block"]
    scale: Literal["weight_scale", "weight_scale_inv"]
    block: tuple[int, int] = (1, 1)
    """Output rows and input columns per scale, for the block strategy."""


class Nvfp4Scheme(Struct, frozen=True):
    """`weight_packed` x `weight_scale` (one per 16 columns) / `weight_global_scale`."""


WeightScheme = Fp8Scheme | Nvfp4Scheme


class ModuleGroup(Struct, frozen=True):
    """Modules that are quantised alike."""

    weights: WeightScheme
    input_scales: bool
    """Whether each holds a calibrated scale for its input."""
    inputs_key: str
    """The setting that says so."""
    targets: tuple[str, ...] = ()
    """Empty where the method takes every linear layer that is not ignored."""
    targets_key: str = ""


class Quantization(Struct, frozen=True):
    method: Literal["fp8", "compressed-tensors"]
    groups: tuple[ModuleGroup, ...]
    ignored: Mapping[str, tuple[str, ...]]
    """The lists of modules left plain, by key. Loaders differ in which they read, and in how they match names."""
    cache_scales: bool
    """Whether each attention layer holds a `k_scale` and a `v_scale`, for an FP8 key-value cache."""

    @property
    def fp8(self) -> Fp8Scheme | None:
        return next((group.weights for group in self.groups if isinstance(group.weights, Fp8Scheme)), None)

    @property
    def nvfp4(self) -> bool:
        return any(isinstance(group.weights, Nvfp4Scheme) for group in self.groups)

    @property
    def nvfp4_inputs(self) -> bool:
        return any(isinstance(group.weights, Nvfp4Scheme) and group.input_scales for group in self.groups)


def read_quantization(config: Config) -> Quantization | None:
    """None for a plain model. Any other scheme is refused by name."""
    settings = config.values.get(SCHEME_KEY)
    if settings is None:
        return None
    try:
        method = mapping_of(settings, "the value").get("quant_method")
        if method not in MOVABLE_METHODS:
            raise ValueError(f"quant_method {method!r}")
        return _fp8(settings) if method == "fp8" else _compressed(settings)
    except ValueError as error:
        raise InputError(f"{config.path}: {SCHEME_KEY}: {error} is not supported. {SUPPORTED}") from None


def stated_method(config: Config | None) -> str:
    """The `quant_method`, whether or not it is supported; empty for a plain model."""
    settings = config.values.readable().get(SCHEME_KEY) if config and SCHEME_KEY in config.values else None
    return str(settings.get("quant_method") or "") if isinstance(settings, dict) else ""


def in_effect(config: Config) -> dict[str, Any]:
    """The quantization_config as it takes effect, by dotted key; empty for a plain model. It takes any scheme.

    Defaults are filled in. Nulls and bookkeeping are left out, and so are lists of modules, which tensors decide.
    """
    return effective_settings(config.values.readable().get(SCHEME_KEY))


def _fp8(settings: dict[str, Any]) -> Quantization:
    one_of(settings, "fmt", "e4m3", "float8_e4m3fn")
    one_of(settings, "expert_dtype", "fp8")
    one_of(settings, "store_dtype", "fp8")
    static = one_of(settings, "activation_scheme", "dynamic", "static") == "static"
    weights = Fp8Scheme("tensor", "weight_scale")
    if settings.get("weight_block_size") is not None:
        weights = Fp8Scheme("block", "weight_scale_inv", read_block(settings, "weight_block_size"))
    ignored = lists_in(settings, "modules_to_not_convert", "ignored_layers")
    cache = one_of(settings, "kv_cache_scheme", "static") is not None
    return Quantization("fp8", (ModuleGroup(weights, static, "activation_scheme"),), ignored, cache)


def _compressed(settings: dict[str, Any]) -> Quantization:
    if settings.get("transform_config"):
        raise ValueError("transform_config")
    sparsity = settings.get("sparsity_config")  # The format `dense` only notes that many values are zero.
    if sparsity and (form := mapping_of(sparsity, "sparsity_config").get("format")) != "dense":
        raise ValueError(f"a sparsity_config of format {form!r}")
    if cache := settings.get("kv_cache_scheme"):
        given = {"type": "int"} | mapping_of(cache, "kv_cache_scheme")
        if other := next((key for key, known in _CACHE_SCHEME.items() if given.get(key) not in (None, known)), None):
            raise ValueError(f"a kv_cache_scheme with {other} {given[other]!r:.80}")
    groups = tuple(
        _group(f"config_groups.{name}", mapping_of(group, "a config group"), settings.get("format"))
        for name, group in mapping_of(settings.get("config_groups"), "config_groups").items()
    )
    if len({group.weights for group in groups if isinstance(group.weights, Fp8Scheme)}) > 1:
        raise ValueError("more than one FP8 strategy in a model")
    return Quantization("compressed-tensors", groups, lists_in(settings, "ignore"), bool(cache))


def _group(key: str, group: dict[str, Any], default_format: Any) -> ModuleGroup:
    weights = _weights(mapping_of(group.get("weights"), "weights"), group.get("format") or default_format)
    inputs = group.get("input_activations")
    # With `dynamic: local`, as NVFP4 has it, the groups' scales are found at run time and the global one is stored.
    stored = bool(inputs) and mapping_of(inputs, "input_activations").get("dynamic") is not True
    targets = lists_in(group, "targets").get("targets", ())
    return ModuleGroup(weights, stored, f"{key}.input_activations", targets, f"{key}.targets")


def _weights(weights: dict[str, Any], form: Any) -> WeightScheme:
    kind, bits, strategy = weights.get("type"), weights.get("num_bits"), weights.get("strategy")
    if weights.get("symmetric", True) and kind == "float":
        if (form, bits, strategy, weights.get("group_size")) == ("nvfp4-pack-quantized", 4, "tensor_group", 16):
            return Nvfp4Scheme()
        if form in ("float-quantized", "naive-quantized") and bits == 8:
            if strategy == "block":
                return Fp8Scheme("block", "weight_scale", read_block(weights, "block_structure"))
            if strategy in ("tensor", "channel"):
                return Fp8Scheme(strategy, "weight_scale")
    symmetry = "" if weights.get("symmetric", True) else "asymmetric "
    raise ValueError(f"format {form!r} with {symmetry}{bits}-bit {kind} weights and strategy {strategy!r}")


def mapping_of(value: Any, what: str) -> dict[str, Any]:
    if not isinstance(value, dict) or not value:
        raise ValueError(f"{what} being {value!r:.80}")
    return value


def one_of(settings: dict[str, Any], key: str, *known: Any) -> Any:
    """None if it is not given."""
    if (value := settings.get(key)) is not None and value not in known:
        raise ValueError(f"{key} {value!r:.80}")
    return value


def lists_in(settings: dict[str, Any], *keys: str) -> dict[str, tuple[str, ...]]:
    given = {key: settings[key] for key in keys if settings.get(key) is not None}
    for key, names in given.items():
        if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
            raise ValueError(f"{key} being {names!r:.80}, and no list of names,")
    return {key: tuple(names) for key, names in given.items()}


def read_block(settings: dict[str, Any], key: str) -> tuple[int, int]:
    match settings.get(key):
        case [int(rows), int(columns)] if rows > 0 and columns > 0:
            return rows, columns
        case other:
            raise ValueError(f"{key} {other!r}")
