"""`inspect`, `diff` and the `recipe` commands."""

import json
from typing import Annotated

from typer import Argument, Option

import weightsmith
from weightsmith.cli import options
from weightsmith.cli.output import finish, log
from weightsmith.support.text import visible

RecipeName = Annotated[str, Argument(metavar="RECIPE", help="A recipe file, or a bundled recipe's name.")]


def inspect(
    source: options.Source,
    stats: Annotated[bool, Option("--stats", help="Read the values: ranges and NaN counts.")] = False,
    digests: Annotated[bool, Option("--digests", help="Recheck the manifest's digests.")] = False,
    origin: Annotated[str | None, Option(metavar="TENSOR", help="Show where one tensor came from.")] = None,
    config: options.Config = None,
    revision: options.Revision = None,
    as_json: options.Json = False,
) -> None:
    """Show a checkpoint's kind, tensors, layout and recipes."""
    found = weightsmith.inspect(source, config=config, revision=revision, stats=stats, digests=digests, origin=origin)
    finish(as_json, found.to_json, found.render, found.exit_code)


def diff(
    a: Annotated[str, Argument(metavar="A", help="A folder, a file or a hub id.")],
    b: Annotated[str, Argument(metavar="B", help="Another.")],
    rtol: Annotated[float, Option(metavar="X", help="The relative tolerance.")] = 0.0,
    atol: Annotated[float, Option(metavar="X", help="The absolute tolerance.")] = 0.0,
    as_json: options.Json = False,
) -> None:
    """Compare two checkpoints' names, shapes, dtypes and values."""
    found = weightsmith.diff(a, b, rtol=rtol, atol=atol)
    finish(as_json, found.to_json, found.render, found.exit_code)


def list_recipes(as_json: options.Json = False) -> None:
    """Show the bundled families against the layouts."""
    from weightsmith.recipe.library import all_pairs
    from weightsmith.recipe.table import family_table

    pairs = all_pairs()
    finish(as_json, lambda: {"recipes": [e.to_json() for e in pairs if not e.refused]}, lambda: family_table(pairs))


def show(
    recipe: RecipeName,
    pieces: Annotated[bool, Option("--pieces", help="Also show the files that it is made of.")] = False,
    as_json: options.Json = False,
) -> None:
    """Print a recipe as one file, ready to copy and edit."""
    files = weightsmith.show_recipe(recipe)
    everything = "\n".join(f"--- # {visible(name)}\n{text}" for name, text in files.items())
    finish(as_json, lambda: {"files": files}, lambda: everything if pieces else next(iter(files.values())))


def lint(
    recipe: RecipeName,
    source: Annotated[str | None, Option(metavar="SRC", help="A checkpoint to try the rules on.")] = None,
    config: options.Config = None,
    as_json: options.Json = False,
) -> None:
    """Find unused rules, overlaps and steps that cannot be reversed."""
    found = weightsmith.lint_recipe(recipe, source=source, config=config)
    finish(as_json, found.to_json, found.render, found.exit_code)


def draft(
    source: options.Source,
    target: Annotated[
        str | None, Argument(metavar="TARGET", help="The same weights, converted by something else.")
    ] = None,
    config: options.Config = None,
    as_json: options.Json = False,
) -> None:
    """Print a recipe: an identity for SRC, or the mapping to TARGET, worked out from the values."""
    found = weightsmith.draft_recipe(source, target, config=config)
    for kind, lines in (("note", found.notes), ("check", found.checks), ("to do", found.todos)):
        for line in lines:  # The recipe itself usually goes to a file.
            log(f"{kind}: {line}")
    finish(as_json, found.to_json, found.render, found.exit_code)


def schema() -> None:
    """Print the JSON Schema of recipes, for editors."""
    print(json.dumps(weightsmith.recipe_schema(), indent=1))
