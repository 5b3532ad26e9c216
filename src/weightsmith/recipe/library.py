"""The bundled recipes, and the choice of one by architecture and layouts."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from weightsmith.checkpoint.config import Config
from weightsmith.recipe.document import read_document
from weightsmith.recipe.loading import BUNDLED, Recipe, label_of, load_recipe
from weightsmith.support.errors import InputError


@dataclass(frozen=True)
class RecipeEntry:
    name: str
    path: Path
    architectures: tuple[str, ...]
    from_layout: str
    to_layout: str
    checked: str

    def to_json(self) -> dict[str, Any]:
        return {**vars(self), "path": str(self.path), "architectures": list(self.architectures)}


def list_recipes() -> tuple[RecipeEntry, ...]:
    """The bundled recipes. Each also runs backwards."""
    return _entries_mentioning("")


@cache
def _entries_mentioning(word: str) -> tuple[RecipeEntry, ...]:
    """Searching a file is much quicker than parsing it, and every conversion waits for this."""
    paths = [path for path in sorted(BUNDLED.glob("*.yaml")) if word in path.read_text("utf-8")]
    return tuple(
        RecipeEntry(path.stem, path, tuple(head["architectures"]), head["from"], head["to"], head["checked"])
        for path, head in zip(paths, map(read_document, paths), strict=True)
    )


def open_recipe(name: str | Path) -> Recipe:
    """A recipe file, or a bundled recipe by its name."""
    if Path(name).exists():
        return load_recipe(name)
    for entry in list_recipes():
        if str(name) in (entry.name, entry.path.name, f"recipes/{entry.path.name}"):
            return load_recipe(entry.path)
    raise InputError(f"{name}: no such file, and no bundled recipe; `weightsmith recipe list` names those")


def show_recipe(name: str | Path) -> dict[str, str]:
    """The text of a recipe and then of each file that it includes, by name."""
    return {label_of(path): path.read_text("utf-8-sig", "replace") for path in open_recipe(name).files}


def recipes_for(config: Config) -> list[RecipeEntry]:
    entries = [
        entry for entry in _entries_mentioning(config.architecture) if config.architecture in entry.architectures
    ]
    if not entries:
        known = sorted({name for entry in list_recipes() for name in entry.architectures})
        raise InputError(
            f"{config.path}: no bundled recipe covers {config.architecture}, only {', '.join(known)}. "
            "Give your own with --recipe FILE; `weightsmith recipe draft` starts one."
        )
    return entries


def find_recipe(config: Config, source: str, target: str) -> Recipe:
    """The bundled recipe between two layouts, whichever way round it is written."""
    entries = recipes_for(config)
    for entry in entries:
        if {entry.from_layout, entry.to_layout} == {source, target}:
            return load_recipe(entry.path)
    pairs = ", ".join(f"{entry.from_layout} <-> {entry.to_layout}" for entry in entries)
    raise InputError(
        f"no bundled recipe takes {config.architecture} from {source} to {target}; there are {pairs}. "
        "Convert in two steps, or give --recipe FILE."
    )
