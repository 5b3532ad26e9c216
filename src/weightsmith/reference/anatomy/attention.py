"""The kinds of attention. Each function takes where the module is, and the names that are not the usual ones."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from weightsmith.reference.anatomy.pieces import Piece
from weightsmith.reference.weight import Split, Weight

_SPLITS: dict[str, Split] = {"q": "rows", "k": "shared heads", "v": "shared heads"}


def attention(at: str = "self_attn", o: str = "o_proj", **names: str) -> Piece:
    """Fused forms are `qkv`, and `grouped_qkv`, where each key head's queries, key and value lie together."""
    usual = {"q": "q_proj", "k": "k_proj", "v": "v_proj", "q_norm": "q_norm", "k_norm": "k_norm", "sinks": "sinks"}
    return Piece("attention", at, {"o": o, **usual, **names}, _heads)


def latent_attention(at: str = "self_attn") -> Piece:
    names = {"kv_b": "kv_b_proj", "kv_a": "kv_a_proj_with_mqa", "q": "q_proj", "o": "o_proj"}
    return Piece("latent_attention", at, names | {"q_a": "q_a_proj", "q_norm": "q_a_layernorm", "q_b": "q_b_proj"}, _up)


def _heads(members: Mapping[str, Weight], config: Any) -> dict[str, Weight]:
    queries = getattr(config, "num_attention_heads", None) or config.num_heads
    size = members["o"].columns // queries
    share = (getattr(config, "rope_parameters", None) or {}).get("partial_rotary_factor", 1)
    rotary = dict.fromkeys("qk", int(size * share) if 2 <= size * share < size else size)
    found = {"o": replace(members["o"], split="columns")}
    for name in _SPLITS.keys() & members.keys():
        heads = queries if name == "q" else members[name].rows // size
        found[name] = replace(members[name], split=_SPLITS[name], heads=heads, rotary=rotary.get(name, 0))
    for name in {"qkv", "grouped_qkv"} & members.keys():
        fused = members[name]
        keys = (fused.rows // size - queries) // 2
        counts = {"q": queries, "k": keys, "v": keys}
        runs = tuple(fused.run(run, n * size, _SPLITS[run], n, rotary.get(run, 0)) for run, n in counts.items())
        groups = keys if name == "grouped_qkv" else 1
        found[name] = replace(fused, split="rows", runs=runs, groups=groups, heads=groups if groups > 1 else 0)
    if "sinks" in members:
        found["sinks"] = replace(members["sinks"], split="rows")
    for name in {"q_norm", "k_norm"} & members.keys():
        if len(members[name].shape) == 2:  # A row for each head.
            found[name] = replace(members[name], split="rows")
    return found


def _up(members: Mapping[str, Weight], config: Any) -> dict[str, Weight]:
    """Only the projections out of the latents have heads."""
    by_head = {"q", "q_b", "kv_b"} & members.keys()
    found = {name: replace(members[name], split="rows", heads=config.num_attention_heads) for name in by_head}
    return found | {"o": replace(members["o"], split="columns")}
