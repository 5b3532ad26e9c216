"""Faults in which pipeline stage holds a layer, and which rank an expert."""

import re
from functools import partial

import numpy as np

from weightsmith.checkpoint.tensors import Array
from weightsmith.gate.faults.specimen import Damage, Specimen, require

_LAYER = re.compile(r".*?\.\d+\.")


def _moved(s: Specimen, names: list[str]) -> Damage:
    stages = s.checkpoint.parallelism.pp
    require(stages > 1 and names)
    stage = s.choose([stage for stage in range(stages) if stage != s.stage_of(names[0])])
    return Damage({name: partial(s.read, name) for name in names}, stages=dict.fromkeys(names, stage))


def move_layer(s: Specimen) -> Damage:
    layer = s.choose(sorted({found[0] for found in map(_LAYER.match, s.checkpoint.tensors) if found}))
    return _moved(s, [name for name in s.checkpoint.tensors if name.startswith(layer)])


def move_final_norm(s: Specimen) -> Damage:
    return _moved(s, [name for name in s.weights("norm") if not _LAYER.match(name)])


def _stacks(s: Specimen) -> list[str]:
    """One layer's experts, with their scales, where ranks hold them whole."""
    require(s.checkpoint.parallelism.ep and s.ranks > 1)
    names = sorted(s.checkpoint.tensors)
    module = s.choose([name.partition("w2_weight")[0] for name in names if re.search(r"\.w2_weight(_packed)?$", name)])
    return [name for name in names if re.match(re.escape(module) + "w(13|2)_weight", name)]


def _redealt(s: Specimen, names: list[str], order: Array) -> Damage:
    """Slot i, counted over all ranks, gets what slot order[i] had."""

    def piece(name: str, rank: int) -> Array:
        held = [s.read(name, other) for other in range(s.ranks)]
        return np.split(np.concatenate(held)[order], np.cumsum([len(own) for own in held]))[rank]

    return Damage({name: partial(piece, name) for name in names})


def _slots(s: Specimen, name: str) -> list[int]:
    return [len(s.read(name, rank)) for rank in range(s.ranks)]


def exchange_experts_across_ranks(s: Specimen) -> Damage:
    names = _stacks(s)
    slots = _slots(s, names[0])
    order, experts = np.arange(sum(slots)), sum(slots) - s.checkpoint.parallelism.redundant_experts
    pair = [s.choose(range(slots[0])), s.choose(range(slots[0], experts))]
    order[pair] = pair[::-1]
    return _redealt(s, names, order)


def deal_experts_in_turn(s: Specimen) -> Damage:
    names = _stacks(s)
    return _redealt(s, names, np.array(sorted(range(sum(_slots(s, names[0]))), key=lambda slot: slot % s.ranks)))


def copy_wrong_spare(s: Specimen) -> Damage:
    require(s.checkpoint.parallelism.redundant_experts)
    names = _stacks(s)
    order = np.arange(sum(_slots(s, names[0])))
    order[-1] -= 1
    return _redealt(s, names, order)
