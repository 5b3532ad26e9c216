"""Finds recipes: a family in a layout by the architecture or by name, or a user's own file."""

import itertools
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from weightsmith.checkpoint.config import Config
from weightsmith.checkpoint.layout_names import DEFAULT_TARGET, HF, OTHER_NAMES, SELF_DECLARED
from weightsmith.recipe.composing import UNCHECKED, NotInLayoutError, compose
from weightsmith.recipe.document import Located, validate
from weightsmith.recipe.files import FAMILIES, LAYOUTS, RELEASED, label_of, read_file
from weightsmith.recipe.loading import Recipe, load_recipe
from weightsmith.recipe.parts import (
    FamilyFiles,
    LayoutFiles,
    PairSpec,
    bundled_family_of,
    family_paths,
    find_family,
    find_layout,
    layout_folders,
    read_family,
    read_layout,
)
from weightsmith.support.errors import InputError


@dataclass(frozen=True)
class RecipeEntry:
    name: str
    path: Path
    """A file to give as a recipe: the pair's own, or else its family's, which needs the layout named too."""
    architectures: tuple[str, ...]
    from_layout: str
    to_layout: str
    checked: str
    family: str = ""
    pipelined: bool = False
    """Whether it takes `--pp`."""
    refused: bool = False

    @property
    def layout(self) -> str:
        return self.from_layout if self.to_layout == HF else self.to_layout

    @property
    def confirmed(self) -> bool:
        return self.checked != UNCHECKED

    def to_json(self) -> dict[str, Any]:
        fields = {name: value for name, value in vars(self).items() if name != "refused"}
        return {**fields, "path": str(self.path), "architectures": list(self.architectures)}


def list_recipes() -> tuple[RecipeEntry, ...]:
    """The bundled recipes: each family in each layout that holds it. Each also runs backwards."""
    return tuple(entry for entry in all_pairs() if not entry.refused)


def all_pairs() -> list[RecipeEntry]:
    """As `list_recipes`, with the pairs that refuse every config."""
    entries, layouts = [], list(map(read_layout, layout_folders()))
    for family, layout in itertools.product(map(read_family, family_paths()), layouts):
        with suppress(NotInLayoutError):
            entries.append(_entry(family, layout))
    return sorted(entries, key=lambda entry: f"{entry.name}.yaml")


def _entry(family: FamilyFiles, layout: LayoutFiles) -> RecipeEntry:
    recipe, _ = compose(family, layout)
    file = RELEASED / f"{family.name}-{layout.name}.yaml"
    return RecipeEntry(
        file.stem,
        file if file.is_file() else family.paths[-1],
        tuple(family.architectures),
        *layout.ends,
        recipe["checked"],
        family.name,
        pipelined="pipeline_parallel" in recipe,
        refused=any(rule.get("require") is False and "when" not in rule for rule in recipe["rules"]),
    )


def show_recipe(name: str | Path) -> dict[str, str]:
    """The text of a recipe, ready to copy and edit, and then of each file that it is made of, by name."""
    from weightsmith.recipe.printing import recipe_text

    recipe = open_recipe(name)
    texts = {label_of(path): path.read_text("utf-8-sig", "replace") for path in recipe.files}
    return {recipe.name: recipe_text(recipe.document), **texts} if recipe.composed else texts


def open_recipe(name: str | Path) -> Recipe:
    """A file, or a bundled recipe by its name. A family's file stands for that family in the default layout."""
    found = open_recipe_or_family(name)
    return found if isinstance(found, Recipe) else recipe_in(found, DEFAULT_TARGET)


def open_recipe_or_family(name: str | Path) -> Recipe | FamilyFiles:
    path = Path(name)
    if not path.exists():
        return _bundled_by_name(str(name))
    document = read_file(path)
    if "family" in document:
        return _pair(path, document)
    if document["format"] > 1 and not document.keys() & {"from", "to"}:
        return read_family(path)
    return load_recipe(document, path)


def require_family(config: Config, names: Collection[str] | None = None) -> FamilyFiles:
    """With the `names` of the model's tensors, even if there are none, a refusal also says where to start from."""
    if family := bundled_family_of(config.architecture):
        return family
    raise InputError(
        f"{config.path}: no bundled recipe covers {config.architecture}. These work without one: `convert --to {HF}` "
        "casts and reshards any model, `verify` checks any that transformers has, and `diff` compares any two.",
        *([] if names is None else _where_to_start(config, names)),
    )


def _where_to_start(config: Config, names: Collection[str]) -> Iterator[str]:
    from weightsmith.recipe.nearest import nearest_family

    wanted = config.architecture.lower()
    mentioning = (path for path in family_paths() if wanted in path.read_text("utf-8").lower())
    for name in (name for family in map(read_family, mentioning) for name in family.architectures):
        if name.lower() == wanted:
            yield f"If {name} is meant, correct `architectures`."
    if family := nearest_family(config, names):
        start = f"{{format: 2, extends: {family.name}, architectures: [{config.architecture}]}}"
        yield (
            f"For another layout, the nearest family by its {'tensors' if names else 'config'} is {family.name}. "
            f"Start from a file that holds {start}, and give it as --recipe FILE. Equal names can need other cuts, so "
            "compare the result with the engine's own."
        )
    yield "`weightsmith recipe list` shows the families, and `weightsmith recipe draft` starts a recipe from nothing."


def recipes_of(family: FamilyFiles, *, exceptions: bool = True, self_declared: bool = False) -> Iterator[Recipe]:
    """The family in each bundled layout that holds it; with the engine's `exceptions` for it, or as if it had none.

    Layouts that are `self_declared` by their files need no guessing, so they are left out unless asked for.
    """
    for folder in layout_folders():
        if folder.name in SELF_DECLARED and not self_declared:
            continue
        try:
            yield _composed(family, read_layout(folder), exceptions)
        except NotInLayoutError:
            continue


def recipe_in(family: FamilyFiles, layout: str) -> Recipe:
    """The recipe between `hf` and a bundled layout, whichever way round it is written."""
    try:
        if LAYOUTS / layout not in layout_folders():
            raise NotInLayoutError(f"there is no bundled layout {layout}{_meant(layout)}")
        return _composed(family, read_layout(LAYOUTS / layout))
    except NotInLayoutError as error:
        reason = str(error) if str(error).endswith("?") else f"{error}."
        layouts = ", ".join([HF, *(recipe.layout for recipe in recipes_of(family, self_declared=True))])
        raise InputError(
            f"no bundled recipe takes {', '.join(family.architectures)} to or from {layout}: {reason} "
            f"It has the layouts {layouts}; for another, give --recipe FILE."
        ) from None


def _meant(layout: str) -> str:
    import difflib

    known = [HF, *(folder.name for folder in layout_folders())]
    close = difflib.get_close_matches(OTHER_NAMES.get(layout.lower(), layout.lower()), known, 1, 0.75)
    return f". Did you mean {close[0]}?" if close else ""


def replaced_digest(recipe: Recipe) -> str | None:
    """The digest of the format-1 text that a bundled recipe took over from."""
    file = RELEASED / Path(recipe.name).name
    return validate(read_file(file), PairSpec).replaces if recipe.bundled and file.is_file() else None


def recipe_reading(family: str, layout: LayoutFiles) -> Recipe:
    """For one of the layout's `families_by_file`."""
    path = find_family(family, layout.folders[-1], layout.documents[-1].where)
    return _composed(read_family(path), layout, for_reading=True)


def _composed(family: FamilyFiles, layout: LayoutFiles, exceptions: bool = True, for_reading: bool = False) -> Recipe:
    document, files = compose(family, layout, exceptions=exceptions, for_reading=for_reading)
    bundled = family.paths[-1].parent == FAMILIES and layout.folders[-1].parent == LAYOUTS
    name = f"recipes/{family.name}-{layout.name}.yaml" if bundled else f"{label_of(family.paths[-1])} in {layout.name}"
    recipe = load_recipe(document, family.paths[-1])
    return replace(recipe, name=name, files=(*files, *recipe.files[1:]), composed=True, bundled=bundled)


def _pair(path: Path, document: Located) -> Recipe:
    spec = validate(document, PairSpec)
    family = read_family(find_family(spec.family, path.parent, document.at("family")))
    recipe = _composed(family, read_layout(find_layout(spec.layout, path.parent, document.at("layout"))))
    return replace(recipe, files=(path, *recipe.files))


def _bundled_by_name(name: str) -> Recipe:
    stem = name.removeprefix("recipes/").removesuffix(".yaml")
    for path in family_paths():
        for folder in layout_folders():
            if stem == f"{path.stem}-{folder.name}":
                return recipe_in(read_family(path), folder.name)
    hint = f". Did you mean {stem}-{DEFAULT_TARGET}?" if any(stem == path.stem for path in family_paths()) else ""
    raise InputError(f"{name}: no such file, and no bundled recipe; `weightsmith recipe list` names those{hint}")
