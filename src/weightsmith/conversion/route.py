"""Works out which layouts a conversion goes between, and by which recipes. A layout is stated, never guessed."""

from weightsmith.checkpoint.contents import Checkpoint
from weightsmith.checkpoint.layout_names import DEFAULT_TARGET, GGUF, HF, MLX
from weightsmith.checkpoint.ranks import SINGLE, Parallelism
from weightsmith.checkpoint.writers.catalogue import WRITERS
from weightsmith.plan.model import Leg, Route
from weightsmith.plan.survey import reads, unroll
from weightsmith.recipe.library import recipe_in, replaced_digest, require_family
from weightsmith.recipe.loading import Recipe
from weightsmith.recipe.parts import FamilyFiles
from weightsmith.support.errors import InputError


def choose_route(
    checkpoint: Checkpoint,
    source: str | None,
    target: str | None,
    own: Recipe | FamilyFiles | None,
    *,
    dequantize: bool,
    quantize: bool = False,
    split: Parallelism,
    default_target: str = DEFAULT_TARGET,
    reader: Recipe | None = None,
) -> Route:
    """`reader` is the recipe that a file's own keys chose, and takes it to `hf`."""
    recipe = own if isinstance(own, Recipe) else None
    may_differ = split != checkpoint.parallelism or (split.tp > 1 and not checkpoint.manifest)  # In its experts.
    resplitting = target is not None and checkpoint.rank_files and may_differ
    source, target = _layouts(checkpoint, source, target or (None if recipe else default_target), recipe, dequantize)
    recoding = source == MLX and (quantize or dequantize)
    if source == target and checkpoint.own_layout == GGUF:
        raise InputError(f"{checkpoint.location}: is a GGUF file already. To change it, convert it --to {HF} first.")
    if source == target and not (resplitting or recoding or (recipe and recipe.ends == (HF, HF))):
        if checkpoint.rank_files or not (dequantize or (source == HF and own is None)):
            raise InputError(
                f"{checkpoint.location}: is already in the {target} layout, and converting twice would damage it. "
                "Name another layout with --to, or this folder's own with --from."
                + (f" To split it another way, add --to {target} to --tp, --pp or --ep." * checkpoint.rank_files)
            )
        return Route(source, target)
    legs = _legs(checkpoint, source, target, own, reader)
    if checkpoint.refusal and legs[0].recipe.bundled and source == checkpoint.own_layout:
        raise InputError(checkpoint.refusal)
    for leg in legs:
        _check_covers(leg.recipe, checkpoint)
    if len(legs) > 1 and legs[0].backwards and legs[0].recipe.spec.partial:
        raise InputError(f"{checkpoint.location}: the {source} layout holds only a part of the model; start from {HF}")
    if own is None and reader is None:
        _check_undoes(legs[0], checkpoint)
    return Route(source, target, legs)


def split_options(checkpoint: Checkpoint, route: Route, given: Parallelism) -> tuple[Parallelism, Parallelism | None]:
    """The target's split and the source's. Where only the source has ranks, the options may describe it."""
    if WRITERS[route.files].ranked:
        return given, checkpoint.stated_parallelism(None, False, 0)
    if given.tp > 1 or (given != SINGLE and not checkpoint.rank_files):
        raise InputError(f"{given.flags.split()[0]}: the {route.target} layout is not split over ranks")
    return SINGLE, checkpoint.stated_parallelism(given.pp if given.pp > 1 else None, given.ep, given.redundant_experts)


def _layouts(
    checkpoint: Checkpoint, source: str | None, target: str | None, recipe: Recipe | None, dequantize: bool
) -> tuple[str, str]:
    recorded = checkpoint.manifest.layout if checkpoint.manifest else checkpoint.own_layout
    # Any program that saves with MLX leaves that mark, whatever its names. A trainer is known only by its habits.
    overruled = (recorded == MLX or bool(checkpoint.training)) and not checkpoint.manifest
    if source and recorded and source != recorded and not overruled:
        witness = "manifest" if checkpoint.manifest else "format"
        raise InputError(f"{checkpoint.location}: its {witness} says that it is in the {recorded} layout, not {source}")
    start, end = recipe.ends if recipe else (HF, DEFAULT_TARGET)
    target = target or (start if recipe and source == end else end)
    assumed = end if recipe and target == start and not dequantize else start
    if recipe and checkpoint.training and recorded not in recipe.ends and (assumed != HF or _reads(recipe, checkpoint)):
        recorded = None  # The recipe has a name of its own for this layout.
    writes_ranks = recipe is None or (assumed == start and WRITERS[recipe.spec.files].ranked)
    if checkpoint.rank_files and not (source or recorded) and writes_ranks:
        raise InputError(
            f"{checkpoint.location}: holds model-rank-* files, so it is converted already. To convert it back, "
            f"name its layout: --from {DEFAULT_TARGET} --to {HF}."
        )
    return source or recorded or assumed, target


def _reads(recipe: Recipe, checkpoint: Checkpoint) -> bool:
    """Whether it takes most of its tensors under the names that they have here."""
    try:
        expansion, _ = unroll(recipe, checkpoint.optional_config, checkpoint.tensors)
    except InputError:
        return False
    names = [name for name, _ in reads(expansion)]
    return 2 * sum(name in checkpoint.tensors for name in names) > len(names)


def _legs(
    checkpoint: Checkpoint, source: str, target: str, own: Recipe | FamilyFiles | None, reader: Recipe | None
) -> tuple[Leg, ...]:
    """One's own recipe takes the part of the way that it covers, and bundled ones take the rest, through `hf`."""
    hops = [(source, HF)] * (source != HF) + [(HF, target)] * (target != HF)
    if isinstance(own, Recipe):
        if set(own.ends) == {source, target}:
            hops = [(source, target)]
        elif own.ends == (HF, HF):
            hops.insert(source != HF, own.ends)
        elif all(set(hop) != set(own.ends) for hop in hops):
            raise InputError(
                f"{own.document.at('from')}: this recipe goes between {own.spec.source} and {own.spec.target}, "
                f"not from {source} to {target}"
            )

    def leg(start: str, end: str) -> Leg:
        if isinstance(own, Recipe) and set(own.ends) == {start, end}:
            return Leg(own, backwards=own.spec.source != start)
        if reader and (end, start) == reader.ends:
            return Leg(reader, backwards=True)
        family = own if isinstance(own, FamilyFiles) else require_family(checkpoint.config, checkpoint.tensors)
        bundled = recipe_in(family, end if start == HF else start)
        return Leg(bundled, backwards=bundled.spec.source != start)

    return tuple(leg(*hop) for hop in hops)


def _check_covers(recipe: Recipe, checkpoint: Checkpoint) -> None:
    architectures = recipe.spec.architectures
    if architectures and checkpoint.config.architecture not in architectures:
        raise InputError(
            f"{recipe.document.at('architectures')}: this recipe covers {', '.join(architectures)}, "
            f"but {checkpoint.config.path} says {checkpoint.config.architecture}"
        )


def _check_undoes(leg: Leg, checkpoint: Checkpoint) -> None:
    """A bundled recipe may undo its own work, or that of an unedited copy."""
    manifest = checkpoint.manifest
    if manifest is None or manifest.recipe is None or manifest.recipe_input != leg.end:
        return
    written, recipe = manifest.recipe, leg.recipe
    if written.name != recipe.name and written.digest not in (recipe.digest, replaced_digest(recipe)):
        raise InputError(
            f"{checkpoint.location}: was written by {written.name}, which the bundled {recipe.name} may not "
            "undo. Name the recipe to use with --recipe."
        )
