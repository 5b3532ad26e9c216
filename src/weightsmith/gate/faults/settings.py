"""Faults in the config and the side files."""

import json
import re
from collections.abc import Callable, Iterator
from copy import deepcopy
from typing import Any

from weightsmith.checkpoint.config import CONFIG_NAME
from weightsmith.checkpoint.dtypes import LONG_NAME
from weightsmith.gate.faults.specimen import Damage, Specimen, require
from weightsmith.support.errors import InputError


def _entries(mapping: dict[str, Any]) -> Iterator[tuple[dict[str, Any], str]]:
    for key, value in mapping.items():
        yield mapping, key
        if isinstance(value, dict) and key != "vision_config":
            yield from _entries(value)


def _rewrite(s: Specimen, pattern: str, change: Callable[[Any], Any], file: str = CONFIG_NAME) -> Damage:
    """Changes one matching key, at any depth, that is set and that the change would alter."""
    data = deepcopy(dict(s.checkpoint.config.raw)) if file == CONFIG_NAME else _read_json(s, file)
    matching = [(owner, key) for owner, key in _entries(data) if re.search(pattern, key) and owner[key]]
    owner, key = s.choose([(owner, key) for owner, key in matching if change(owner[key]) != owner[key]])
    owner[key] = change(owner[key])
    return Damage(files={file: json.dumps(data, indent=2).encode()})


def _read_json(s: Specimen, file: str) -> dict[str, Any]:
    require(file in s.checkpoint.side_files)
    try:
        return dict(json.loads(s.checkpoint.side_files[file].read()))
    except (TypeError, ValueError) as error:
        raise InputError(f"{s.checkpoint.folder / file}: not a JSON object ({error})") from None


def set_key(s: Specimen, key: str, value: Any) -> Damage:
    data = deepcopy(dict(s.checkpoint.config.raw))
    for owner in [owner for owner, name in _entries(data) if name == key] or [data]:
        owner[key] = value
    return Damage(files={CONFIG_NAME: json.dumps(data, indent=2).encode()})


def _each(change: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """For values that may be given once or per layer."""
    return lambda value: [item and change(item) for item in value] if isinstance(value, list) else change(value)


def default_rope_base(s: Specimen) -> Damage:
    return _rewrite(s, "^rope.*theta$", _each(lambda base: 1e6 if base == 1e4 else 1e4))


def drop_rope_scaling(s: Specimen) -> Damage:
    require(s.setting("rope_scaling"))
    return _rewrite(s, "^rope_(scaling|parameters)$", _unscaled)


def _unscaled(rope: dict[str, Any]) -> dict[str, Any] | None:
    """Settings for each type of layer stay such, as a class's own defaults may be the very same."""
    if all(isinstance(own, dict) for own in rope.values()):
        return {kind: {"rope_type": "default", **(_unscaled(own) or {})} for kind, own in rope.items()}
    return {key: rope[key] for key in ("rope_theta", "partial_rotary_factor") if key in rope} or None


def rotate_whole_head(s: Specimen) -> Damage:
    return _rewrite(s, "^partial_rotary_factors?$", _each(lambda factor: 1.0))


def widen_window(s: Specimen) -> Damage:
    require(s.setting("use_sliding_window") is not False)
    return _rewrite(s, "^sliding_window$|window_size$", _each(lambda window: 2 * window))


def default_epsilon(s: Specimen) -> Damage:
    return _rewrite(s, "norm_eps(ilon)?$", lambda epsilon: 1e-6 if epsilon == 1e-5 else 1e-5)


def drop_clamp(s: Specimen) -> Damage:
    return _rewrite(s, "swiglu_limit", _each(lambda limit: 0.0))


def flip_tying(s: Specimen) -> Damage:
    require(s.setting("tie_word_embeddings") is not None)
    return set_key(s, "tie_word_embeddings", not s.setting("tie_word_embeddings"))


def stale_quantization(s: Specimen) -> Damage:
    block_fp8 = {"quant_method": "fp8", "activation_scheme": "dynamic", "weight_block_size": [128, 128]}
    return set_key(s, "quantization_config", None if s.setting("quantization_config") else block_fp8)


def infer_block_size(s: Specimen) -> Damage:
    return _rewrite(s, "^(weight_block_size|block_structure)$", _each(lambda size: size + size // 8))


def change_model_type(s: Specimen) -> Damage:
    """The outer one, by which loaders pick the classes of all sections."""
    raw = s.checkpoint.config.raw
    require(raw.get("model_type"))
    other = {**raw, "model_type": "gemma" if raw["model_type"] == "granite" else "granite"}
    return Damage(files={CONFIG_NAME: json.dumps(other, indent=2).encode()})


def add_window(s: Specimen) -> Damage:
    """transformers' cache honours it in any model."""
    require("sliding_window" not in s.checkpoint.config.values and s.setting("use_sliding_window") is None)
    return set_key(s, "sliding_window", 4)


def add_engine_key(s: Specimen) -> Damage:
    return set_key(s, "attention_chunk_size", 4)


def change_dtype(s: Specimen) -> Damage:
    unused = {"bfloat16", "float16"} - {LONG_NAME[tensor.dtype] for tensor in s.checkpoint.tensors.values()}
    other = s.choose(sorted(unused - {s.setting("dtype")}))
    return set_key(s, "torch_dtype" if "torch_dtype" in s.checkpoint.config.raw else "dtype", other)


def ignore_quantized_modules(s: Specimen) -> Damage:
    scheme = s.setting("quantization_config")
    require(scheme)
    modules = [name.rpartition(".")[0] for name in s.names(r"(down|o)_proj\.weight_scale")]
    key = "ignore" if "config_groups" in scheme else "ignored_layers"
    return set_key(s, "quantization_config", {**scheme, key: [*(scheme.get(key) or ()), s.choose(modules)]})


def flip_activation_scheme(s: Specimen) -> Damage:
    return _rewrite(s, "^activation_scheme$", lambda scheme: "static" if scheme == "dynamic" else "dynamic")


def _other_stop_ids(ids: int | list[int]) -> int:
    """Loses all but the first of several ids, or changes a single one."""
    first, *others = ids if isinstance(ids, list) else [ids]
    return first if others else first + 1


def change_config_stop_token(s: Specimen) -> Damage:
    return _rewrite(s, "^eos_token_id$", _other_stop_ids)


def change_generation_stop_token(s: Specimen) -> Damage:
    return _rewrite(s, "^eos_token_id$", _other_stop_ids, "generation_config.json")


def change_special_token(s: Specimen) -> Damage:
    return _rewrite(s, "^[be]os_token$", lambda token: "<other>", "tokenizer_config.json")


def change_chat_template(s: Specimen) -> Damage:
    if template := s.checkpoint.side_files.get("chat_template.jinja"):
        return Damage(files={"chat_template.jinja": template.read() + b"{{ eos_token }}"})
    return _rewrite(s, "^chat_template$", lambda template: None, "tokenizer_config.json")


def lose_side_file(s: Specimen, but: str = "") -> Damage:
    needed = re.compile(r"tokenizer(_config)?\.(json|model)|generation_config\.json|chat_template\.jinja")
    return Damage(files={s.choose(sorted(filter(needed.fullmatch, s.checkpoint.side_files.keys() - {but}))): None})
