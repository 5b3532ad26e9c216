"""Prepares a checkpoint that keeps its layout. No recipe will hold it to any names, so a wrong start is caught here."""

from contextlib import suppress

from weightsmith.checkpoint.contents import Checkpoint
from weightsmith.checkpoint.prefixes import align_names, unwrap
from weightsmith.plan.survey import likeliest_layout, names_by_layout
from weightsmith.recipe.library import family_of, recipes_of
from weightsmith.recipe.parts import FamilyFiles
from weightsmith.support.errors import InputError


def prepare_export(checkpoint: Checkpoint, layout: str, *, stated: bool) -> Checkpoint:
    """The checkpoint without its trainer's prefixes. `stated` is whether the user or a manifest gave the layout."""
    checkpoint = unwrap(checkpoint)
    if (family := bundled_family(checkpoint)) is None:
        return checkpoint
    names, _ = names_by_layout(checkpoint, recipes_of(family))
    # Known names also show a `model.` too many, which a wrapper such as a Lightning module leaves.
    checkpoint = align_names(checkpoint, names.get(layout, ()), may_add=False)
    if not stated and (likeliest := likeliest_layout(checkpoint, names)) not in (None, layout):
        raise InputError(
            f"{checkpoint.location}: its names are those of the {likeliest} layout, so a plain copy would not load as "
            f"{layout}. Add --from {likeliest}; or --from {layout} to keep the names all the same."
        )
    return checkpoint


def bundled_family(checkpoint: Checkpoint) -> FamilyFiles | None:
    with suppress(InputError):  # An export needs neither a config nor an architecture.
        return family_of(checkpoint.config)
    return None
