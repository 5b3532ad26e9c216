"""Looks at a recipe for one config, without planning a conversion: its names, and its warnings."""

from collections.abc import Collection, Iterable, Iterator

from weightsmith.checkpoint.config import Config
from weightsmith.checkpoint.contents import Checkpoint
from weightsmith.plan.expansion import Alternatives, Expansion, expand, root_scope
from weightsmith.recipe.loading import Recipe
from weightsmith.support.errors import InputError


def unroll(
    recipe: Recipe, config: Config | None, stored: Collection[str], dtype: str = "BF16"
) -> tuple[Expansion, Expansion]:
    """The recipe in the forms that fit the `stored` names best, and the rules of the other forms."""
    others = Expansion()

    def choose(key: str, alternatives: Alternatives) -> tuple[str, Expansion]:
        forms = list(alternatives)
        best = max(forms, key=lambda form: sum(name in stored for name, _ in reads(form[1])))
        for form in forms:
            if form is not best:
                others.extend(form[1])
        return best

    return expand(recipe, root_scope(recipe, config, dtype), dtype, choose), others


def reads(expansion: Expansion) -> Iterator[tuple[str, str]]:
    """Each source's name, and the place of its rule."""
    return ((name, m.where) for m in expansion.mappings for part in m.sources for name in part.names)


def writes(expansion: Expansion) -> Iterator[tuple[str, str]]:
    yield from ((name, m.where) for m in expansion.mappings for part in m.targets for name in part.names)
    yield from ((filled.name, filled.where) for filled in expansion.fills)


def names_by_layout(checkpoint: Checkpoint, recipes: Iterable[Recipe]) -> tuple[dict[str, list[str]], list[str]]:
    """The names that the checkpoint would have in each layout, and why some recipes cannot tell."""
    names: dict[str, list[str]] = {}
    refusals = []
    for recipe in recipes:
        try:
            expansion, _ = unroll(recipe, checkpoint.config, checkpoint.tensors)
        except InputError as error:
            refusals.append(f"{recipe.name} cannot take this config: {error}")
            continue
        for layout, places in zip(recipe.ends, (reads(expansion), writes(expansion)), strict=True):
            names[layout] = max(names.get(layout, []), [name for name, _ in places], key=len)
    return names, refusals


def likeliest_layout(checkpoint: Checkpoint, names: dict[str, list[str]]) -> str | None:
    """The layout with most of its names here, if that is more than half of them. Never a ground to convert on."""
    fits = {layout: 2 * sum(name in checkpoint.tensors for name in own) - len(own) for layout, own in names.items()}
    return max((layout for layout, fit in fits.items() if fit > 0), key=fits.__getitem__, default=None)
