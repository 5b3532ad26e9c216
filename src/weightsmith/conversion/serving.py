"""The commands that serve a converted model, and that quantise it."""

import shlex
from pathlib import Path

from weightsmith.checkpoint.contents import Checkpoint
from weightsmith.checkpoint.gguf_format import SUFFIX, whole_name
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


def quantize_command(plan: Plan, out: Path) -> str | None:
    """None for a file that is quantised already, which would be rounded twice."""
    legs = plan.route.legs
    if not legs or legs[-1].backwards or plan.options.quantize or not legs[-1].recipe.spec.quantize:
        return None
    recipe, where = legs[-1].recipe, legs[-1].recipe.document.at("quantize")
    stem = out.parent / whole_name(out.name).removesuffix(SUFFIX)
    names = {"out": shlex.quote(str(out)), "stem": shlex.quote(str(stem))}
    scope = recipe_scope(recipe, root_scope(recipe, plan.config, plan.model_dtype)).child(where, indices=names)
    return scope.text(recipe.spec.quantize, where)
