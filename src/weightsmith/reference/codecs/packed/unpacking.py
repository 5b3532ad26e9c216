"""A quantised checkpoint with one float32 tensor in place of each module's codes and scales."""

from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from functools import cached_property, partial
from typing import Any

from msgspec import structs
from torch import Tensor

from weightsmith.checkpoint.config import Config
from weightsmith.checkpoint.contents import Checkpoint
from weightsmith.checkpoint.packing.forms import Member
from weightsmith.checkpoint.packing.modules import Flaw, PackedModule, Packing, find_packing
from weightsmith.checkpoint.packing.statements import AFFINE_KEY
from weightsmith.checkpoint.quantization import SCHEME_KEY, read_quantization
from weightsmith.checkpoint.quantization_signs import as_plain, holds_codes
from weightsmith.checkpoint.ranks import ONLY_RANK
from weightsmith.checkpoint.side_files import QUANTIZATION_NAMES
from weightsmith.checkpoint.tensors import StoredTensor
from weightsmith.reference.codecs.packed.catalogue import terms_of
from weightsmith.reference.computed import computed, turned_rows
from weightsmith.reference.storage import read_tensor
from weightsmith.support.errors import InputError

_OF_INPUTS = (Member.INPUT_SCALE, Member.INPUT_ZERO)


@dataclass(frozen=True, kw_only=True)
class Unpacked(Checkpoint):
    packing: Packing

    @property
    def activation_scales(self) -> list[str]:
        """Those of inputs and of the cache. They stay among the tensors, and no equation reads them."""
        modules = self.packing.modules.values()
        own = (module.parts[part].name for module in modules for part in _OF_INPUTS if part in module.parts)
        return [*own, *self.packing.cache_scales]

    @cached_property
    def spare(self) -> set[str]:
        """What a source need not have. Some quantisers give every module a bias of zeros, and loaders pass over it."""
        biases = (self.tensors.get(f"{module.name}.bias") for module in self.packing.modules.values())
        return {*self.activation_scales, *(bias.name for bias in biases if bias and not read_tensor(bias).any())}


def readable(checkpoint: Checkpoint) -> Checkpoint:
    """Unpacked, unless its codes and scales are of the kinds that layouts bind as weights."""
    if checkpoint.rank_files or not holds_codes(checkpoint.tensors) or _is_bound_as_stored(checkpoint):
        return checkpoint
    return unpacked(checkpoint)


def dequantized(checkpoint: Checkpoint) -> Checkpoint:
    """With no trace of its quantisation."""
    if not isinstance(found := unpacked(checkpoint), Unpacked):
        return checkpoint
    scales = {*found.activation_scales}
    table = {name: tensor for name, tensor in found.tensors.items() if name not in scales}
    side_files = {name: file for name, file in found.side_files.items() if name not in QUANTIZATION_NAMES}
    plain = Checkpoint(**_fields(found))
    return replace(plain, ranks={ONLY_RANK: table}, optional_config=as_plain(found.config), side_files=side_files)


def unpacked(checkpoint: Checkpoint) -> Checkpoint:
    """As it is, if no tensor is quantised."""
    packing = None if isinstance(checkpoint, Unpacked) else find_packing(checkpoint)
    if packing is None or not (packing.modules or packing.flaws):
        return checkpoint
    stray = {flaw.weight: flaw for flaw in _stray_indices(packing)}
    modules = {weight: module for weight, module in packing.modules.items() if weight not in stray}
    packing = structs.replace(packing, modules=modules, flaws=[*packing.flaws, *stray.values()])
    result = Unpacked(**_fields(checkpoint), packing=packing)
    gone = packing.tensors - {*result.activation_scales}
    table = {name: tensor for name, tensor in checkpoint.tensors.items() if name not in gone}
    table |= {weight: _decoded(module) for weight, module in modules.items()}
    return replace(result, ranks={ONLY_RANK: table}, optional_config=_with_one_key(checkpoint.config, packing))


def _fields(checkpoint: Checkpoint) -> dict[str, Any]:
    return {field.name: getattr(checkpoint, field.name) for field in fields(Checkpoint)}


def _is_bound_as_stored(checkpoint: Checkpoint) -> bool:
    try:
        scheme = read_quantization(checkpoint.config)
    except InputError:
        return False
    inverses = [tensor for name, tensor in checkpoint.tensors.items() if name.endswith(".weight_scale_inv")]
    in_blocks = scheme is not None and scheme.fp8 is not None and scheme.fp8.strategy == "block"
    return scheme is not None and (in_blocks or not inverses or any(tensor.shape for tensor in inverses))


def _stray_indices(packing: Packing) -> Iterator[Flaw]:
    for weight, module in packing.modules.items():
        if stored := module.parts.get(Member.GROUPS):
            index, size = read_tensor(stored), module.scheme.group or module.shape[-1]
            if not 0 <= index.min() <= index.max() < (count := -(module.shape[-1] // -size)):
                explanation = f"runs from {int(index.min())} to {int(index.max())}, and there are {count} groups"
                yield Flaw(weight, stored.name, explanation, False, tuple(each.name for each in module.parts.values()))


def _decoded(module: PackedModule) -> StoredTensor:
    rows = partial(_values, module)
    read = turned_rows(rows, module.shape[-2]) if module.turned else rows
    return computed(module.weight, module.plain_shape, module.parts[Member.CODES].store.path, read)


def _values(module: PackedModule, expert: int, start: int, stop: int) -> Tensor:
    return terms_of(module, expert, start, stop).values()


def _with_one_key(config: Config, packing: Packing) -> Config:
    """MLX's own key goes by the usual name, so that it is compared as a scheme and not as a setting."""
    if packing.statements[0].key != AFFINE_KEY:
        return config
    raw = {key: value for key, value in config.raw.items() if key != AFFINE_KEY}
    return Config.of(raw | {SCHEME_KEY: config.raw.get(AFFINE_KEY)}, config.path)
