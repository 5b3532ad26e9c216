"""The stage that runs a recipe in reverse. It joins the ranks first, since only the rules know how they were cut."""

from collections.abc import Mapping as ByName
from functools import partial

from weightsmith.checkpoint.config import Config
from weightsmith.checkpoint.leftovers import LEFTOVERS
from weightsmith.checkpoint.ranks import Parallelism
from weightsmith.plan.expansion import Expansion, recipe_scope
from weightsmith.plan.forms import prefer
from weightsmith.plan.mapping import Filled, Mapping
from weightsmith.plan.model import Assertion, Leg
from weightsmith.plan.nodes import Node
from weightsmith.plan.ops import Trim, cast
from weightsmith.plan.outconfig import with_changes
from weightsmith.plan.stages.flow import Flow, Planning, Traits
from weightsmith.plan.stages.joining import expert_placement_of, join_ranks
from weightsmith.plan.stages.rules import RuleRun, grouped
from weightsmith.recipe.rope_divisors import COMPUTED_TOLERANCE


def undo_recipe(leg: Leg, flow: Flow, planning: Planning) -> Flow:
    run = RuleRun(leg, flow, planning)
    split, expansion = _expand(run)
    run.check_parallelism(expansion, split)
    for mapping in expansion.mappings:
        try:
            if not run.is_absent(mapping, mapping.targets):
                _move_back(run, mapping, split)
        except ValueError as error:
            run.cannot_write(mapping, error)
    for filled in expansion.fills:
        _check_constant(run, filled, split)
    for drop in expansion.drops:
        if drop.spec.restore and (twin := drop.equals or "") in run.tensors:
            run.write(drop.pattern.text, run.tensors[twin], Traits(drop.where, run.traits[twin].pinned))
    planning.account.not_restored.update(_not_restored(run, expansion))
    if leg.recipe.spec.partial:
        planning.account.warnings.append(
            f"the {leg.start} layout holds only a part of the model, so the result will not load"
        )
    return run.finish(expansion, _config(run))


def _expand(run: RuleRun) -> tuple[Parallelism, Expansion]:
    planning, choose = run.planning, prefer(run.recorded_forms)
    if len(run.flow.ranks) == 1:
        return Parallelism(), run.expand(Parallelism(), choose)
    stated = planning.options.source_parallelism
    split = stated or planning.checkpoint.parallelism
    expansion = run.expand(split, choose)
    if stated or (found := expert_placement_of(run.flow, expansion, split)) == split:
        return split, expansion
    planning.account.notes.append(
        f"its ranks hold whole experts and no manifest says which, so it is read as {found.flags} writes it"
    )
    return found, run.expand(found, choose)


def _move_back(run: RuleRun, mapping: Mapping, split: Parallelism) -> None:
    first = mapping.targets[0].names[0]
    promise = partial(_promise, run, first)
    joined = [
        [join_ranks(run.claims, mapping, part, name, split, partial(_promise, run, name)) for name in part.names]
        for part in mapping.targets
    ]
    if any(None in nodes for nodes in joined):
        return
    targets = run.one_dtype(first, [list(filter(None, nodes)) for nodes in joined])
    if any(isinstance(op, Trim) for op in mapping.all_ops()):
        run.account.warnings.append(f"{mapping.sources[0].names[0]}: what `trim` cut off comes back as zeros")
    traits = Traits(mapping.where, pinned=bool(mapping.quantized or mapping.stored))
    # Rounding to the source's dtype just before a cast to another would only lose bits.
    restoring = traits.pinned or not (run.planning.options.dtype and run.planning.is_last(run.leg))
    for part, nodes in zip(mapping.sources, mapping.backward(targets, promise), strict=True):
        for name, node in zip(part.names, nodes, strict=True):
            dtype = _source_dtype(run, name, mapping) or targets[0][0].dtype
            run.write(name, cast(node, dtype) if restoring else node, traits)


def _source_dtype(run: RuleRun, name: str, mapping: Mapping) -> str | None:
    if run.manifest and name in run.manifest.source_dtypes:
        return run.manifest.source_dtypes[name]
    # With no record it is a guess, which must not round what a later leg would widen again.
    if mapping.quantized or not any(map(mapping.pins, mapping.targets)) or not run.planning.is_last(run.leg):
        return None
    return mapping.stored or run.planning.stored_dtype


def _promise(run: RuleRun, name: str, found: Node, expected: Node, meaning: str) -> None:
    run.account.assertions.append(
        Assertion(found, expected, name, f"{name}: {meaning}, or converting back would lose data.")
    )


def _check_constant(run: RuleRun, filled: Filled, split: Parallelism) -> None:
    if filled.name not in run.flow.tensors:
        return
    due = "follow from the config" if filled.numbers else f"{'count from' if filled.step else 'be'} {filled.value:g}"
    message = f"{filled.name}: it must {due}, as the other layout has no place for it."
    tolerance = COMPUTED_TOLERANCE if filled.numbers else 0
    for node in run.claims.claim(filled.name, filled.shape, filled.where, filled.placement, split) or ():
        expected = filled.node(node.shape, node.dtype)
        run.account.assertions.append(Assertion(node, expected, filled.name, message, not filled.numbers, tolerance))


def _not_restored(run: RuleRun, expansion: Expansion) -> ByName[str, list[str]]:
    """What the manifest says was dropped; with none, what may have been, unless it is no part of any model."""
    drops = [drop for drop in expansion.drops if drop.spec.side == "from" and drop.spec.why not in LEFTOVERS]
    left_out = [(drop.spec.why, drop.pattern.text) for drop in drops]
    if run.manifest:
        left_out = [(why, name) for why, names in run.manifest.dropped.items() for name in names]
    return grouped((why, name) for why, name in left_out if name not in run.tensors)


def _config(run: RuleRun) -> Config | None:
    """What the forward direction dropped is gone, and the config must no longer announce it."""
    config, recipe = run.flow.config, run.leg.recipe
    if config is None or run.planning.route.resplits:
        return config
    scope, where = recipe_scope(recipe, run.scope(Parallelism())), recipe.document.at("reverse_config")
    edits = {key: scope.value(new, where) for key, new in recipe.spec.reverse_config.items() if config.values.get(key)}
    return with_changes(config, {key: list(new) if isinstance(new, range) else new for key, new in edits.items()})
