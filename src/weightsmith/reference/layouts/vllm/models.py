"""vLLM's layouts as wholes: which model each holds, and what goes for all its blocks."""

import re
from collections.abc import Mapping
from dataclasses import replace

from msgspec import structs

from weightsmith.reference.binding import Binding
from weightsmith.reference.by_role import BindBlock, BundledLayout, bind_blocks, module_of
from weightsmith.reference.layouts.vllm.blocks import BLOCKS, BLOCKS_0_8
from weightsmith.reference.layouts.vllm.experts import add_unused_input_scales
from weightsmith.reference.layouts.vllm.heads import tie_head
from weightsmith.reference.layouts.vllm.overrides import overrides_for
from weightsmith.reference.layouts.vllm.parallel import place_experts, place_stages
from weightsmith.reference.model import Block
from weightsmith.reference.settings import UnusableSetting
from weightsmith.reference.weight import Weight
from weightsmith.support.errors import InputError
from weightsmith.support.folding import summary

_AROUND_THE_LAYER = ("draft.", "vocabulary.", "norm.token", "norm.hidden", "norm.final")


def vllm(binding: Binding) -> None:
    _main_model(binding, "vllm", BLOCKS)
    place_stages(binding)
    _finish(binding, overrides_for(binding).names)


def vllm_0_8(binding: Binding) -> None:
    _main_model(binding, "vllm-0.8", BLOCKS_0_8)
    tie_head(binding, shared=True)


def vllm_mtp(binding: Binding) -> None:
    drafts, overrides = [block for block in binding.model.blocks if block.draft], overrides_for(binding)
    if not drafts:
        raise InputError(f"{binding.config.config.path}: announces no draft layer, so there is no draft model.")
    binding.leave_out(binding.stored.keys() - {weight.name for block in drafts for weight in block.weights})
    _sharded_state(binding, "vllm-mtp", BLOCKS)
    _renumber(binding, drafts)
    if not any(stored.parts[0].experts for stored in binding.tensors()):  # The flags are then the main model's.
        binding.parallelism = structs.replace(binding.parallelism, ep=False, redundant_experts=0)
    _finish(binding, overrides.draft_names, ties=overrides.draft_ties)


def _main_model(binding: Binding, name: str, blocks: Mapping[str, BindBlock]) -> None:
    binding.leave_out(weight.name for block in binding.model.blocks if block.draft for weight in block.own)
    _sharded_state(binding, name, blocks)


def _sharded_state(binding: Binding, name: str, blocks: Mapping[str, BindBlock]) -> None:
    binding.sharded = binding.scale_for_each_part = binding.omits_on_purpose = binding.needs_rank_files = True
    overrides = overrides_for(binding)
    if homeless := [weight for weight in binding.stored if re.fullmatch(overrides.lacks, weight)]:
        raise UnusableSetting(
            f"{binding.config.config.path}: vLLM's sharded_state has no place for {summary(homeless, 2)}, so no "
            "such folder can be this model. Have vLLM load the hf layout."
        )
    bind_blocks(binding, name, blocks)
    for stored in list(binding.tensors()):
        first = stored.parts[0]
        float32 = overrides.float32.get(first.role) or overrides.float32.get(first.role.partition(".")[0])
        cut = (replace(first, runs=()),) if first.role.removesuffix(".bias") in overrides.cut_whole else stored.cut
        if float32 or cut:
            binding.put(replace(stored, float32=float32 or stored.float32, cut=cut))
    for exception in overrides.exceptions:
        exception(binding)


def _finish(binding: Binding, names: Mapping[str, str], ties: bool = True) -> None:
    binding.rename(names)
    tie_head(binding, ties)
    add_unused_input_scales(binding)
    place_experts(binding)


def _renumber(binding: Binding, drafts: list[Block]) -> None:
    """A draft with an input of its own is numbered on from the main model's layers, and its layer is `mtp_block`."""
    layers = {weight.name: block.layer for block in drafts for weight in block.own}
    modules = {layers[w.name]: module_of(w, 2) for block in drafts for w in block.own if w.role == "draft.input"}

    def renamed(name: str, weight: Weight | None) -> str:
        if weight is None or layers.get(weight.name) not in modules:
            return name
        published = modules[layers[weight.name]]
        inner = "" if weight.role.startswith(_AROUND_THE_LAYER) else ".mtp_block"
        return f"{published.rpartition('.')[0]}.{layers[weight.name]}{inner}{name.removeprefix(published)}"

    for stored in list(binding.tensors()):
        binding.put(replace(stored, name=renamed(stored.name, stored.parts[0])))
    binding.buffers = [replace(buffer, name=renamed(buffer.name, buffer.beside)) for buffer in binding.buffers]


LAYOUTS = {
    "vllm": BundledLayout(vllm),
    "vllm-mtp": BundledLayout(vllm_mtp),
    "vllm-0.8": BundledLayout(vllm_0_8, only=["Plamo2ForCausalLM"]),
}
