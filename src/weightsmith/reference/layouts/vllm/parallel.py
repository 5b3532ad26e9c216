"""Which stage vLLM gives each layer, and which rank each expert."""

import math
import re
from dataclasses import replace

from msgspec import structs

from weightsmith.checkpoint.quantization import read_quantization
from weightsmith.checkpoint.ranks import MAX_REDUNDANT_EXPERTS, Rank
from weightsmith.reference.binding import Binding
from weightsmith.reference.codecs.components import component_name
from weightsmith.reference.codecs.holding import ScaledOtherwise
from weightsmith.reference.layouts.vllm.overrides import overrides_for
from weightsmith.reference.model import Block
from weightsmith.reference.stored import Slots, Stored
from weightsmith.reference.weight import EMBEDDING_ROLE, Weight
from weightsmith.support.errors import InputError

_FOR_PICTURES = re.compile(r"(model\.)?(visual|vision_tower|multi_modal_projector)\.")


def place_stages(binding: Binding) -> None:
    stages, overrides = binding.parallelism.pp, overrides_for(binding)
    if stages == 1:
        return
    if reason := overrides.no_pipeline:
        raise _unloadable(binding, reason)
    blocks = [block for block in binding.model.blocks if not block.draft]
    owners = _stage_of_each_layer(1 + max(block.layer or 0 for block in blocks if not block.stack), stages)

    def holders(block: Block, weight: Weight) -> tuple[int, ...]:
        if block.layer is not None and not block.stack:
            return (owners[block.layer],)
        if overrides.on_every_stage:
            return tuple(range(stages))
        return (0,) if weight.role == EMBEDDING_ROLE or _FOR_PICTURES.match(weight.name) else (stages - 1,)

    stages_of = {weight.name: holders(block, weight) for block in blocks for weight in block.own}
    with_experts = {stages_of[weight.name] for block in blocks for weight in block.own if weight.experts}
    if len(set(owners)) < stages or (0 < len(with_experts) < stages and not overrides.dense_stages):
        raise _unloadable(binding, "vLLM needs a layer in each stage, and in a model with experts a layer of experts")
    binding.pipelined = True
    for stored in list(binding.tensors()):
        binding.put(replace(stored, stages=stages_of[stored.parts[0].name]))
    binding.buffers = [replace(b, stages=stages_of[b.beside.name]) if b.beside else b for b in binding.buffers]


def _stage_of_each_layer(layers: int, stages: int) -> list[int]:
    """As vLLM's `get_pp_indices`: the spare layers go to the stages before the last, counting backwards."""
    sizes = [layers // stages] * stages
    for back in range(layers % stages):
        sizes[-2 - back] += 1
    return [stage for stage, size in enumerate(sizes) for _ in range(size)]


def place_experts(binding: Binding) -> None:
    stacks = [stored for stored in binding.tensors() if stored.parts[0].experts]
    if stacks and not binding.experts_stated:
        _read_placement_from_shapes(binding, stacks[0])
    if not binding.parallelism.ep:
        _refine_expert_blocks(binding)
        return
    for stored in stacks:
        binding.put(replace(stored, slots=_slots(binding, stored.parts[0])))
    binding.buffers = [
        replace(buffer, slots=_slots(binding, buffer.beside)) if buffer.beside and buffer.beside.experts else buffer
        for buffer in binding.buffers
    ]


def _refine_expert_blocks(binding: Binding) -> None:
    """In the fp8 method, where ranks would cut blocks, vLLM takes the largest squares that fit, if 32 or more."""
    quantization = read_quantization(binding.config.config)
    scheme = quantization.fp8 if quantization and quantization.method == "fp8" else None
    if scheme is None or scheme.strategy != "block":
        return
    for stored in list(binding.tensors()):
        first = stored.stand_ins[0]
        if isinstance(stored, ScaledOtherwise) and first.experts:
            width, rest = divmod(first.columns if first.split == "columns" else first.rows, binding.ranks)
            whole = not rest and not any(size % step for size in first.shape for step in scheme.block)
            if whole and any(width % step for step in scheme.block) and (side := math.gcd(*scheme.block, width)) >= 32:
                binding.put(replace(stored, finer_block=side))


def _slots(binding: Binding, weight: Weight) -> Slots:
    """As vLLM's `determine_expert_map`, over the experts and then the spare slots, which start as copies."""
    ranks, spare = binding.parallelism.tp, binding.parallelism.redundant_experts
    physical = [*range(weight.experts), *(slot % weight.experts for slot in range(spare))]
    if len(physical) < ranks or (spare and (ranks == 1 or len(physical) % ranks)):
        raise _unloadable(binding, f"vLLM cannot deal {weight.experts} experts and {spare} spares to {ranks} ranks")
    slots = []
    for left in range(ranks, 0, -1):
        count = -(-len(physical) // left)
        slots.append(tuple(physical[:count]))
        physical = physical[count:]
    return tuple(slots)


def _read_placement_from_shapes(binding: Binding, stored: Stored) -> None:
    """Ranks that each hold fewer experts than the model has can only be expert-parallel."""
    split, experts = binding.parallelism, stored.parts[0].experts
    names = (stored.name, component_name(stored, "weight_packed"))
    held = {
        Rank(rank.tensor): table[name].shape[0]
        for rank, table in binding.tables.items()
        for name in names
        if name in table and table[name].shape
    }
    spare = sum(held.values()) - experts
    if len(held) == split.tp > 1 and max(held.values()) < experts and 0 <= spare <= MAX_REDUNDANT_EXPERTS:
        binding.parallelism = structs.replace(split, ep=True, redundant_experts=spare)
        spares = f" and {spare} redundant experts" if spare else ""
        binding.warnings.append(
            f"its ranks hold whole experts, so it was read as {binding.parallelism.flags}. "
            f"vLLM must be run with --enable-expert-parallel{spares}."
        )


def _unloadable(binding: Binding, reason: str) -> InputError:
    flags = binding.parallelism.flags
    return InputError(f"{binding.config.config.path.parent}: cannot be judged as split by {flags}: {reason}.")
