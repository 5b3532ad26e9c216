"""Faults in the codes, the zero points and the index of groups."""

from functools import reduce
from operator import or_

import numpy as np

from weightsmith.checkpoint.tensors import Array
from weightsmith.gate.faults.quantized.fields import reordered
from weightsmith.gate.faults.quantized.modules import (
    AWQ_ORDER,
    Module,
    any_module,
    blaming,
    module_names,
    open_module,
    rewrite,
)
from weightsmith.gate.faults.quantized.schemes import declare_reordering
from weightsmith.gate.faults.specimen import Damage, Specimen, require


def _reorder(s: Specimen, order: tuple[int, ...]) -> Damage:
    module = any_module(s)
    require(32 // module.bits % len(order) == 0 and module.bits in (2, 4))
    if s.names(r"\.qweight$") and not module.index:  # AWQ packs outputs together
        return rewrite(s, module, [module.codes, module.zeros], lambda grid: reordered(grid.T, order).T)
    require(module.codes.read().shape[1] % len(order) == 0)
    return rewrite(s, module, [module.codes], lambda grid: reordered(grid, order))


def swap_nibbles(s: Specimen) -> Damage:
    return _reorder(s, (1, 0))


def reverse_words(s: Specimen) -> Damage:
    return _reorder(s, tuple(range(7, -1, -1)))


def confuse_awq_order(s: Specimen) -> Damage:
    return _reorder(s, s.choose([AWQ_ORDER, tuple(np.argsort(AWQ_ORDER).tolist())]))


def confuse_signedness(s: Specimen) -> Damage:
    module = any_module(s)
    require(module.integers)
    return rewrite(s, module, [module.codes], lambda grid: grid ^ (1 << module.bits - 1))


def _shift_zeros(s: Specimen, module: Module, by: int) -> Damage:
    require(module.zeros)
    return rewrite(s, module, [module.zeros], lambda grid: grid + by)


def shift_zeros(s: Specimen) -> Damage:
    return _shift_zeros(s, any_module(s), s.choose([-1, 1]))


def shift_every_zero(s: Specimen) -> Damage:
    return reduce(or_, (_shift_zeros(s, open_module(s, name), 1) for name in module_names(s)), Damage())


def shift_codes(s: Specimen) -> Damage:
    """How a zero point that is off by one shows in a format that stores none."""
    module = any_module(s)
    require(module.integers and not module.zeros)
    return rewrite(s, module, [module.codes], lambda grid: np.maximum(grid - 1, 0))


def centre_zeros(s: Specimen) -> Damage:
    module = any_module(s)
    require(module.zeros and np.ptp(module.zeros.read()))
    return rewrite(s, module, [module.zeros], lambda grid: np.full_like(grid, 1 << module.bits - 1))


def move_one_code(s: Specimen, steps: int) -> Damage:
    module = any_module(s)
    require(module.integers and 2 * steps <= 1 << module.bits)

    def moved(grid: Array) -> Array:
        place = s.random.randrange(len(grid)), s.random.randrange(grid.shape[1])
        grid[place] += steps if grid[place] < 1 << module.bits - 1 else -steps
        return grid

    return rewrite(s, module, [module.codes], moved)


def _index(s: Specimen, in_order: bool) -> tuple[str, Damage]:
    module = any_module(s)
    index = s.choose([module.index] if module.index else [])
    require(np.ptp(s.read(index)) and bool((np.diff(s.read(index)) >= 0).all()) == in_order)
    return index, blaming(s, module.name)


def reset_index(s: Specimen) -> Damage:
    index, blame = _index(s, in_order=False)
    return s.edit(index, np.sort) | blame


def drop_index(s: Specimen) -> Damage:
    index, blame = _index(s, in_order=False)
    return Damage({index: None}) | blame


def shuffle_index(s: Specimen) -> Damage:
    """The codes were sorted by group, and the index was not."""
    index, blame = _index(s, in_order=True)
    return s.edit(index, np.random.default_rng(s.random.getrandbits(32)).permutation) | blame | declare_reordering(s)
