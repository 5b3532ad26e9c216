"""What a weight's published name says of its place. Plugins and transformers give their weights no roles."""

import re
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

from weightsmith.reference.subject import Subject
from weightsmith.reference.weight import Weight
from weightsmith.verification.diagnosis.permutations import short_name

_ATTENTION = (("q_proj", "k_proj", "v_proj"), ("query", "key", "value"), ("q", "k", "v"), ("wq", "wk", "wv"))
_FUSED = (*_ATTENTION, ("gate_proj", "up_proj"), ("w1", "w3"))
_HOLDS_ATTENTION = re.compile(r"(W|w)?qkv(_proj)?|query_key_value|c_attn")
_HOLDS_GATE = re.compile(r"gate_up_proj(_bias)?|Wi|input_linear")
_HEAD_KEYS = ("num_attention_heads", "num_heads", "n_head", "n_heads", "encoder_attention_heads")


def fused_elsewhere(subject: Subject, weight: Weight) -> tuple[Weight, ...]:
    """The weights, with this one, that have a tensor each here and share one in most trainers; or none."""
    own, held = short_name(weight), subject.binding.stored
    before, _, after = weight.name.rpartition(f".{own}")
    names = [f"{before}.{member}{after}" for members in _FUSED if own in members for member in members]
    if not all(name in held and len(held[name].parts) == 1 and name not in subject.unreadable for name in names):
        return ()
    parts = tuple(held[name].parts[0] for name in names)
    return parts if all((part.shape[1:], part.experts) == (weight.shape[1:], weight.experts) for part in parts) else ()


def fused_within(subject: Subject, weight: Weight) -> tuple[Weight, ...]:
    """Stand-ins for the runs of rows in a weight that is named as a fused one; or none."""
    if weight.runs or weight.heads or weight.role or weight.component:
        return weight.runs

    def part(name: str, rows: int) -> Weight:
        return replace(weight, name=f"{weight.name}.{name}", shape=(rows, *weight.shape[1:]))

    if _HOLDS_GATE.fullmatch(short_name(weight)) and weight.rows % 2 == 0:
        return part("gate", weight.rows // 2), part("up", weight.rows // 2)
    counts = _counts(subject, weight) if _HOLDS_ATTENTION.fullmatch(short_name(weight)) else ()
    if not counts or weight.rows % sum(counts):
        return ()
    size = weight.rows // sum(counts)
    return tuple(
        with_heads(subject, part(name, count * size), weight) for name, count in zip("qkv", counts, strict=True)
    )


def with_heads(subject: Subject, weight: Weight, within: Weight | None = None) -> Weight:
    """Where the model does not declare the heads of a projection, they are as the usual config keys count them."""
    own = short_name(weight)
    place = next((names.index(own) for names in _ATTENTION if own in names), None)
    if weight.heads or weight.component or place is None:
        return weight
    counts = _counts(subject, within or weight)
    if not counts or weight.rows % (2 * counts[place]):
        return weight
    size, rope = weight.rows // counts[place], _section(subject, within or weight).get("rope_parameters")
    share = rope.get("partial_rotary_factor") if isinstance(rope, dict) else None
    rotary = int(size * share) if isinstance(share, float) and 2 <= size * share < size else size
    return replace(weight, heads=counts[place], rotary=0 if place == 2 else rotary)


def head_counts(subject: Subject, weight: Weight) -> Collection[int]:
    """Those of the queries and keys in its block: a RoPE permutation may have been given the other one."""
    block = subject.block_of(weight)
    return {each.heads for own in (block.weights if block else ()) if (each := with_heads(subject, own)).rotary}


def _counts(subject: Subject, weight: Weight) -> tuple[int, ...]:
    """The heads of queries, keys and values; or none."""
    values = _section(subject, weight)
    queries = next((values[key] for key in _HEAD_KEYS if key in values), None)
    keys = values.get("num_key_value_heads") or queries
    return (
        (queries, keys, keys) if isinstance(queries, int) and isinstance(keys, int) and min(queries, keys) > 0 else ()
    )


def _section(subject: Subject, weight: Weight) -> Mapping[str, Any]:
    """The part of the config that describes a weight's tower."""
    used, block = subject.binding.config.used, subject.block_of(weight)
    section = used.get(f"{block.stack if block and block.stack else 'text'}_config")
    return section if isinstance(section, dict) else used
