"""An MLX folder as a whole: which parts of a model it holds, its head, and its norms."""

import re
from collections.abc import Callable
from dataclasses import replace

from weightsmith.checkpoint.layout_names import MLX
from weightsmith.reference.binding import Binding
from weightsmith.reference.by_role import BundledLayout, Members, members_of
from weightsmith.reference.layouts.mlx.blocks import Modules, as_plamo
from weightsmith.reference.layouts.mlx.quirks import QUIRKS, Quirks
from weightsmith.reference.settings import UnusableSetting
from weightsmith.reference.weight import EMBEDDING_ROLE, HEAD_ROLE
from weightsmith.support.errors import InputError
from weightsmith.support.folding import summary

_FOR_PICTURES = re.compile(r"(.*\.)?(visual|vision_tower|multi_modal_projector)\..*")
_CONVOLVING = ("mamba", "mamba2", "gated_delta_net", "short_convolution")


def mlx(binding: Binding) -> None:
    config = binding.config.config
    quirks = QUIRKS[config.architecture]
    _as_its_loader_and_converter(binding)
    binding.omits_on_purpose = binding.text_only = True
    binding.do_without(filter(_FOR_PICTURES.fullmatch, binding.stored))
    binding.leave_out({weight.name for block in binding.model.blocks if block.draft for weight in block.own})
    if homeless := [name for name in binding.stored if re.fullmatch(quirks.lacks, name)]:
        raise _impossible(binding, f"has no place for {summary(homeless, 2)}")
    _bind_blocks(binding, quirks)
    for stored in list(binding.tensors()):
        binding.put(replace(stored, name=quirks.renamed(stored.name)))
    _bind_head(binding, quirks)
    binding.computed = {name for name in binding.stored if re.fullmatch(quirks.adds_one, name)}
    for name in binding.computed:
        binding.put(replace(binding.stored[name], offset=-1.0))
    binding.ignore(quirks.drops)


def _as_its_loader_and_converter(binding: Binding) -> None:
    binding.loaded_files = "model*.safetensors"
    binding.unsaved_settings = ("vision_config",)
    binding.may_be_cast = True


def _bind_blocks(binding: Binding, quirks: Quirks) -> None:
    modules = Modules(binding, quirks)
    special: dict[str, Callable[[Members], None]] = {
        "experts": modules.experts,
        "input_major_experts": modules.input_major_experts,
        "router": modules.router,
        "mlp": modules.mlp,
        "latent_attention": modules.latent_attention,
        **dict.fromkeys(_CONVOLVING, modules.convolution),
    }
    for members in (each for block in binding.model.blocks for each in members_of(block)):
        if all(weight.name in binding.stored for weight in members.values()):
            if members.kind in special:
                special[members.kind](members)
            if binding.config.config.architecture == "Plamo2ForCausalLM":
                as_plamo(binding, members)


def _bind_head(binding: Binding, quirks: Quirks) -> None:
    embedding, head = (binding.stored[binding.model.with_role(role).name] for role in (EMBEDDING_ROLE, HEAD_ROLE))
    is_stored = head.name in binding.headers
    if quirks.head == "never" and not binding.tied:
        raise _impossible(binding, "has no head but its embedding")
    if binding.tied and quirks.head != "always" and not (quirks.head == "if stored" and is_stored):
        binding.put(replace(embedding, parts=head.parts))
        if is_stored and quirks.skips_tied_head:
            binding.copies[head.name] = embedding.name


def _impossible(binding: Binding, reason: str) -> UnusableSetting:
    return UnusableSetting(f"{binding.config.config.path}: mlx-lm's model {reason}, so no MLX folder can be this one.")


def as_published(binding: Binding) -> None:
    """For an architecture that has no entry here. mlx-lm keeps the names and values of most."""
    from weightsmith.reference.streaming.published import as_transformers_loads  # It imports transformers.

    as_transformers_loads(binding)
    _as_its_loader_and_converter(binding)
    config, headers = binding.config.config, binding.headers
    expected = {name: stored.local_shape(1) for stored in binding.tensors() for name in stored.names()}
    shapes = {name: shape for name, shape in expected.items() if name not in binding.assemblies}
    known = {*expected, *binding.tolerated, *(name for each in binding.assemblies.values() for name in each.sources)}
    renamed = sorted(headers.keys() - known) if shapes.keys() - headers.keys() else []
    turned = [n for n, shape in shapes.items() if n in headers and _is_rearranged(headers[n].shape, shape)]
    if others := renamed + turned:
        raise InputError(
            f"{config.path}: cannot judge it, as the reference has no binding for the layout {MLX!r} of "
            f"{config.architecture}, and the folder holds {summary(others, 2)} otherwise than transformers does. "
            "Supply one with --plugin FILE; see docs/adding-a-model.md."
        )
    binding.warnings.append(
        f"the reference does not know mlx-lm's code for {config.architecture}, so the folder was read as transformers "
        "reads it. That shows nothing of what mlx-lm adds to a weight, or makes of the config."
    )


def _is_rearranged(found: tuple[int, ...], expected: tuple[int, ...]) -> bool:
    return found != expected and sorted(found) == sorted(expected)


LAYOUTS = {MLX: BundledLayout(mlx, only=QUIRKS, otherwise=as_published)}
