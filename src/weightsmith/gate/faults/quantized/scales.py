"""Faults in the scales."""

import re

import numpy as np

from weightsmith.checkpoint.tensors import Array
from weightsmith.gate.faults.quantized.modules import any_module, blaming, module_names, open_module, rewrite
from weightsmith.gate.faults.specimen import Damage, Specimen, require


def multiply(s: Specimen, factor: float) -> Damage:
    module = any_module(s)
    exponents = s.checkpoint.tensors[module.scale_name].dtype == "U8" and not module.scale_name.endswith("absmax")
    require(not exponents or np.log2(factor).is_integer())
    return rewrite(s, module, [module.overall or module.scales], lambda grid: grid * factor)


def invert(s: Specimen) -> Damage:
    module = any_module(s)
    return rewrite(s, module, [module.overall or module.scales], lambda grid: 1 / np.where(grid == 0, 1, grid))


def transpose(s: Specimen) -> Damage:
    module = any_module(s)
    return rewrite(s, module, [module.scales], lambda grid: grid.T.reshape(grid.shape))


def take_from_another_layer(s: Specimen) -> Damage:
    module = any_module(s, r"\.\d+\.")
    twins = module_names(s, "^" + re.sub(r"\d+", r"\\d+", re.escape(module.name), count=1) + "$")
    theirs = open_module(s, s.choose([name for name in twins if name != module.name])).scales.read()
    ours = module.scales.read()
    # A lone scale may be all but the same in two layers.
    require(theirs.shape == ours.shape and np.linalg.norm(theirs - ours) > 0.1 * np.linalg.norm(ours))
    return rewrite(s, module, [module.scales], lambda grid: theirs)


def multiply_one(s: Specimen, factor: float) -> Damage:
    module = any_module(s)
    scales = module.scales.read()
    place = s.choose(np.flatnonzero(scales).tolist())

    def changed(grid: Array) -> Array:
        grid.flat[place] *= factor
        return grid

    if module.overall and factor > 1:  # FP8 scales fill their range, so most cannot grow
        place = int(np.where(scales == 0, np.inf, scales).argmin())
    return rewrite(s, module, [module.scales, module.offsets if factor == 0 else None], changed)


def drop(s: Specimen) -> Damage:
    module = any_module(s)
    return Damage({module.scale_name: None}) | blaming(s, module.name)


def negate_offsets(s: Specimen) -> Damage:
    module = any_module(s)
    require(module.offsets)
    return rewrite(s, module, [module.offsets], np.negative)


def spoil_activation_scale(s: Specimen) -> Damage:
    name = s.choose(s.names(r"\.(input(_global)?|k|v)_scale$"))
    return s.fill(name, ..., s.choose([0, np.nan])) | Damage(akin=(name.rpartition(".")[0],))
