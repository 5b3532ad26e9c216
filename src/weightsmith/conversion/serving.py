"""The command that serves a converted folder."""

import shlex
from pathlib import Path

from weightsmith.checkpoint.contents import Checkpoint
from weightsmith.checkpoint.layout_names import HF, SERVE_HF
from weightsmith.conversion.export import bundled_family
from weightsmith.plan.expansion import recipe_scope, root_scope
from weightsmith.plan.model import Plan


def serve_command(checkpoint: Checkpoint, plan: Plan, out: Path) -> str | None:
    legs, folder = plan.route.legs, shlex.quote(str(out))
    if legs and not legs[-1].backwards:
        recipe, where = legs[-1].recipe, legs[-1].recipe.document.at("serve")
        root = root_scope(recipe, plan.config, plan.model_dtype, plan.options.parallelism)
        scope = recipe_scope(recipe, root).child(where, indices={"out": folder})
        at = recipe.document.at("serve_options")
        options = [
            scope.text(text, at) for text, wanted in recipe.spec.serve_options.items() if scope.holds(wanted, at)
        ]
        options += plan.account.serve_options
        return " ".join([scope.text(recipe.spec.serve, where), *options]) if recipe.spec.serve else None
    servable = not legs[-1].recipe.spec.partial if legs else bundled_family(checkpoint) is not None
    return SERVE_HF.format(out=folder) if plan.route.target == HF and servable else None
