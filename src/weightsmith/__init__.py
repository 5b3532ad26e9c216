"""Convert model weights between layouts, verify the result, and name the faulty tensor.

The names here are the whole public interface, with `weightsmith.reference.plugin` for plugins. Each is
imported on first use, so that converting never loads torch.
"""

import importlib
from typing import TYPE_CHECKING, Any

from weightsmith.support.errors import InputError
from weightsmith.version import __version__

if TYPE_CHECKING:
    from weightsmith.authoring.diff import diff
    from weightsmith.authoring.draft.api import draft_recipe
    from weightsmith.authoring.inspect import inspect
    from weightsmith.authoring.lint import lint_recipe
    from weightsmith.conversion.synth import synth
    from weightsmith.converting.api import convert
    from weightsmith.converting.result import Conversion
    from weightsmith.gate.api import check
    from weightsmith.judging import verify
    from weightsmith.recipe.json_schema import recipe_schema
    from weightsmith.recipe.library import list_recipes, show_recipe
    from weightsmith.verification.live.record import record_module
    from weightsmith.verification.record import record_golden
    from weightsmith.verification.report import Report

__all__ = [
    "Conversion",
    "InputError",
    "Report",
    "__version__",
    "check",
    "convert",
    "diff",
    "draft_recipe",
    "inspect",
    "lint_recipe",
    "list_recipes",
    "recipe_schema",
    "record_golden",
    "record_module",
    "show_recipe",
    "synth",
    "verify",
]

_HOMES = {
    "Conversion": "converting.result",
    "Report": "verification.report",
    "check": "gate.api",
    "convert": "converting.api",
    "diff": "authoring.diff",
    "draft_recipe": "authoring.draft.api",
    "inspect": "authoring.inspect",
    "lint_recipe": "authoring.lint",
    "list_recipes": "recipe.library",
    "recipe_schema": "recipe.json_schema",
    "record_golden": "verification.record",
    "record_module": "verification.live.record",
    "show_recipe": "recipe.library",
    "synth": "conversion.synth",
    "verify": "judging",
}

if not TYPE_CHECKING:  # Hidden from type checkers, which would otherwise accept any misspelt name.

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'weightsmith' has no attribute {name!r}")
        return getattr(importlib.import_module(f"weightsmith.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
