"""Refuses a plan as a whole: for a split that does not fit, codes that would be cut, or an output out of proportion."""

from collections.abc import Callable, Sequence

from msgspec.structs import replace

from weightsmith.checkpoint.contents import Checkpoint
from weightsmith.checkpoint.dtypes import ENCODINGS
from weightsmith.checkpoint.ranks import MAX_RANKS, Parallelism
from weightsmith.plan.expansion import Expansion, recipe_scope
from weightsmith.plan.model import Output
from weightsmith.plan.nodes import Constant, Encoded, Node
from weightsmith.plan.ranges import is_ranges
from weightsmith.plan.sharding import ShardPart
from weightsmith.recipe.limits import MAX_GROWTH_BYTES, MAX_GROWTH_FACTOR
from weightsmith.recipe.loading import Recipe
from weightsmith.recipe.scope import Scope
from weightsmith.support.errors import InputError

ScopeFor = Callable[[Parallelism], Scope]


def check_parallelism(location: str, recipe: Recipe, found: Expansion, scope_for: ScopeFor, split: Parallelism) -> None:
    if split.pp > 1:
        _check_stages(location, recipe, found, recipe_scope(recipe, scope_for(split)), split)
    # A part, such as a dense draft, is served with the options of the whole model.
    if split.ep and not recipe.spec.partial and all(mapping.experts is None for mapping in found.mappings):
        raise InputError(
            f"{location}: --ep deals experts out to the ranks, but {recipe.name} places none for this model. "
            "Leave it out; in a recipe of your own, mark the experts with `place: {experts: 0}`."
        )
    if split.tp > 1:
        _check_rank_count(location, recipe, found, scope_for, split)


def _check_stages(location: str, recipe: Recipe, found: Expansion, scope: Scope, split: Parallelism) -> None:
    if not scope.holds(recipe.spec.pipeline_parallel, recipe.document.at("pipeline_parallel")):
        raise InputError(
            f"{location}: cannot be split into {split.pp} pipeline stages, as {recipe.name} does not say that its "
            "engine loads them: which stage holds what differs between models, and has not been checked for this one."
        )
    used = {part.stage for mapping in found.mappings for part in mapping.targets}
    if empty := [stage for stage in range(split.pp) if stage not in used]:
        raise InputError(f"{location}: {recipe.name} places nothing in stage {empty[0]} of {split.pp}. Use fewer.")


def _check_rank_count(location: str, recipe: Recipe, found: Expansion, scope_for: ScopeFor, split: Parallelism) -> None:
    parts: dict[ShardPart, str] = {}
    most = MAX_RANKS
    for mapping in found.mappings:
        if split.ep and mapping.experts is not None:
            most = min(most, mapping.targets[0].shape[mapping.experts] + split.redundant_experts)
        elif mapping.shard:
            for part in mapping.shard.parts:
                parts.setdefault(part, mapping.targets[0].names[0])

    def fits(count: int) -> bool:
        if count > most or not all(part.accepts(count) for part in parts):
            return False
        scope = recipe_scope(recipe, scope_for(replace(split, tp=count)))
        return scope.holds(recipe.spec.tensor_parallel, recipe.document.at("tensor_parallel"))

    if not fits(split.tp):
        possible = [1, *filter(fits, range(2, MAX_RANKS + 1))]
        uneven = (f"{name} has a part of {p.units} pieces" for p, name in parts.items() if not p.accepts(split.tp))
        condition = f"it needs `{recipe.spec.tensor_parallel}`" if recipe.spec.tensor_parallel else "it has no ranks"
        reason = f"there are {most} experts to deal out" if split.tp > most else next(uneven, condition)
        raise InputError(
            f"{location}: this model cannot be split over {split.tp} ranks in the {recipe.spec.target} layout, as "
            f"{reason}; "
            f"the rank counts that it can take are {', '.join(map(str, possible))}"
        )


def check_growth(checkpoint: Checkpoint, outputs: Sequence[Output]) -> None:
    given = sum(tensor.nbytes for table in checkpoint.ranks.values() for tensor in table.values())
    limit = MAX_GROWTH_FACTOR * given + MAX_GROWTH_BYTES
    if (total := sum(output.whole.nbytes for output in outputs)) > limit:
        largest = max(outputs, key=lambda output: output.whole.nbytes)
        raise InputError(
            f"{largest.rule}: {largest.name} would be {list(largest.whole.shape)}, and the output {total} bytes; "
            f"the limit for {given} bytes of input is {limit}"
        )


def check_whole_blocks(outputs: Sequence[Output]) -> None:
    for output in outputs:
        if ENCODINGS[output.whole.dtype].elements > 1 and not all(
            isinstance(n, Encoded) or (is_ranges(n) and _keeps_rows(n)) for n in output.nodes
        ):
            raise InputError(
                f"{output.rule}: {output.name} is in blocks of {output.whole.dtype}, which move only in runs of whole "
                "rows. Use --dequantize."
            )


def _keeps_rows(node: Node) -> bool:
    return all(
        not isinstance(child, Constant) and child.shape[-1:] == node.shape[-1:] and _keeps_rows(child)
        for child in node.children
    )
