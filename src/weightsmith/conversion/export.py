"""Prepares a checkpoint that keeps its layout. No recipe will hold it to any names, so a wrong start is caught here."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace

from msgspec import structs

from weightsmith.checkpoint.contents import Checkpoint
from weightsmith.checkpoint.layout_names import MLX
from weightsmith.checkpoint.prefixes import align_names, unwrap
from weightsmith.plan.publishing.by_recipe import recipe_for
from weightsmith.plan.stages.exporting import is_state_dict
from weightsmith.plan.survey import likeliest_layout, names_by_layout
from weightsmith.recipe.library import recipes_of
from weightsmith.recipe.parts import FamilyFiles, bundled_family_of
from weightsmith.support.errors import InputError
from weightsmith.support.folding import summary


def prepare_export(checkpoint: Checkpoint, layout: str, *, stated: bool) -> Checkpoint:
    """The checkpoint without its trainer's prefixes. `stated` is whether the user or a manifest gave the layout."""
    checkpoint = unwrap(checkpoint)
    if stated and checkpoint.training:
        checkpoint = replace(checkpoint, training=structs.replace(checkpoint.training, taken_as_it_is=True))
    if (family := bundled_family(checkpoint)) is None:
        return checkpoint
    names: dict[str, list[str]] = {}
    if is_state_dict(checkpoint):  # Only its own layout's names are needed, and each recipe takes time to compose.
        names, _ = names_by_layout(checkpoint, filter(None, [recipe_for(checkpoint.config)]))
    if layout not in names:
        names, _ = names_by_layout(checkpoint, recipes_of(family))
    # Known names also show a `model.` too many, which a wrapper such as a Lightning module leaves.
    checkpoint = align_names(checkpoint, names.get(layout, ()), may_add=False)
    if is_state_dict(checkpoint):  # Publishing it holds it to the model's names.
        return checkpoint
    if not stated and (likeliest := likeliest_layout(checkpoint, names)) not in (None, layout):
        raise InputError(
            f"{checkpoint.location}: its names are those of the {likeliest} layout, so a plain copy would not load as "
            f"{layout}. Add --from {likeliest}; or --from {layout} to keep the names all the same."
        )
    if not stated and (lacking := _lacking_most(checkpoint, names.get(layout, ()))):
        raise InputError(
            f"{checkpoint.location}: has other names than {checkpoint.config.architecture} loads; it lacks "
            f"{summary(lacking, 3)}. Give a --recipe for its layout; or --from {layout} to keep the names all the same."
        )
    return checkpoint


def unknown_names(checkpoint: Checkpoint) -> str | None:
    """A warning for an MLX folder that no recipe can undo. Its engine keeps the names of most models."""
    if checkpoint.own_layout != MLX or checkpoint.manifest:
        return None
    family = bundled_family(checkpoint)
    if family and any(recipe.layout == MLX for recipe in recipes_of(family, self_declared=True)):
        return None
    return (
        f"no recipe has the {MLX} layout of this architecture, so its tensors are kept as they are. The engine renames "
        "and changes those of some models: verify the result against the original"
    )


def _lacking_most(checkpoint: Checkpoint, expected: Collection[str]) -> list[str]:
    """The missing names, if over half of the modules are. Quantisers rename only a name's last part."""

    def module(name: str) -> str:
        return name.removeprefix("model.").rpartition(".")[0]

    present = set(map(module, checkpoint.tensors))
    # Experts are published in several forms, and outnumber all else.
    wanted = [name for name in expected if ".experts." not in name]
    lacking = [name for name in wanted if module(name) not in present]
    return lacking if 2 * len(lacking) > len(wanted) else []


def bundled_family(checkpoint: Checkpoint) -> FamilyFiles | None:
    with suppress(InputError):  # An export needs neither a config nor an architecture.
        return bundled_family_of(checkpoint.config.architecture)
    return None
