"""The JSON Schema of the recipe language, for editors."""

from typing import Any

import msgspec

from weightsmith.checkpoint.writers.catalogue import WRITERS
from weightsmith.recipe import parts, schema
from weightsmith.recipe.files import RECIPE_FORMAT

_FILES = (
    schema.RecipeSpec,
    schema.PieceSpec,
    parts.FamilySpec,
    parts.PartSpec,
    parts.LayoutSpec,
    parts.BlockSpec,
    parts.OverrideSpec,
    parts.PairSpec,
)


def recipe_schema() -> dict[str, Any]:
    """Of recipes, the pieces that they include, families and layouts."""
    found, definitions = msgspec.json.schema_components([*_FILES, *schema.RULE_KINDS.values(), parts.BlockUse])
    rules = {"type": "array", "items": {"$ref": "#/$defs/Rule"}}
    for properties in (definition["properties"] for definition in definitions.values()):
        if "rules" in properties:
            properties["rules"] = rules
        if "files" in properties:
            properties["files"]["enum"] = list(WRITERS)
    definitions["Forms"]["properties"]["forms"]["additionalProperties"] = rules
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": f"weightsmith recipe, format {RECIPE_FORMAT}",
        "anyOf": list(found[: len(_FILES)]),
        "$defs": {**definitions, "Rule": {"anyOf": list(found[len(_FILES) :])}},
    }
