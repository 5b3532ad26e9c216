"""`synth`: a seeded random checkpoint, from what the recipes say of their source."""

import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from weightsmith.checkpoint.companions import open_config
from weightsmith.checkpoint.config import CONFIG_NAME, Config
from weightsmith.checkpoint.config_edits import with_dtype
from weightsmith.checkpoint.dtypes import ITEMSIZE, DType, numpy_dtype, parse_dtype
from weightsmith.checkpoint.gguf_format import is_gguf
from weightsmith.checkpoint.layout_names import HF
from weightsmith.checkpoint.tensors import Array, Shape
from weightsmith.checkpoint.writers.catalogue import PUBLISHED_FILES, WRITERS
from weightsmith.conversion.destination import resolve_destination
from weightsmith.conversion.runner import Contents, RunOptions, write_folder
from weightsmith.plan.expansion import Expansion, expand, root_scope
from weightsmith.plan.forms import prefer
from weightsmith.plan.model import Output
from weightsmith.plan.nodes import Node
from weightsmith.recipe.library import open_recipe, recipes_of, require_family
from weightsmith.recipe.loading import Recipe
from weightsmith.support.errors import InputError, reporting_os_errors
from weightsmith.support.progress import Progress, silent
from weightsmith.support.text import parse_size


@dataclass(frozen=True)
class Synthesis:
    out: Path
    layout: str
    tensors: int
    nbytes: int

    def to_json(self) -> dict[str, Any]:
        return {**vars(self), "out": str(self.out)}


class Random(Node):
    """Normal values. Each piece has a seed of its own, so the bytes do not depend on the threads."""

    __slots__ = ("deviation", "mean", "seed")

    def __init__(self, seed: int, shape: Shape, dtype: str, mean: float, deviation: float) -> None:
        self.seed, self.shape, self.dtype, self.mean, self.deviation = seed, shape, dtype, mean, deviation

    def read(self, start: Shape, out: Array) -> None:
        source = np.random.SFC64([self.seed, *start])
        if ITEMSIZE[self.dtype] == 2:  # Drawing from a table is several times faster, and as fine as 16 bits can be.
            indices = source.random_raw(-(-out.size // 4)).view(np.uint16)[: out.size].reshape(out.shape)
            out[...] = _table(self.dtype, self.mean, self.deviation).take(indices)
        else:
            values = np.random.Generator(source).standard_normal(out.shape, np.float32) * self.deviation + self.mean
            out[...] = np.asarray(values, numpy_dtype(self.dtype)).view(out.dtype)

    def origin(self) -> list[str]:
        return [f"normal({self.mean:g}, {self.deviation:g})"]


@lru_cache(maxsize=32)
def _table(dtype: str, mean: float, deviation: float) -> Array:
    half = np.random.Generator(np.random.SFC64(0)).standard_normal(1 << 15, np.float32)
    return (np.concatenate([half, -half]) * deviation + mean).astype(numpy_dtype(dtype)).view(np.uint16)


@reporting_os_errors()
def synth(
    config: str | Path,
    out: str | Path,
    *,
    seed: int = 0,
    dtype: DType | None = None,
    layout: str = HF,
    recipe: str | Path | None = None,
    forms: Sequence[str] = (),
    max_shard_size: int | str = "5GB",
    overwrite: bool = False,
    progress: Progress = silent,
) -> Synthesis:
    """Write a random checkpoint for `config` (a file, a folder or a hub id), in a recipe's `from` layout."""
    settings = open_config(config).config
    settings.values.require_sound()
    if settings.values.get("quantization_config") is not None:
        raise InputError(f"{settings.path}: synth writes plain weights; remove quantization_config from the config")
    recipes = [open_recipe(recipe)] if recipe is not None else _bundled(settings, layout)
    known = {name for each in recipes for top in each.rules for rule in top.walk() for name in rule.forms}
    if unknown := set(forms) - known:
        raise InputError(f"--form: no form {min(unknown)!r}; the recipe has {', '.join(sorted(known)) or 'none'}")
    stated = settings.values.get("dtype")
    model_dtype = parse_dtype(dtype or (stated if isinstance(stated, str) and stated != "auto" else "bfloat16"))
    outputs: dict[str, Output] = {}
    for each in recipes:  # Each target may take a part of the source only, as a draft model does.
        try:
            described = expand(each, root_scope(each, settings, model_dtype), model_dtype, prefer(lambda _: forms))
        except InputError:
            if each.spec.partial and recipe is None:  # The model does not have that part.
                continue
            raise
        for output in _random_sources(described, model_dtype, seed):
            outputs.setdefault(output.name, output)
    if not outputs:
        raise InputError(f"{recipes[0].name}: describes no tensor for {settings.path}")
    written = with_dtype(settings, model_dtype) if dtype else settings
    files, writer = {CONFIG_NAME: written.text}, WRITERS[PUBLISHED_FILES]
    contents = Contents(list(outputs.values()), written, writer, parse_size(max_shard_size), files, lambda *_: {})
    if is_gguf(Path(out).name):
        raise InputError(f"{out}: synth writes a folder. Name one, and convert it to GGUF.")
    folder = resolve_destination(out, None, [settings.path, *(file for each in recipes for file in each.files)])
    write_folder(contents, folder, RunOptions(overwrite=overwrite, progress=progress))
    nbytes = sum(output.whole.nbytes for output in outputs.values())
    return Synthesis(Path(os.path.expanduser(out)), recipes[0].spec.source, len(outputs), nbytes)


def _random_sources(described: Expansion, model_dtype: str, seed: int) -> Iterator[Output]:
    for mapping in described.mappings:
        for part in mapping.sources:
            # A matrix keeps its input's size; a vector is taken for a gain unless the rule says otherwise.
            init = mapping.init or ((0.0, 1 / math.sqrt(part.shape[-1])) if len(part.shape) > 1 else (1.0, 0.1))
            for name in part.names:
                key = xxhash.xxh3_64_intdigest(f"{seed} {name}".encode())
                node = Random(key, part.shape, mapping.stored or model_dtype, *init)
                yield Output(name, mapping.where, node, (node,))


def _bundled(config: Config, layout: str) -> list[Recipe]:
    # An engine may refuse a model, or leave a part of it out.
    known = list(recipes_of(require_family(config, ()), exceptions=False))
    if recipes := [recipe for recipe in known if recipe.spec.source == layout]:
        return recipes
    layouts = ", ".join(sorted({recipe.spec.source for recipe in known}))
    raise InputError(f"--layout: synth writes {layouts} for {config.architecture}; for {layout}, convert its result")
