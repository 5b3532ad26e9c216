"""Sorts the tensors that peft saves by what they are, and takes its wrappers out of their names."""

import re
from collections.abc import Mapping

import msgspec

from weightsmith.checkpoint.adapters.adapter import Factors
from weightsmith.checkpoint.leftovers import is_trainer_state
from weightsmith.checkpoint.tensors import StoredTensor, Table
from weightsmith.support.errors import InputError
from weightsmith.support.text import listing

_PREFIX = "base_model.model."
_PART = re.compile(
    r"(?P<module>.+?)\.(?:token_adapter\.)?"
    r"(?P<part>lora_[AB]|lora_embedding_[AB]|lora_magnitude_vector|trainable_tokens_delta)"
    r"(?:\.(?!weight$|bias$)(?P<adapter>[^.]+))?(?:\.weight|(?P<bias>\.bias))?"
)
"""A model in memory has the adapter's name after the part. An adapter's file does not."""
_ROWS = "trainable_tokens_delta"
_WRAPPER = re.compile(r"\.(?:base_layer|token_adapter|original_module)(?=\.)")
_FOREIGN = re.compile(r"(?<![^.])(?:lora_|ia3_|hada_|lokr_|oft_|boft_|vera_|prompt_embeddings)")
_FLOATS = ("F64", "F32", "F16", "BF16")


class Sorted(msgspec.Struct, frozen=True):
    factors: Mapping[str, Factors]
    replacements: Table
    token_rows: Table
    base: Table
    """Empty unless the files hold a whole peft model."""


def sort_tensors(tensors: Table, location: str) -> Sorted:
    tensors = _without_prefix(tensors, location)
    found = {name: match for name in tensors if (match := _PART.fullmatch(name))}
    others = {name: tensor for name, tensor in tensors.items() if name not in found}
    if unknown := [tensors[name].name for name in others if _FOREIGN.search(name)]:
        raise InputError(
            f"{location}: holds tensors of no known kind of LoRA: {listing(unknown, 3)}. "
            "Merge it with the library that wrote it, and convert the result."
        )
    adapters = sorted({match["adapter"] for match in found.values() if match["adapter"]})
    if len(adapters) > 1:
        raise InputError(
            f"{location}: holds several adapters ({listing(adapters)}), and does not say which are active. "
            "Save one with peft's `save_pretrained`, and give its folder."
        )
    parts: dict[str, dict[str, StoredTensor]] = {}
    for name, match in found.items():
        parts.setdefault(match["module"], {})[match["part"] + (match["bias"] or "")] = tensors[name]
    rows = {module: own.pop(_ROWS) for module, own in parts.items() if _ROWS in own}
    factors = {module: _factors(module, own, location) for module, own in parts.items() if own}
    if not factors:
        raise InputError(f"{location}: holds no lora_A or lora_B tensor. Save the adapter again.")

    copy = re.compile(rf"\.modules_to_save(?:\.{re.escape(adapters[0] if adapters else 'default')})?(?=\.)")
    copies = {copy.sub("", name): tensor for name, tensor in others.items() if copy.search(name)}
    others = {name: tensor for name, tensor in others.items() if not copy.search(name)}
    if _is_whole(factors, others, any(m["adapter"] for m in found.values() if m["part"] != _ROWS)):
        return Sorted(factors, _unwrapped(copies), rows, _unwrapped(others))
    fresh = {name: tensor for name, tensor in others.items() if ".original_module." not in name}
    return Sorted(factors, _unwrapped(copies | fresh), rows, {})


def _without_prefix(tensors: Table, location: str) -> Table:
    """A trainer may have put a prefix of its own before peft's."""
    head, marker, _ = next((name for name in tensors if _PREFIX in name), "").partition(_PREFIX)
    prefix = head + marker
    tensors = {name: tensor for name, tensor in tensors.items() if not is_trainer_state(name)}
    if outside := [name for name in tensors if not name.startswith(prefix)]:
        raise InputError(
            f"{location}: holds tensors that are no part of the model under {prefix!r}: {listing(outside, 3)}. "
            "Save the adapter with peft's `save_pretrained`, and give its folder."
        )
    return {name.removeprefix(prefix): tensor for name, tensor in tensors.items()}


def _factors(module: str, parts: Mapping[str, StoredTensor], location: str) -> Factors:
    embedding = "lora_embedding_A" in parts or "lora_embedding_B" in parts
    pair = ("lora_embedding_A", "lora_embedding_B") if embedding else ("lora_A", "lora_B")
    extras = ("lora_B.bias", "lora_magnitude_vector")
    if not set(pair) <= parts.keys() <= {*pair, *extras}:
        raise InputError(
            f"{location}: expected {' and '.join(pair)} for {module}, found {listing(sorted(parts))}. "
            "Save the adapter again."
        )
    for part, tensor in parts.items():
        if tensor.dtype not in _FLOATS:
            raise InputError(f"{location}: {tensor.name} is {tensor.dtype}. Save the adapter in 16 or 32-bit floats.")
        if 0 in tensor.shape or (part in pair and len(tensor.shape) < 2):
            raise InputError(
                f"{location}: {tensor.name} has the shape {list(tensor.shape)}, so the ranks' pieces were not "
                "gathered before saving. Give the trainer's own checkpoint of the step, or save the adapter again."
            )
    return Factors(parts[pair[0]], parts[pair[1]], embedding, *map(parts.get, extras))


def _is_whole(factors: Mapping[str, Factors], others: Table, named: bool) -> bool:
    """peft saves the weights beneath an embedding and a head with an adapter, but never those beneath all else."""
    wrapped = {name.partition(".base_layer.")[0] for name in others if not name.endswith(".bias")}
    return named and all(module.partition(".base_layer")[0] in wrapped for module in factors)


def _unwrapped(tensors: Table) -> Table:
    names = {name: _WRAPPER.sub("", name) for name in tensors}
    return {new: msgspec.structs.replace(tensors[name], name=new) for name, new in names.items()}
