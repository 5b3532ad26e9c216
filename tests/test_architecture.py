"""Holds the code to docs/architecture.md, by reading its syntax trees."""

import ast
import graphlib
import re
from collections import Counter
from pathlib import Path

import pytest

SOURCE = Path(__file__).parents[1] / "src/weightsmith"
SHARED = ["version", "support", "checkpoint"]
CONVERTER = ["recipe", "plan", "conversion"]
VERIFIER = ["reference", "verification", "reports"]
MAY_IMPORT = {
    name: set(chain[: place + 1])
    for chain in (SHARED + CONVERTER, SHARED + VERIFIER)
    for place, name in enumerate(chain)
}
MAY_IMPORT["authoring"] = {*SHARED, *CONVERTER, "judging", "authoring"}
MAY_IMPORT["judging"] = {*SHARED, "recipe", "plan", *VERIFIER}
MAY_IMPORT["gate"] = {*SHARED, *CONVERTER, *VERIFIER, "judging", "gate"}
MAY_IMPORT["converting"] = {*SHARED, *CONVERTER, *VERIFIER, "judging", "converting"}
MAY_IMPORT_ANY = {"", "cli", "__main__"}


def module_of(file):
    return ".".join(("weightsmith", *file.relative_to(SOURCE).with_suffix("").parts)).removesuffix(".__init__")


TREES = {module_of(file): ast.parse(file.read_text()) for file in SOURCE.rglob("*.py")}
PACKAGES = {module_of(file) for file in SOURCE.rglob("__init__.py")}


def imports(module, tree):
    """Every module of ours that it imports: anywhere in the file, and however that is spelt."""
    found = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            found |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            here = module.split(".") + ["__init__"] * (module in PACKAGES)
            base = ".".join([*(here[: -node.level] if node.level else ()), *filter(None, [node.module])])
            found |= {name if (name := f"{base}.{alias.name}") in TREES else base for alias in node.names}
    return found & TREES.keys()


def part_of(module):
    return module.removeprefix("weightsmith").removeprefix(".").partition(".")[0]


GRAPH = {module: imports(module, tree) for module, tree in TREES.items()}


@pytest.mark.parametrize(
    "line",
    [
        "import weightsmith.plan",
        "from weightsmith import plan",
        "from .. import plan",
        "from ..plan.nodes import Node",
        "def later():\n    from weightsmith.plan import nodes",
    ],
)
def test_no_spelling_of_an_import_escapes(line):
    assert set(map(part_of, imports("weightsmith.reference.reader", ast.parse(line)))) == {"plan"}


def test_imports_point_one_way():
    """The converter and the verifier share bytes and raw JSON. The top package leads to both, so it counts too."""
    wrong = [
        (module, imported)
        for module in GRAPH
        if part_of(module) not in MAY_IMPORT_ANY
        for imported in GRAPH[module]
        if part_of(imported) not in MAY_IMPORT[part_of(module)]
    ]
    assert wrong == []


def test_no_import_goes_round():
    graphlib.TopologicalSorter(GRAPH).prepare()


def test_checks_and_the_verdict_know_nothing_of_diagnosis():
    users = {module for module in GRAPH if any(".diagnosis." in imported for imported in GRAPH[module])}
    outside = {module.removeprefix("weightsmith.") for module in users if ".diagnosis." not in module}
    assert outside == {"verification.judge", "verification.reporting"}


def texts(tree):
    """Its strings, apart from docstrings."""
    notes = {id(node.value) for node in ast.walk(tree) if isinstance(node, ast.Expr)}
    constants = (node for node in ast.walk(tree) if isinstance(node, ast.Constant) and id(node) not in notes)
    return [node.value for node in constants if isinstance(node.value, str)]


@pytest.mark.parametrize(
    ("names", "homes"),
    [
        (
            r"llama(?! ?3|\.cpp|_4_scaling)|mistral|qwen|plamo|mimo|step3p5|alice",
            ("reference.families", "reference.layouts", "checkpoint.trainers"),
        ),
        (r"vllm|torchtitan", ("reference.layouts", "checkpoint.layout_names", "checkpoint.trainers", "cli")),
    ],
)
def test_the_core_names_no_model_and_no_engine(names, homes):
    core = {module: tree for module, tree in TREES.items() if not module.removeprefix("weightsmith.").startswith(homes)}
    named = [(module, text) for module, tree in core.items() for text in texts(tree) if re.search(names, text, re.I)]
    assert named == []


def test_each_class_name_means_one_thing():
    classes = Counter(node.name for tree in TREES.values() for node in tree.body if isinstance(node, ast.ClassDef))
    assert [name for name, count in classes.items() if count > 1] == []
