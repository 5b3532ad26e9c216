"""Works out which layouts a conversion goes between, and by which recipe."""

from pathlib import Path

from weightsmith.checkpoint.contents import Checkpoint
from weightsmith.recipe.library import find_recipe, open_recipe, recipes_for
from weightsmith.recipe.loading import Recipe, load_recipe
from weightsmith.support.errors import InputError

DEFAULT_SOURCE, DEFAULT_TARGET = "hf", "vllm"


def choose_recipe(
    checkpoint: Checkpoint, source: str | None, target: str | None, file: str | Path | None, dequantize: bool
) -> tuple[Recipe, str, str]:
    """The recipe, the source's layout and the target's. A layout is recorded or stated, never guessed."""
    recipe = None if file is None else open_recipe(file)
    recorded = checkpoint.manifest and checkpoint.manifest.layout
    if source and recorded and source != recorded:
        raise InputError(f"{checkpoint.location}: its manifest says that it is in the {recorded} layout, not {source}")
    stated = source or recorded
    if recipe is None:
        source, target = stated or DEFAULT_SOURCE, target or DEFAULT_TARGET
    else:
        ends = (recipe.spec.source, recipe.spec.target)
        target = target or (ends[0] if source == ends[1] else ends[1])
        source = stated or (ends[1] if target == ends[0] and not dequantize else ends[0])
    if checkpoint.rank_files and not stated and (not recipe or (source, "ranks") == (ends[0], recipe.spec.files)):
        raise InputError(
            f"{checkpoint.location}: holds model-rank-* files, so it is converted already. To convert it back, "
            f"name its layout: --from {DEFAULT_TARGET} --to {DEFAULT_SOURCE}."
        )
    if source == target and not (dequantize and not checkpoint.rank_files):
        raise InputError(
            f"{checkpoint.location}: is already in the {target} layout, and converting twice would damage it. "
            "Name another layout with --to, or this folder's own with --from."
        )
    if recipe is None and source == target:
        starting = (load_recipe(e.path) for e in recipes_for(checkpoint.config) if e.from_layout == source)
        recipe = next((each for each in starting if not each.spec.partial), None)
    recipe = recipe or find_recipe(checkpoint.config, source, target)
    _check_applies(recipe, checkpoint, source, target)
    manifest = checkpoint.manifest
    undoing = manifest and manifest.source.layout == target != source
    if (
        manifest
        and undoing
        and file is None
        and not (manifest.recipe.name == recipe.name or manifest.recipe.digest == recipe.digest)
    ):
        raise InputError(
            f"{checkpoint.location}: was written by {manifest.recipe.name}, which the bundled {recipe.name} may not "
            "undo. Name the recipe to use with --recipe."
        )
    return recipe, source, target


def _check_applies(recipe: Recipe, checkpoint: Checkpoint, source: str, target: str) -> None:
    spec = recipe.spec
    if {source, target} not in ({spec.source, spec.target}, {spec.source}):
        raise InputError(
            f"{recipe.document.at('from')}: this recipe goes between {spec.source} and {spec.target}, "
            f"not from {source} to {target}"
        )
    if spec.architectures and checkpoint.config.architecture not in spec.architectures:
        raise InputError(
            f"{recipe.document.at('architectures')}: this recipe covers {', '.join(spec.architectures)}, "
            f"but {checkpoint.config.path} says {checkpoint.config.architecture}"
        )
