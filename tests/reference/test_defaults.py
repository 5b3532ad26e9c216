"""Both statements of each family that transformers has, against its config class and a case that it makes."""

import runpy
from pathlib import Path

import pytest
import transformers
from folder_tools import GOLDEN, source_of

from weightsmith import check
from weightsmith.checkpoint.config import Config
from weightsmith.plan.expansion import recipe_scope, root_scope
from weightsmith.recipe.library import recipe_in, require_family
from weightsmith.reference.family import BUNDLED
from weightsmith.reference.registry import Registry
from weightsmith.reference.settings import Settings

FAMILIES = {name: each for name, each in Registry().families.items() if each.transformers and each.origin == BUNDLED}


def assert_defaults(architecture, ours):
    config = getattr(transformers, architecture).config_class()
    theirs = config.to_dict() | config.rope_parameters
    shared = {key: value for key, value in ours.items() if isinstance(theirs.get(key), int | float)}
    assert len(shared) > 5 and shared == {key: theirs[key] for key in shared}


def bare(architecture):
    return Config.of({"architectures": [architecture]}, Path("config.json"))


@pytest.mark.parametrize("architecture", FAMILIES)
def test_the_references_defaults(architecture):
    settings = Settings(bare(architecture))
    FAMILIES[architecture].build(settings)
    assert_defaults(architecture, settings.used)


@pytest.mark.parametrize("architecture", FAMILIES)
def test_the_recipes_defaults(architecture):
    recipe = recipe_in(require_family(bare(architecture)), "vllm")
    scope = recipe_scope(recipe, root_scope(recipe, bare(architecture), "BF16"))
    assert_defaults(architecture, {key: scope[key] for key in recipe.spec.defaults})


def test_the_script_for_a_new_golden_case_makes_one_that_passes(tmp_path):
    script = runpy.run_path(str(GOLDEN.parent / "examples/make_golden_case.py"))
    script["make_case"](source_of("qwen3-moe") / "config.json", tmp_path)
    assert check(tmp_path).exit_code == 0
