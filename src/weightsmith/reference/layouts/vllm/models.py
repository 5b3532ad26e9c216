"""vLLM's layouts as wholes: which model each holds, and what goes for all its blocks."""

from collections.abc import Mapping
from dataclasses import replace

from weightsmith.reference.binding import Binding
from weightsmith.reference.by_role import BindBlock, BundledLayout, bind_blocks, module_of
from weightsmith.reference.layouts.vllm.blocks import BLOCKS, BLOCKS_0_8
from weightsmith.reference.layouts.vllm.overrides import overrides_for
from weightsmith.reference.layouts.vllm.parallel import place_experts, place_stages
from weightsmith.reference.model import Block
from weightsmith.reference.weight import EMBEDDING_ROLE, HEAD_ROLE, Weight
from weightsmith.support.errors import InputError

_ORDINARY_LAYER = ("attention.", "mlp.", "norm.attention", "norm.mlp")


def vllm(binding: Binding) -> None:
    _main_model(binding, "vllm", BLOCKS)
    place_experts(binding)
    place_stages(binding)


def vllm_0_8(binding: Binding) -> None:
    _main_model(binding, "vllm-0.8", BLOCKS_0_8)


def vllm_mtp(binding: Binding) -> None:
    drafts = [block for block in binding.model.blocks if block.draft]
    if not drafts:
        raise InputError(f"{binding.config.config.path}: announces no draft layer, so there is no draft model.")
    main = [weight for block in binding.model.blocks if not block.draft for weight in block.own]
    binding.leave_out(weight.name for weight in main if weight.role not in (EMBEDDING_ROLE, HEAD_ROLE))
    _sharded_state(binding, "vllm-mtp", BLOCKS, one_process=False)
    _renumber(binding, drafts)


def _main_model(binding: Binding, name: str, blocks: Mapping[str, BindBlock]) -> None:
    binding.leave_out(weight.name for block in binding.model.blocks if block.draft for weight in block.own)
    _sharded_state(binding, name, blocks, one_process=binding.parallelism.pp == 1)


def _sharded_state(binding: Binding, name: str, blocks: Mapping[str, BindBlock], one_process: bool) -> None:
    """Where a tied embedding and head share memory, they are saved once, under the head's name."""
    binding.sharded = binding.scale_for_each_part = binding.omits_on_purpose = True
    bind_blocks(binding, name, blocks)
    float32 = overrides_for(binding).float32
    for stored in list(binding.tensors()) if float32 else ():
        role = stored.parts[0].role
        if wanted := float32.get(role) or float32.get(role.partition(".")[0]):
            binding.put(replace(stored, float32=wanted))
    embedding, head = (binding.model.with_role(role).name for role in (EMBEDDING_ROLE, HEAD_ROLE))
    if binding.tied and one_process:
        binding.put(replace(binding.stored[embedding], name=head))
    elif binding.tied and {embedding, head} <= binding.headers.keys():
        binding.copies[head] = embedding
    binding.needs_rank_files = True


def _renumber(binding: Binding, drafts: list[Block]) -> None:
    """vLLM numbers a draft on from the main model's layers, and puts its ordinary layer under `mtp_block`."""
    layers = {weight.name: block.layer for block in drafts for weight in block.own}
    modules = {layers[w.name]: module_of(w, 2) for block in drafts for w in block.own if w.role == "draft.input"}

    def renamed(name: str, weight: Weight | None) -> str:
        if weight is None or weight.name not in layers:
            return name
        published, inner = modules[layers[weight.name]], ".mtp_block" if weight.role.startswith(_ORDINARY_LAYER) else ""
        return f"{published.rpartition('.')[0]}.{layers[weight.name]}{inner}{name.removeprefix(published)}"

    for stored in list(binding.tensors()):
        binding.put(replace(stored, name=renamed(stored.name, stored.parts[0])))
    binding.buffers = [replace(buffer, name=renamed(buffer.name, buffer.beside)) for buffer in binding.buffers]


LAYOUTS = {
    "vllm": BundledLayout(vllm),
    "vllm-mtp": BundledLayout(vllm_mtp),
    "vllm-0.8": BundledLayout(vllm_0_8, only=["Plamo2ForCausalLM"]),
}
