"""Refuses a plan as a whole: for a rank count that does not fit, or an output out of all proportion."""

from collections.abc import Callable, Sequence

from weightsmith.checkpoint.contents import Checkpoint
from weightsmith.plan.expansion import recipe_scope
from weightsmith.plan.mapping import Mapping
from weightsmith.plan.model import Output
from weightsmith.recipe.limits import MAX_GROWTH_BYTES, MAX_GROWTH_FACTOR, MAX_RANKS
from weightsmith.recipe.loading import Recipe
from weightsmith.recipe.scope import Scope
from weightsmith.support.errors import InputError


def check_rank_count(
    location: str, recipe: Recipe, mappings: Sequence[Mapping], scope_for: Callable[[int], Scope], ranks: int
) -> None:
    parts = {part for mapping in mappings if mapping.shard for part in mapping.shard.parts}
    condition, where = recipe.spec.tensor_parallel, recipe.document.at("tensor_parallel")
    possible = [1] + [
        count
        for count in range(2, MAX_RANKS + 1)
        if all(part.accepts(count) for part in parts) and recipe_scope(recipe, scope_for(count)).holds(condition, where)
    ]
    if ranks not in possible:
        raise InputError(
            f"{location}: this model cannot be split over {ranks} ranks in the {recipe.spec.target} layout; "
            f"the rank counts that it can take are {', '.join(map(str, possible))}"
        )


def check_growth(checkpoint: Checkpoint, outputs: Sequence[Output]) -> None:
    given = sum(tensor.nbytes for rank in checkpoint.ranks for tensor in rank.values())
    limit = MAX_GROWTH_FACTOR * given + MAX_GROWTH_BYTES
    if (total := sum(output.whole.nbytes for output in outputs)) > limit:
        largest = max(outputs, key=lambda output: output.whole.nbytes)
        raise InputError(
            f"{largest.rule}: {largest.name} would be {list(largest.whole.shape)}, and the output {total} bytes; "
            f"the limit for {given} bytes of input is {limit}"
        )
