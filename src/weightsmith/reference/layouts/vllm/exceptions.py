"""What vLLM does in one model only. Each function amends what the blocks have bound."""

from collections.abc import Iterator
from dataclasses import replace

import torch

from weightsmith.reference.binding import Binding
from weightsmith.reference.by_role import module_of
from weightsmith.reference.settings import UnusableSetting
from weightsmith.reference.stored import Buffer
from weightsmith.reference.weight import EMBEDDING_ROLE, Weight


def _with_role(binding: Binding, *roles: str) -> Iterator[Weight]:
    return (w for w in binding.model.weights.values() if w.role.removesuffix(".bias") in roles)


def ungroup_heads(binding: Binding) -> None:
    """All queries come first, then the keys, then the values."""
    for weight in _with_role(binding, "attention.grouped_qkv"):
        runs = torch.arange(weight.rows).split([run.rows for run in weight.runs])
        order = torch.cat([run.view(weight.groups, -1) for run in runs], 1).flatten()
        binding.put(replace(binding.stored[weight.name], order=order, cut=weight.runs))


def unpair_rotary_rows(binding: Binding) -> None:
    """Published rows 2j and 2j + 1 of a head turn together, where vLLM's kernel turns j with j + size/2."""
    for queries in _with_role(binding, "attention.q"):
        stored = binding.stored[queries.name]
        turned = sum(part.rows for part in stored.parts[:2])
        rows = torch.arange(turned + stored.parts[2].rows)
        paired = rows[:turned].view(-1, 2, queries.rows // queries.heads // 2).mT.flatten()
        binding.put(replace(stored, order=torch.cat([paired, rows[turned:]])))


def cut_norms_by_head(binding: Binding) -> None:
    """The norms span all heads, and each rank has the gains of its own."""
    for norm in _with_role(binding, "attention.q_norm", "attention.k_norm"):
        projection = binding.model.weights[norm.name.replace("_norm.", "_proj.")]
        binding.hold(norm.name, norm, cut=(norm.run("gains", norm.rows, projection.split, projection.heads),))


def with_attention_biases(binding: Binding) -> None:
    if not any(weight.role == "attention.q.bias" for weight in binding.model.weights.values()):
        raise UnusableSetting(
            f"{binding.config.config.path}: vLLM needs attention biases in this model, and it has none."
        )


def with_cross_decoder(binding: Binding) -> None:
    """The layers that share earlier ones' keys have a second name, which sorts first."""
    layers, shared = (binding.config.used.get(key) or 0 for key in ("num_hidden_layers", "num_kv_shared_layers"))
    if shared and binding.parallelism.pp > 1:
        raise UnusableSetting(
            f"{binding.config.config.path}: vLLM cannot share keys and values between pipeline stages."
        )
    for place, layer in enumerate(range(layers - shared, layers)):
        binding.rename({rf"^model\.layers\.{layer}\.": f"model.cross_decoder.decoder_layers.{place}."})


def without_unused_tower_layers(binding: Binding) -> None:
    """It builds the tower only as far as the layer whose output it takes."""
    used = binding.config.used
    depth, taken = used["vision_config"]["num_hidden_layers"], used["vision_feature_layer"]
    built = max(index if index >= 0 else depth + 1 + index for index in (taken if isinstance(taken, list) else [taken]))
    late = [block for block in binding.model.blocks if block.stack and (block.layer or 0) >= built > 0]
    binding.do_without(weight.name for block in late for weight in block.own)


def without_tower_head(binding: Binding) -> None:
    binding.do_without(name for name in binding.stored if name.startswith("vision_tower.") and ".head." in name)


def as_an_embedder(binding: Binding) -> None:
    """It gives the last layer's states, and pools them by itself."""
    binding.do_without(name for name in binding.stored if name.startswith(("pooler.", "lm_head.")))


def with_position_ids(binding: Binding) -> None:
    at = module_of(binding.model.with_role(EMBEDDING_ROLE), 2)
    positions = binding.model.weights[f"{at}.position_embeddings.weight"].rows
    binding.buffers.append(Buffer(f"{at}.position_ids", (1, positions), 0, ("I64",), counts=True))


def in_two_stages_at_most(binding: Binding) -> None:
    """Stages between the first and the last build an embedding too."""
    if binding.parallelism.pp > 2:
        raise UnusableSetting(f"{binding.config.config.path}: vLLM's stages are known for this model only up to 2.")
