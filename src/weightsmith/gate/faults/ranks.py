"""Faults in how tensors are split over tensor-parallel ranks."""

import re

import numpy as np

from weightsmith.checkpoint.tensors import Array
from weightsmith.gate.faults.order import GATE_UP, QKV, head_size, kv_heads, qkv_rows
from weightsmith.gate.faults.specimen import Damage, Specimen, require

_IN_THIRDS = r"(attn\.(qkv|c_attn|Wqkv)|short_conv\.in_proj)\.weight$"


def _with_copies(s: Specimen, pattern: str, agreeing: bool) -> str:
    """A weight that is whole on every rank, or one that is split."""
    require(s.ranks > 1)
    names = s.weights(pattern)
    s.random.shuffle(names)
    found = next((n for n in names if np.array_equal(s.read(n), s.read(n, s.ranks - 1)) == agreeing), None)
    return s.choose([found] if found else [])


def _fused(s: Specimen) -> tuple[str, int]:
    """A split tensor of equal parts, and their number."""
    name = _with_copies(s, f"{GATE_UP}|{_IN_THIRDS}", agreeing=False)
    parts = 3 if re.search(_IN_THIRDS, name) else 2
    require(s.shape(name)[0] % parts == 0)
    return name, parts


def _regrouped(s: Specimen, name: str, groups: int, pieces: int) -> Damage:
    """The ranks' rows are joined and cut into `groups` of `pieces`; then each group gives up one piece in turn."""

    def piece(rank: int) -> Array:
        rows = np.concatenate([s.read(name, other) for other in range(s.ranks)])
        order = np.arange(len(rows)).reshape(groups, pieces, -1).swapaxes(0, 1)
        return np.split(rows[order.ravel()], s.ranks)[rank]

    return Damage({name: piece})


def cut_fused_whole(s: Specimen) -> Damage:
    name, parts = _fused(s)
    return _regrouped(s, name, s.ranks, parts)


def cut_plain_by_parts(s: Specimen) -> Damage:
    """Another family has a tensor of this name and shape that is cut so."""
    name, parts = _fused(s)
    return _regrouped(s, name, parts, s.ranks)


def first_slice_everywhere(s: Specimen) -> Damage:
    name = _with_copies(s, "weight$", agreeing=False)
    return Damage({name: lambda rank: s.read(name)})


def forget_bias(s: Specimen) -> Damage:
    name = _with_copies(s, "bias$", agreeing=False)
    return Damage({name: lambda rank: s.read(name)})


def reverse_ranks(s: Specimen) -> Damage:
    name = _with_copies(s, "", agreeing=False)
    return Damage({name: lambda rank: s.read(name, s.ranks - 1 - rank)})


def spoil_replica(s: Specimen) -> Damage:
    name = _with_copies(s, "", agreeing=True)
    return s.fill(name, np.s_[..., s.shape(name)[-1] // 2 :], 0, only_rank=s.random.randrange(s.ranks))


def deal_kv_heads(s: Specimen) -> Damage:
    """With more ranks than KV heads, rank r gets head r mod K where neighbours should share one."""
    require(s.ranks > kv_heads(s))
    name = s.choose(s.weights(QKV))
    q, k, _ = qkv_rows(s, name)

    def piece(rank: int) -> Array:
        holder = rank % kv_heads(s) * (s.ranks // kv_heads(s))
        return np.concatenate([s.read(name, rank)[q], s.read(name, holder)[k[0] :]])

    return Damage({name: piece})


def cut_kv_heads(s: Specimen) -> Damage:
    require(s.ranks > kv_heads(s))
    name = s.choose(s.weights(QKV))
    q, k, v = qkv_rows(s, name)
    copies = s.ranks // kv_heads(s)
    lanes = np.array_split(np.arange(head_size(s)), copies)

    def piece(rank: int) -> Array:
        own = lanes[rank % copies]
        return np.take(s.read(name, rank), np.concatenate([q, k[own], v[own]]), 0)

    return Damage({name: piece})
