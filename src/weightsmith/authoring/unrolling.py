"""Unrolls a recipe to look at it, without planning a conversion."""

from collections.abc import Collection, Iterator

from weightsmith.checkpoint.config import Config
from weightsmith.plan.expansion import Candidates, Expansion, expand, root_scope
from weightsmith.recipe.loading import Recipe


def unroll(
    recipe: Recipe, config: Config | None, stored: Collection[str], dtype: str = "BF16"
) -> tuple[Expansion, Expansion]:
    """The recipe in the forms that fit the `stored` names best, and the rules of the other forms."""
    others = Expansion()

    def choose(key: str, candidates: Candidates) -> tuple[str, Expansion]:
        forms = list(candidates)
        best = max(forms, key=lambda form: sum(name in stored for name, _ in reads(form[1])))
        for form in forms:
            if form is not best:
                others.extend(form[1])
        return best

    return expand(recipe, root_scope(config, dtype), dtype, choose), others


def reads(expansion: Expansion) -> Iterator[tuple[str, str]]:
    """Each source's name, and the place of its rule."""
    return ((name, m.where) for m in expansion.mappings for part in m.sources for name in part.names)


def writes(expansion: Expansion) -> Iterator[tuple[str, str]]:
    yield from ((name, m.where) for m in expansion.mappings for part in m.targets for name in part.names)
    yield from ((filled.name, filled.where) for filled in expansion.fills)
