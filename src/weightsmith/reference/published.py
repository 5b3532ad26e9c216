"""Helpers for a family to say what is particular to its published checkpoint."""

import re
from collections.abc import Mapping, Sequence

from weightsmith.reference.binding import Binding
from weightsmith.reference.by_role import members_of, module_of

FUSED_EXPERTS = {"experts.gate_up_proj": ("gate", "up"), "experts.down_proj": ("down",)}


def ignore_layers(binding: Binding, layers: range) -> None:
    if layers:
        binding.ignore(rf"model\.layers\.({'|'.join(map(str, layers))})\..*")


def packed_experts(binding: Binding, forms: Mapping[str, Sequence[str]], default: bool) -> None:
    """Bind the packed form in each layer that has it. `default` decides where a layer has neither form."""
    separate = {found[1] for name in binding.headers if (found := re.match(r"(.*)\.experts\.\d+\.", name))}
    for members in filter(None, (members_of(block).get("experts") for block in binding.model.blocks)):
        at = module_of(members["gate"], 4)
        if at not in separate and (default or any(f"{at}.{name}" in binding.headers for name in forms)):
            for name, parts in forms.items():
                binding.hold(f"{at}.{name}", *members.all(*parts))
