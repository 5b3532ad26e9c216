"""Rows, modules and experts that were quantised well and put in the wrong place."""

import re
from collections.abc import Callable
from functools import reduce
from operator import or_

import numpy as np

from weightsmith.checkpoint.tensors import Array
from weightsmith.gate.faults.quantized.modules import (
    Module,
    any_module,
    blaming,
    endings,
    module_names,
    open_module,
    rewrite,
)
from weightsmith.gate.faults.specimen import Damage, Specimen, require


def _move_rows(s: Specimen, module: Module, order: Callable[[Array], Array]) -> Damage:
    rows = order(np.arange(len(module.codes.read()))).ravel()
    return rewrite(s, module, module.by_row, lambda grid: grid[rows])


def _two_swapped(s: Specimen, items: Array) -> Array:
    pair = s.random.sample(range(len(items)), 2)
    items[pair] = items[pair[::-1]]
    return items


def swap_rows(s: Specimen) -> Damage:
    return _move_rows(s, any_module(s), lambda rows: _two_swapped(s, rows))


def zero_row(s: Specimen) -> Damage:
    module = any_module(s)
    row = s.random.randrange(len(module.codes.read()))

    def zeroed(grid: Array) -> Array:
        grid[row] = 0
        return grid

    fields = [module.scales, module.offsets] if module.scales in module.by_row else [module.codes]
    return rewrite(s, module, fields, zeroed)


def permute_rope(s: Specimen) -> Damage:
    module = any_module(s, r"\.[qk]_proj$")
    size = s.setting("head_dim") or s.setting("hidden_size") // s.setting("num_attention_heads")
    require(len(module.codes.read()) % size == 0)
    return _move_rows(s, module, lambda rows: rows.reshape(-1, 2, size // 2).swapaxes(1, 2))


def _exchange(s: Specimen, first: str, others: list[str]) -> Damage:
    def shapes(name: str) -> dict[str, object]:
        # bitsandbytes' JSON varies in length.
        return {end: "quant_state" in end or s.shape(name + end) for end in endings(s, name)}

    wanted = shapes(first)
    second = s.choose([name for name in others if name != first and shapes(name) == wanted])
    return reduce(or_, (s.exchange(first + end, second + end) for end in wanted), blaming(s, first, second))


def _exchange_with_sibling(s: Specimen, siblings: dict[str, str]) -> Damage:
    first = s.choose(module_names(s, rf"\.({'|'.join(siblings)})$"))
    parent, _, own = first.rpartition(".")
    return _exchange(s, first, [f"{parent}.{siblings[own]}"])


def exchange_gate_and_up(s: Specimen) -> Damage:
    if not (fused := module_names(s, r"\.gate_up_proj$")):
        return _exchange_with_sibling(s, {"gate_proj": "up_proj", "w1": "w3"})
    module = open_module(s, s.choose(fused))
    if module.scale_name.endswith("_scales"):  # these alternate row by row
        return _move_rows(s, module, lambda rows: rows ^ 1)
    return _move_rows(s, module, lambda rows: rows.reshape(module.experts, 2, -1)[:, ::-1])


def exchange_k_and_v(s: Specimen) -> Damage:
    return _exchange_with_sibling(s, {"k_proj": "v_proj"})


def _exchange_by_number(s: Specimen, place: str) -> Damage:
    """Two modules whose names differ only in the first number that this pattern matches."""
    first = s.choose(module_names(s, place))
    before, after = re.split(place, first, maxsplit=1)
    return _exchange(s, first, module_names(s, f"^{re.escape(before)}{place}{re.escape(after)}$"))


def exchange_across_layers(s: Specimen) -> Damage:
    return _exchange_by_number(s, r"\.\d+\.")


def exchange_experts(s: Specimen) -> Damage:
    if module_names(s, apart := r"experts\.\d+\."):
        return _exchange_by_number(s, apart)
    module = any_module(s, r"\.(experts|switch_mlp)\.")
    require(module.experts > 1)
    return _move_rows(s, module, lambda rows: _two_swapped(s, rows.reshape(module.experts, -1)))
