"""Faults that keep every value and put it in the wrong place."""

import re
from itertools import combinations

import numpy as np

from weightsmith.checkpoint.tensors import Array
from weightsmith.gate.faults.specimen import Damage, Specimen, require

GATE_UP = r"(gate_up_proj|input_linear|\.w13|\.Wi)\.weight$"
QKV = r"^(?!vision_tower).*(qkv_proj|query_key_value|Wqkv)\.weight$"
_LAYER = re.compile(r"\.(\d+)\.")


def head_size(s: Specimen) -> int:
    stated = s.setting("head_dim", "hidden_size_per_head")
    require(stated or (s.setting("hidden_size") and s.setting("num_attention_heads")))
    return int(stated or s.setting("hidden_size") // s.setting("num_attention_heads"))


def kv_heads(s: Specimen) -> int:
    heads = s.setting("num_key_value_heads", "num_attention_groups", "num_attention_heads")
    require(heads)
    return int(heads)


def qkv_rows(s: Specimen, name: str) -> list[Array]:
    """The row numbers of q, k and v on one rank."""
    rows, width = s.shape(name)[0], max(1, kv_heads(s) // s.ranks) * head_size(s)
    require(rows > 2 * width and rows % head_size(s) == 0)
    return np.split(np.arange(rows), [rows - 2 * width, rows - width])


def _reorder(s: Specimen, names: list[str], *order: Array) -> Damage:
    return s.edit(names, lambda stored: stored[np.concatenate(order)])


def _swap_halves(stored: Array, axis: int) -> Array:
    return np.roll(stored, stored.shape[axis] // 2, axis)


def _alternate_halves(stored: Array, axis: int, run: int = 1) -> Array:
    order = np.arange(stored.shape[axis]).reshape(2, -1, run).swapaxes(0, 1)
    return np.take(stored, order.ravel(), axis)


def swap_gate_and_up(s: Specimen) -> Damage:
    return s.edit(s.choose(s.weights(GATE_UP)), lambda stored: _swap_halves(stored, 0))


def swap_gate_and_up_everywhere(s: Specimen) -> Damage:
    return s.edit(s.weights(GATE_UP), lambda stored: _swap_halves(stored, 0))


def swap_experts_gate_and_up(s: Specimen) -> Damage:
    module = s.choose(s.names(r"w13_weight(_packed)?$")).removesuffix("_packed")
    with_scales = [name for name in s.names(re.escape(module)) if s.shape(name)[1:2] > (1,)]
    return s.edit(with_scales, lambda stored: _swap_halves(stored, 1))


def swap_k_and_v(s: Specimen) -> Damage:
    name = s.choose(s.weights(QKV))
    q, k, v = qkv_rows(s, name)
    return _reorder(s, [name], q, v, k)


def swap_mixer_halves(s: Specimen) -> Damage:
    return s.edit(s.choose(s.weights(r"\.in_proj\.weight$")), lambda stored: _swap_halves(stored, 0))


def swap_draft_inputs(s: Specimen) -> Damage:
    return s.edit(
        s.choose(s.weights(r"(mtp.*input_proj|eh_proj|^model\.fc)\.weight$")), lambda stored: _swap_halves(stored, 1)
    )


def alternate_gate_and_up(s: Specimen) -> Damage:
    name = s.choose(s.weights(GATE_UP + r"|w13_weight$"))
    require(s.shape(name)[-2] % 2 == 0)
    return s.edit(name, lambda stored: _alternate_halves(stored, -2))


def group_qkv_by_head(s: Specimen) -> Damage:
    name = s.choose(s.weights(QKV))
    parts = qkv_rows(s, name)
    groups = len(parts[1]) // head_size(s)
    require(len(parts[0]) % groups == 0)
    return _reorder(s, [name], *np.hstack([part.reshape(groups, -1) for part in parts]))


def group_mixer_by_head(s: Specimen) -> Damage:
    name = s.choose(s.weights(r"\.in_proj\.weight$"))
    require(s.shape(name)[0] % (2 * head_size(s)) == 0)
    return s.edit(name, lambda stored: _alternate_halves(stored, 0, head_size(s)))


def tile_instead_of_repeat(s: Specimen) -> Damage:
    name, lanes = s.choose(s.weights(r"\.(A|D)$")), head_size(s)
    rows = np.arange(s.shape(name)[0])
    require(len(rows) % lanes == 0 and np.array_equal(s.read(name), s.read(name)[rows // lanes * lanes]))
    return _reorder(s, [name], np.tile(rows[::lanes], lanes))


def _pair_rows(rows: Array, size: int, backwards: bool) -> Array:
    """Each head's rows, between half-split order and adjacent pairs."""
    require(size % 2 == 0)
    return rows.reshape((-1, size // 2, 2) if backwards else (-1, 2, size // 2)).swapaxes(1, 2).ravel()


def permute_rope(s: Specimen) -> Damage:
    name, backwards = s.choose(s.weights(QKV)), s.choose([False, True])
    q, k, v = qkv_rows(s, name)
    return _reorder(s, [name], _pair_rows(np.concatenate([q, k]), head_size(s), backwards), v)


def permute_rope_of_k(s: Specimen) -> Damage:
    name = s.choose(s.weights(QKV))
    q, k, v = qkv_rows(s, name)
    return _reorder(s, [name], q, _pair_rows(k, head_size(s), s.choose([False, True])), v)


def permute_rope_unfused(s: Specimen) -> Damage:
    name = s.choose(s.weights(r"(self_attn\.[qk]_proj|attention\.w[qk])\.weight$"))
    require(s.shape(name)[0] % head_size(s) == 0)
    return _reorder(s, [name], _pair_rows(np.arange(s.shape(name)[0]), head_size(s), s.choose([False, True])))


def _transpose(s: Specimen, square: bool) -> Damage:
    require(s.ranks == 1)
    name = s.choose([name for name in s.matrices() if (s.shape(name)[-1] == s.shape(name)[-2]) == square])
    return s.edit(name, lambda stored: stored.swapaxes(-1, -2).reshape(stored.shape))


def transpose_square(s: Specimen) -> Damage:
    return _transpose(s, square=True)


def transpose_and_reshape(s: Specimen) -> Damage:
    return _transpose(s, square=False)


def _layer(name: str) -> str:
    found = _LAYER.search(name)
    return name[: found.end()] if found else ""


def exchange_in_layer(s: Specimen) -> Damage:
    names = s.weights(re.escape(_layer(s.choose(s.weights(_LAYER.pattern)))))
    return s.exchange(*s.choose([(a, b) for a, b in combinations(names, 2) if s.shape(a) == s.shape(b)]))


def _twins(s: Specimen) -> tuple[str, str]:
    """The same weight in two layers."""
    name = s.choose(s.weights(_LAYER.pattern))
    alike = s.weights(rf"\.\d+\.{re.escape(name.removeprefix(_layer(name)))}$")
    return name, s.choose([other for other in alike if other != name and s.shape(other) == s.shape(name)])


def exchange_across_layers(s: Specimen) -> Damage:
    return s.exchange(*_twins(s))


def copy_across_layers(s: Specimen) -> Damage:
    return s.copy(*_twins(s))


def exchange_layers(s: Specimen) -> Damage:
    layers: dict[str, dict[str, tuple[int, ...]]] = {}
    for name in s.names(_LAYER.pattern):
        layers.setdefault(_layer(name), {})[name.removeprefix(_layer(name))] = s.shape(name)
    first, second = s.choose([(a, b) for a, b in combinations(layers, 2) if layers[a] == layers[b]])
    damage = Damage()
    for rest in layers[first]:
        damage |= s.exchange(first + rest, second + rest)
    return damage


def _expert_stacks(s: Specimen) -> list[str]:
    """One layer's stacked expert weights, with their scales."""
    module = s.choose(s.names(r"\.w2_weight(_packed)?$")).partition("w2_weight")[0]
    return s.names(re.escape(module) + r"w(13|2)_weight")


def sort_experts_as_text(s: Specimen) -> Damage:
    stacks = _expert_stacks(s)
    return _reorder(s, stacks, np.array(sorted(range(s.shape(stacks[0])[0]), key=str)))


def exchange_experts(s: Specimen) -> Damage:
    stacks = _expert_stacks(s)
    order = np.arange(s.shape(stacks[0])[0])
    require(len(order) > 1)
    pair = s.random.sample(range(len(order)), 2)
    order[pair] = pair[::-1]
    return _reorder(s, stacks, order)
