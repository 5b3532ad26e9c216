"""Megatron's settings as plain values under the names of Megatron-LM's arguments, wherever they are kept."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from msgspec import Struct

from weightsmith.checkpoint.containers.inert import Record, brief
from weightsmith.checkpoint.files import read_limited
from weightsmith.checkpoint.limits import MAX_CONFIG_BYTES
from weightsmith.checkpoint.trainers.deriving import MOST_LAYERS
from weightsmith.support.errors import InputError

_OLD_NAMES = {
    "norm_epsilon": "layernorm_epsilon",
    "apply_layernorm_1p": "layernorm_zero_centered_gamma",
}
_BRIDGE_NAMES = {
    "num_moe_experts": "num_experts",
    "gated_linear_unit": "swiglu",
    "rope_scaling": "use_rope_scaling",
    "seq_len_interpolation_factor": "rotary_seq_len_interpolation_factor",
}
_EXPONENT = re.compile(r"[0-9.]+e[-+]?[0-9]+", re.IGNORECASE)


class MegatronSettings(Struct, frozen=True):
    path: Path
    values: Mapping[str, Any]
    spellings: Mapping[str, str] = {}
    """The file's own name for a value, where it has another."""


def from_arguments(path: Path, common: Any) -> MegatronSettings | None:
    """`common` is the state that all ranks share. Programs other than Megatron-LM save no `args` in it."""
    common = common[0] if type(common) is list and len(common) == 1 else common
    args = common.get("args") if type(common) is dict else None
    fields = args.fields if type(args) is Record else args
    if type(fields) is not dict or not fields:
        return None
    return _renamed(path, {name: _plain(value) for name, value in fields.items() if type(name) is str}, _OLD_NAMES)


def from_run_config(path: Path) -> MegatronSettings:
    """Megatron-Bridge's. A `_target_` is only ever read as a name."""
    document = _read_yaml(path)
    model = document.get("model") if isinstance(document, dict) else None
    if not isinstance(model, dict):
        raise InputError(f"{path}: expected a mapping under `model:`, found {brief(model)}. Copy the file again.")
    inner = model.get("transformer")
    stated = {**(inner if isinstance(inner, dict) else {}), **model}
    values = {name: _plain(value) for name, value in stated.items() if isinstance(name, str)}
    values["group_query_attention"] = True
    if type(tied := values.get("share_embeddings_and_output_weights")) is bool:
        values["untie_embeddings_and_output_weights"] = not tied
    return _renamed(path, values, _BRIDGE_NAMES)


def _renamed(path: Path, values: dict[str, Any], names: Mapping[str, str]) -> MegatronSettings:
    spellings = {new: old for old, new in names.items() if values.get(old) is not None and values.get(new) is None}
    return MegatronSettings(path, values | {new: values[old] for new, old in spellings.items()}, spellings)


def _plain(value: Any, inner: bool = False) -> Any:
    """A scalar or a short list of them. Anything else is only described, as it may be circular or vast."""
    if type(value) is str:
        return float(value) if _EXPONENT.fullmatch(value) and value.count(".") < 2 and value[0] != "." else value
    if value is None or type(value) in (bool, float) or (type(value) is int and abs(value) < 1 << 63):
        return value
    if type(value) in (list, tuple) and not inner and len(value) <= MOST_LAYERS:
        return [_plain(each, inner=True) for each in value]
    if type(value) is dict and type(value.get("_target_")) is str:
        return value["_target_"]
    return f"{value.module}.{value.name}" if type(value) is Record else f"<{type(value).__name__}>"


def _read_yaml(path: Path) -> Any:
    import yaml

    class InertLoader(yaml.SafeLoader):
        """A tuple is read as a list, and any other tagged value as its tag."""

    def tagged(loader: yaml.SafeLoader, tag: str, node: yaml.Node) -> Any:
        is_tuple = tag.endswith("python/tuple") and isinstance(node, yaml.SequenceNode)
        return loader.construct_sequence(node) if is_tuple else tag  # type: ignore[arg-type]

    InertLoader.add_multi_constructor("", tagged)
    InertLoader.flatten_mapping = lambda self, node: None  # type: ignore[method-assign]  # Merges can multiply.
    try:
        return yaml.load(read_limited(path, MAX_CONFIG_BYTES >> 3), InertLoader)
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        raise InputError(f"{path}: not valid YAML: {' '.join(str(error).split()):.200}. Copy it again.") from None
