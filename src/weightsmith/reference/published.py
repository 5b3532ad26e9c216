"""Helpers for a family to say what is particular to its published checkpoint."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from weightsmith.reference import drafts
from weightsmith.reference.binding import Binding
from weightsmith.reference.by_role import members_of, module_of
from weightsmith.reference.model import Block
from weightsmith.reference.stored import Stored

FUSED_EXPERTS = {"experts.gate_up_proj": ("gate", "up"), "experts.down_proj": ("down",)}


def ignore_layers(binding: Binding, layers: range) -> None:
    if layers:
        binding.ignore(rf"model\.layers\.({'|'.join(map(str, layers))})\..*")


def packed_experts(
    binding: Binding, forms: Mapping[str, Sequence[str]], default: bool, blocks: Sequence[Block] = ()
) -> None:
    """Bind the packed form in each layer that has it. `default` decides where a layer has neither form."""
    separate = {found[1] for name in binding.headers if (found := re.match(r"(.*)\.experts\.\d+\.", name))}
    for members in (m for block in blocks or binding.model.blocks for m in members_of(block) if m.kind == "experts"):
        at = module_of(members["gate"], 4)
        if at not in separate and (default or any(f"{at}.{name}" in binding.headers for name in forms)):
            for name, parts in forms.items():
                binding.hold(f"{at}.{name}", *members.all(*parts))


def optional_drafts(binding: Binding) -> None:
    """Loaders pass over draft layers, so a published copy is compared tensor by tensor, whatever it holds.

    A source that has them whole also gives them as weights, for the folders that hold a draft in another layout.
    """
    own = [weight for block in binding.model.blocks if block.draft for weight in block.own]
    binding.compared_as_stored.update(weight.name for weight in own)
    for weight in own:  # Some releases save no tables of the draft's own, and engines then take the main model's.
        if weight.role.startswith("vocabulary.draft_") and weight.name not in binding.headers:
            shared = binding.model.with_role(weight.role.replace("draft_", ""))
            binding.put(replace(binding.stored[shared.name], parts=(weight,)))
    if binding.as_source and all(_is_there(binding, binding.stored[weight.name]) for weight in own):
        config = binding.config.config
        binding.compared_as_stored.update(name for name in binding.headers if drafts.is_draft(name, config))
    else:
        binding.leave_out(weight.name for weight in own)


def _is_there(binding: Binding, stored: Stored) -> bool:
    shape, headers = stored.local_shape(1), binding.headers
    return all(headers[n].shape == shape if n in headers else f"{n}_packed" in headers for n in stored.names())
