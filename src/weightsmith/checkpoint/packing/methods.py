"""Reads each quantiser's settings. A ValueError names what is not supported."""

import re
from collections.abc import Callable, Iterable
from fnmatch import fnmatchcase
from functools import partial
from typing import Any

from msgspec import structs

from weightsmith.checkpoint.packing.scheme import Form, LayerKind, Scheme, Statement
from weightsmith.checkpoint.quantization import lists_in, mapping_of, one_of, read_block

Settings = dict[str, Any]
Stated = Callable[..., Statement]
"""Takes the fields that follow the method, the file and the key."""


def fp8(settings: Settings, stated: Stated) -> Statement:
    one_of(settings, "fmt", "e4m3", "float8_e4m3fn")
    one_of(settings, "expert_dtype", "fp8")
    one_of(settings, "store_dtype", "fp8")
    height, group = read_block(settings, "weight_block_size") if settings.get("weight_block_size") else (0, 0)
    static = one_of(settings, "activation_scheme", "dynamic", "static") == "static"
    scheme = Scheme(Form.FP8, 8, group, height, input_scales=static)
    key, names = next(iter(lists_in(settings, "modules_to_not_convert", "ignored_layers").items()), ("", None))
    keys = {"group": "weight_block_size", "input_scales": "activation_scheme", "plain": key or "modules_to_not_convert"}
    cache = one_of(settings, "kv_cache_scheme", "static") is not None
    return stated((scheme,), _unless_listed(scheme, names), keys, cache_scales=cache)


def gptq(settings: Settings, stated: Stated) -> Statement:
    versions = {one_of(settings, key, "gptq", "gptq_v2") for key in ("checkpoint_format", "format")} - {None}
    if len(versions) > 1:
        raise ValueError("a checkpoint_format and a format that differ")
    one_of(settings, "is_marlin_format", False)
    one_of(settings, "pack_dtype", "int32")
    form = Form.GPTQ_V2 if "gptq_v2" in versions else Form.GPTQ

    def scheme_of(own: Settings) -> Scheme:
        symmetric, reordered = own.get("sym") is not False, own.get("desc_act") is True
        return Scheme(form, _bits(own, "bits", 2, 3, 4, 8), _group(own, "group_size"), 1, symmetric, reordered)

    usual = scheme_of(settings)
    rules = [
        (
            _compiled(pattern.removeprefix("-:").removeprefix("+:")),
            None if pattern.startswith("-:") else scheme_of(settings | (mapping_of(own, pattern) if own else {})),
        )
        for pattern, own in (mapping_of(settings["dynamic"], "dynamic") if settings.get("dynamic") else {}).items()
    ]

    def claim(module: str, layer: LayerKind) -> Scheme | None:
        if layer is LayerKind.EMBEDDING or (layer is LayerKind.HEAD and not settings.get("lm_head")):
            return None
        return next((scheme for pattern, scheme in rules if pattern.match(module)), usual)

    keys = {"bits": "bits", "group": "group_size", "symmetric": "sym", "reordered": "desc_act", "plain": "dynamic"}
    schemes = (usual, *(scheme for _, scheme in rules if scheme))
    listed = bool(settings.get("modules_in_block_to_quantize"))
    return stated(schemes, claim, keys | {"form": "checkpoint_format"}, by_tensors=listed, calibrated=True)


def awq(settings: Settings, stated: Stated) -> Statement:
    """AutoAWQ's own file has other names for the sizes."""
    for key in ("version", "format"):
        one_of({key: str(settings.get(key) or "gemm").lower()}, key, "gemm")
    one_of(settings, "backend", "autoawq", "auto", "auto_trainable", "torch_awq", "gemm", "gemm_triton", "marlin")
    bits, group = ("w_bit", "q_group_size") if "w_bit" in settings else ("bits", "group_size")
    scheme = Scheme(Form.AWQ, _bits(settings, bits, 4), _group(settings, group), 1, settings.get("zero_point") is False)
    names = lists_in(settings, "modules_to_not_convert").get("modules_to_not_convert", ())
    listed = _unless_listed(scheme, names)

    def claim(module: str, layer: LayerKind) -> Scheme | None:
        """Some loaders match any part of a name, and the head is left out whatever the list holds."""
        return listed(module, layer) if layer is LayerKind.LINEAR and not _has_run(module, names) else None

    keys = {"bits": bits, "group": group, "symmetric": "zero_point", "plain": "modules_to_not_convert"}
    return stated((scheme,), claim, keys, calibrated=True)


def bitsandbytes(settings: Settings, stated: Stated) -> Statement:
    """Each module states its own block size."""
    if settings.get("load_in_4bit"):
        scheme = Scheme(Form.NF4 if one_of(settings, "bnb_4bit_quant_type", "nf4", "fp4") == "nf4" else Form.FP4, 4)
    elif settings.get("load_in_8bit"):
        scheme = Scheme(Form.LLM_INT8, 8)
    else:
        raise ValueError("bitsandbytes with neither load_in_4bit nor load_in_8bit")
    names = lists_in(settings, "llm_int8_skip_modules").get("llm_int8_skip_modules")
    listed = _unless_listed(scheme, names)

    def claim(module: str, layer: LayerKind) -> Scheme | None:
        return None if _has_run(module, names or ()) else listed(module, layer)

    return stated((scheme,), claim, {"form": "bnb_4bit_quant_type", "plain": "llm_int8_skip_modules"})


_MODELOPT = {
    "FP8": Scheme(Form.FP8, 8, 0, 0, input_scales=True),
    "FP8_PER_CHANNEL_PER_TOKEN": Scheme(Form.FP8, 8),
    "NVFP4": Scheme(Form.MODELOPT_NVFP4, 4, 16, input_scales=True),
    "W4A16_NVFP4": Scheme(Form.MODELOPT_NVFP4, 4, 16),
}


def modelopt(settings: Settings, stated: Stated) -> Statement:
    """Its own file nests the settings, and has other names for two of them."""
    within = "quantization." if "quantization" in settings else ""
    settings = mapping_of(settings["quantization"], "quantization") if within else settings
    scheme = _MODELOPT.get(str(settings.get("quant_algo")))
    if scheme is None:
        raise ValueError(f"ModelOpt's quant_algo {settings.get('quant_algo')!r:.80}")
    if scheme.group:
        one_of(settings, "group_size", scheme.group)
    for group in mapping_of(settings["config_groups"], "config_groups").values() if "config_groups" in settings else ():
        one_of(mapping_of(mapping_of(group, "a config group").get("weights"), "weights"), "num_bits", scheme.bits)
    key, names = next(iter(lists_in(settings, "exclude_modules", "ignore").items()), ("", ()))
    cache = one_of(settings, "kv_cache_quant_algo", "FP8") or one_of(
        settings, "kv_cache_scheme", {"dynamic": False, "num_bits": 8, "type": "float"}
    )

    def claim(module: str, layer: LayerKind) -> Scheme | None:
        listed = _has_run(module, names) or any(fnmatchcase(module, name) for name in names if "*" in name)
        plain = layer is LayerKind.EMBEDDING or (layer is LayerKind.HEAD and not key)  # Early releases list nothing.
        return None if listed or plain else scheme

    keys = {"form": f"{within}quant_algo", "input_scales": f"{within}quant_algo", "plain": within + (key or "ignore")}
    return stated((scheme,), claim, keys, cache_scales=bool(cache))


def mxfp4(settings: Settings, stated: Stated) -> Statement:
    """Only packed experts are quantised."""
    scheme = Scheme(Form.MXFP4_EXPERTS, 4, 32)
    listed = _unless_listed(scheme, lists_in(settings, "modules_to_not_convert").get("modules_to_not_convert", ()))
    return stated((scheme,), listed, {"plain": "modules_to_not_convert"}, by_tensors=True)


def affine(settings: Settings, stated: Stated) -> Statement:
    """MLX. A key that is a module's name overrides the rest for that module."""

    def scheme_of(own: Settings) -> Scheme:
        one_of(own, "mode", "affine")
        return Scheme(Form.AFFINE, _bits(own, "bits", 2, 3, 4, 5, 6, 8), _group(own, "group_size"), symmetric=False)

    usual = scheme_of(settings)
    own = {
        module: scheme_of({"bits": 4, "group_size": 64} | value)
        if isinstance(value, dict)
        else usual
        if value
        else None
        for module, value in settings.items()
        if isinstance(value, dict | bool)
    }
    schemes = tuple(dict.fromkeys([usual, *filter(None, own.values())]))
    keys = {"bits": "bits", "group": "group_size"}
    return stated(schemes, lambda module, _: own.get(module, usual), keys, by_tensors=True)


def compressed_tensors(settings: Settings, stated: Stated) -> Statement:
    if settings.get("transform_config"):
        raise ValueError("transform_config, which rotates the weights,")
    sparsity = settings.get("sparsity_config")  # The format `dense` only notes that many values are zero.
    if sparsity and (form := mapping_of(sparsity, "sparsity_config").get("format")) != "dense":
        raise ValueError(f"a sparsity_config of format {form!r}")
    groups = {
        name: mapping_of(group, "a config group")
        for name, group in mapping_of(settings.get("config_groups"), "config_groups").items()
    }
    targeted = [
        (_compressed_scheme(group, settings.get("format")), _TargetList(lists_in(group, "targets").get("targets", ())))
        for group in groups.values()
    ]
    claim = partial(_compressed_claim, _TargetList(lists_in(settings, "ignore").get("ignore", ())), targeted)
    at = f"config_groups.{next(iter(groups))}." if len(groups) == 1 else None
    fields = {"bits": "num_bits", "group": "group_size", "symmetric": "symmetric", "reordered": "actorder"}
    keys = {field: f"weights.{key}" for field, key in fields.items()} | {"input_scales": "input_activations"}
    keys = {field: at + key if at else "config_groups" for field, key in keys.items()} | {"plain": "ignore"}
    calibrated = any(group["weights"].get("actorder") for group in groups.values())
    schemes, cache = tuple(scheme for scheme, _ in targeted), settings.get("kv_cache_scheme")
    stored = bool(cache) and mapping_of(cache, "kv_cache_scheme").get("dynamic") is not True
    return stated(schemes, claim, keys, calibrated=calibrated, cache_scales=stored)


_COMPRESSED_FORMS = {
    ("pack-quantized", "int"): (Form.PACKED_INT, range(2, 9)),
    ("int-quantized", "int"): (Form.INT8, range(2, 9)),
    ("naive-quantized", "int"): (Form.INT8, range(2, 9)),
    ("float-quantized", "float"): (Form.FP8, (8,)),
    ("naive-quantized", "float"): (Form.FP8, (8,)),
    ("nvfp4-pack-quantized", "float"): (Form.NVFP4, (4,)),
    ("mxfp4-pack-quantized", "float"): (Form.MXFP4, (4,)),
}


def _compressed_scheme(group: Settings, usual_format: Any) -> Scheme:
    weights, stored_as = mapping_of(group.get("weights"), "weights"), group.get("format") or usual_format
    kind, bits, symmetric = weights.get("type", "int"), weights.get("num_bits", 8), weights.get("symmetric", True)
    size = _group(weights, "group_size") if weights.get("group_size") is not None else None
    strategy = weights.get("strategy") or ("tensor" if size is None else "group" if size else "channel")
    shapes = {"tensor": (0, 0), "channel": (1, 0)} | dict.fromkeys(("group", "tensor_group") if size else (), (1, size))
    shape = read_block(weights, "block_structure") if strategy == "block" else shapes.get(str(strategy))
    form, widths = _COMPRESSED_FORMS.get((str(stored_as), str(kind)), (None, ()))
    if form is None or shape is None or type(bits) is not int or bits not in widths or not (symmetric or kind == "int"):
        symmetry = "" if symmetric else "asymmetric "
        raise ValueError(f"format {stored_as!r} with {symmetry}{bits}-bit {kind} weights and strategy {strategy!r}")
    inputs = group.get("input_activations")
    stored = bool(inputs) and mapping_of(inputs, "input_activations").get("dynamic") is not True
    scheme = Scheme(form, bits, shape[1] or 0, shape[0], bool(symmetric), input_scales=stored)
    return structs.replace(scheme, reordered=weights.get("actorder") in ("group", "dynamic", True))


class _TargetList:
    """A list of compressed-tensors: whole names, classes, or regular expressions behind `re:`."""

    def __init__(self, entries: Iterable[str]) -> None:
        self.entries = set(entries)
        self.patterns = [_compiled(entry[3:]) for entry in self.entries if entry.startswith("re:")]

    def closeness(self, module: str, layer: LayerKind) -> int:
        """A whole name goes before a pattern, and that before a class."""
        if module in self.entries:
            return 3
        if any(pattern.match(module) for pattern in self.patterns):
            return 2
        return int((LayerKind.LINEAR if layer is LayerKind.HEAD else layer) in self.entries)


def _compressed_claim(
    ignored: _TargetList, targeted: list[tuple[Scheme, _TargetList]], module: str, layer: LayerKind
) -> Scheme | None:
    closeness, scheme = max(((names.closeness(module, layer), own) for own, names in targeted), key=lambda e: e[0])
    return scheme if closeness and not ignored.closeness(module, layer) else None


def _unless_listed(scheme: Scheme, names: Iterable[str] | None) -> Callable[[str, LayerKind], Scheme | None]:
    """transformers' rule: an entry matches a name's end, or its start up to a dot. With no list, the head is plain."""
    entries = tuple(names or ())
    whole = {entry for entry in entries if re.fullmatch(r"[\w.]*", entry)}  # A list may name every expert.
    patterns = [_compiled(rf"(?:{entry})(?:(?<=\.)|(?=\.|$))") for entry in entries if entry not in whole]

    def claim(module: str, layer: LayerKind) -> Scheme | None:
        starts = (module[: dot + extra] for dot, letter in enumerate(module) if letter == "." for extra in (0, 1))
        listed = not whole.isdisjoint((*starts, *(module[start:] for start in range(len(module)))))
        plain = layer is LayerKind.EMBEDDING or (layer is LayerKind.HEAD and names is None)
        return None if plain or listed or any(pattern.match(module) for pattern in patterns) else scheme

    return claim


def _has_run(module: str, names: Iterable[str]) -> bool:
    dotted = f".{module}."
    return any(f".{name}." in dotted for name in names)


def _compiled(pattern: str) -> re.Pattern[str]:
    try:
        return re.compile(pattern)
    except re.error as error:
        raise ValueError(f"{pattern!r:.80}, which is no regular expression ({error}),") from None


def _bits(settings: Settings, key: str, *known: int) -> int:
    if type(bits := settings.get(key)) is not int or bits not in known:
        raise ValueError(f"{key} {bits!r:.80}")
    return bits


def _group(settings: Settings, key: str) -> int:
    if type(size := settings.get(key)) is not int or not (size > 0 or size == -1):
        raise ValueError(f"{key} {size!r:.80}")
    return max(size, 0)


METHODS = {
    "fp8": fp8,
    "compressed-tensors": compressed_tensors,
    "gptq": gptq,
    "awq": awq,
    "bitsandbytes": bitsandbytes,
    "modelopt": modelopt,
    "mxfp4": mxfp4,
    "affine": affine,
}
