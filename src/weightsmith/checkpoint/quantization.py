"""Reads `quantization_config`: which schemes a checkpoint may use. Tensors decide which modules do."""

from typing import Any, Literal

from msgspec import Struct

from weightsmith.checkpoint.config import Config
from weightsmith.checkpoint.quantization_effect import effective_settings
from weightsmith.support.errors import InputError


class Fp8Scheme(Struct, frozen=True):
    """`weight` holds F8_E4M3 codes, multiplied by the tensor named `scale`."""

    strategy: Literal["tensor", "channel", "block"]
    scale: Literal["weight_scale", "weight_scale_inv"]
    block: tuple[int, int] = (1, 1)
    """Output rows and input columns per scale, for the block strategy."""


class Quantization(Struct, frozen=True):
    method: Literal["fp8", "compressed-tensors"]
    fp8: Fp8Scheme | None
    nvfp4: bool
    """`weight_packed` x `weight_scale` (one per 16 columns) / `weight_global_scale`."""
    nvfp4_inputs: bool = False
    """Whether NVFP4 modules quantise their inputs too, and so hold an `input_global_scale`."""


def read_quantization(config: Config) -> Quantization | None:
    """None for a plain model. A scheme that is not implemented is refused by name."""
    settings = config.values.get("quantization_config")
    if settings is None:
        return None
    try:
        return _parse(settings)
    except ValueError as error:
        raise InputError(
            f"{config.path}: quantization_config: {error} is not supported. Supported are block FP8, and "
            "compressed-tensors FP8 and NVFP4; start from a checkpoint in one of those or from plain weights."
        ) from None


def _parse(settings: Any) -> Quantization:
    method = _mapping(settings, "the value").get("quant_method")
    if method == "fp8":
        if settings.get("fmt", "e4m3") != "e4m3":
            raise ValueError(f"fmt {settings['fmt']!r}")
        block = _block(settings, "weight_block_size")
        return Quantization("fp8", Fp8Scheme("block", "weight_scale_inv", block), nvfp4=False)
    if method != "compressed-tensors":
        raise ValueError(f"quant_method {method!r}")
    for key in ("kv_cache_scheme", "sparsity_config", "transform_config"):
        if settings.get(key):
            raise ValueError(key)
    groups = _mapping(settings.get("config_groups"), "config_groups").values()
    schemes = [_group_scheme(_mapping(group, "a config group"), settings.get("format")) for group in groups]
    fp8 = list({scheme for scheme in schemes if isinstance(scheme, Fp8Scheme)})
    nvfp4 = [group for group, scheme in zip(groups, schemes, strict=True) if scheme == "nvfp4"]
    if len(fp8) > 1:
        raise ValueError("more than one FP8 strategy in a model")
    inputs = any(group.get("input_activations") for group in nvfp4)
    return Quantization("compressed-tensors", fp8[0] if fp8 else None, bool(nvfp4), inputs)


def _group_scheme(group: dict[str, Any], default_format: Any) -> Fp8Scheme | Literal["nvfp4"]:
    weights = _mapping(group.get("weights"), "weights")
    form = group.get("format") or default_format
    kind, bits, strategy = weights.get("type"), weights.get("num_bits"), weights.get("strategy")
    if weights.get("symmetric", True) and kind == "float":
        if (form, bits, strategy, weights.get("group_size")) == (
            "nvfp4-pack-quantized",
            4,
            "tensor_group",
            16,
        ):
            return "nvfp4"
        if form in ("float-quantized", "naive-quantized") and bits == 8:
            if strategy == "block":
                return Fp8Scheme("block", "weight_scale", _block(weights, "block_structure"))
            if strategy in ("tensor", "channel"):
                return Fp8Scheme(strategy, "weight_scale")
    symmetry = "" if weights.get("symmetric", True) else "asymmetric "
    raise ValueError(f"format {form!r} with {symmetry}{bits}-bit {kind} weights and strategy {strategy!r}")


def _mapping(value: Any, what: str) -> dict[str, Any]:
    if not isinstance(value, dict) or not value:
        raise ValueError(f"{what} being {value!r}")
    return value


def _block(settings: dict[str, Any], key: str) -> tuple[int, int]:
    match settings.get(key):
        case [int(rows), int(columns)] if rows > 0 and columns > 0:
            return rows, columns
        case other:
            raise ValueError(f"{key} {other!r}")


def in_effect(config: Config) -> dict[str, Any]:
    """The quantization_config as it takes effect, by dotted key; empty for a plain model. It takes any scheme.

    Defaults are filled in. Nulls and bookkeeping are left out, and so are lists of modules, which tensors decide.
    """
    return effective_settings(config.values.readable().get("quantization_config"))
