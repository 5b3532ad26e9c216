"""GGUF as the source: the family, the config and the tokenizer's files, all from the file's own keys."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from weightsmith.checkpoint import gguf_format as gguf
from weightsmith.checkpoint.config_edits import with_dtype
from weightsmith.checkpoint.contents import Checkpoint
from weightsmith.checkpoint.dtypes import FLOATS, LONG_NAME
from weightsmith.checkpoint.layout_names import GGUF, HF
from weightsmith.checkpoint.metadata import shortest_float32
from weightsmith.checkpoint.precision import block_types, commonest_dtype
from weightsmith.checkpoint.side_files import SideFile
from weightsmith.checkpoint.tensors import MemoryStore
from weightsmith.plan.file_config import FileFacts, compare_keys, derive_config, unreadable
from weightsmith.recipe.files import LAYOUTS
from weightsmith.recipe.library import recipe_in, recipe_reading, require_family
from weightsmith.recipe.limits import MAX_RANGE
from weightsmith.recipe.loading import Recipe
from weightsmith.recipe.parts import FamilyFiles, read_layout
from weightsmith.recipe.scope import Scope
from weightsmith.support.errors import InputError

_SETTINGS_TENSORS = "rope_"


def as_source(
    checkpoint: Checkpoint, own: Recipe | FamilyFiles | None, dequantize: bool
) -> tuple[Checkpoint, Recipe, list[str]]:
    """The checkpoint with a config and side files, the recipe that reads it, and warnings."""
    location, types = checkpoint.location, block_types(checkpoint.tensors)
    if types and not dequantize:
        raise InputError(f"{location}: is quantised ({', '.join(types)}), which only GGUF holds. Add --dequantize.")
    if dequantize and not types:
        raise InputError(f"{location}: is not quantised. Leave --dequantize out.")
    recipe, facts = reading_recipe(checkpoint, own), _facts(checkpoint)
    config = checkpoint.optional_config
    notes: list[str] = []
    if config is not None:
        differences, warnings = compare_keys(recipe, facts, config)
        warnings += [f"the file disagrees with --config: {text}" for text in differences]
    else:
        try:
            config, notes = derive_config(recipe, facts, Path(location))
            differences, warnings = compare_keys(recipe, facts, config)
        except InputError as error:
            raise unreadable(location, error) from None
        if differences:
            raise unreadable(location, InputError(*differences))
        config = with_dtype(config, commonest_dtype(checkpoint.tensors))
        notes.insert(0, f"the config is made from the file's keys, for {config.architecture}")
    if not (checkpoint.manifest or types) and (dtype := commonest_dtype(checkpoint.tensors)) != "F32":
        notes.append(f"--to {HF} rounds the file's float32 norms and routers to {LONG_NAME[dtype]}, or to --dtype")
    files = _tokenizer_files(checkpoint, warnings)
    described = replace(checkpoint, optional_config=config, side_files=files, notes=(*checkpoint.notes, *notes))
    return described, recipe, warnings


def reading_recipe(checkpoint: Checkpoint, own: Recipe | FamilyFiles | None = None) -> Recipe:
    if isinstance(own, Recipe) and own.spec.target == (checkpoint.manifest.layout if checkpoint.manifest else GGUF):
        return own
    if isinstance(own, FamilyFiles):
        return recipe_in(own, GGUF)
    layout, architecture = read_layout(LAYOUTS / GGUF), stated_architecture(checkpoint)
    table = layout.documents[-1]["families_by_file"]
    scope = Scope(None, {"architecture": architecture, "file_keys": _own_keys(checkpoint)})
    try:
        fitting = [family for family, condition in table.items() if scope.holds(condition, table.at(family))]
    except InputError as error:
        raise unreadable(checkpoint.location, error) from None
    if checkpoint.optional_config:
        family = require_family(checkpoint.config, checkpoint.tensors)
        return recipe_reading(family.name, layout) if family.name in fitting else recipe_in(family, GGUF)
    if not fitting:
        raise InputError(
            f"{checkpoint.location}: no bundled recipe reads this file of the architecture {architecture}. "
            "`weightsmith recipe list` shows the families; `inspect` and `diff` take any GGUF file."
        )
    written = checkpoint.manifest.recipe.name if checkpoint.manifest and checkpoint.manifest.recipe else ""
    return recipe_reading(
        next((name for name in fitting if written.endswith(f"/{name}-{GGUF}.yaml")), fitting[0]), layout
    )


def stated_architecture(checkpoint: Checkpoint) -> str:
    entry = checkpoint.metadata.get(gguf.ARCHITECTURE_KEY)
    if entry is None or not isinstance(entry.value, str):
        raise InputError(f"{checkpoint.location}: has no {gguf.ARCHITECTURE_KEY} to say what model it holds.")
    return entry.value


def _facts(checkpoint: Checkpoint) -> FileFacts:
    tensors = checkpoint.tensors
    values = {
        name: [shortest_float32(float(number)) for number in tensor.read()]
        for name, tensor in tensors.items()
        if name.startswith(_SETTINGS_TENSORS) and tensor.dtype in FLOATS and len(tensor.shape) == 1
        if tensor.shape[0] <= MAX_RANGE
    }
    shapes = {name: list(tensor.shape) for name, tensor in tensors.items()}
    return FileFacts(_own_keys(checkpoint), shapes, values, checkpoint.optional_config is not None)


def _own_keys(checkpoint: Checkpoint) -> dict[str, Any]:
    """Without the vocabulary, and what other tools note under names of their own."""
    prefix, keys = f"{stated_architecture(checkpoint)}.", {}
    for key, entry in checkpoint.metadata.items():
        if key.startswith(prefix) or (gguf.is_shared_key(key) and not entry.is_array):
            value = entry.value
            if entry.item_type == "f32":
                value = list(map(shortest_float32, value)) if entry.is_array else shortest_float32(value)
            keys[key.removeprefix(prefix)] = value
    return keys


def _tokenizer_files(checkpoint: Checkpoint, warnings: list[str]) -> dict[str, SideFile]:
    """The weights are of use without them, so a tokenizer that cannot be rebuilt is a warning."""
    from weightsmith.conversion.gguf_tokenizer import from_metadata

    try:
        files = from_metadata(checkpoint.metadata)
    except InputError as error:
        warnings.append(f"the output has no tokenizer; copy the model's own files into it. {' '.join(error.args)}")
        return {}
    if not files:
        warnings.append("the file holds no tokenizer, so the output has none")
    return {name: SideFile(MemoryStore(checkpoint.location, data), len(data)) for name, data in files.items()}
