from pathlib import Path

import numpy as np
import pytest

from weightsmith import lint_recipe, list_recipes

GOLDEN = Path(__file__).parents[2] / "golden"
LAYERS = "each: {i: range(layers)}, under: 'h.{i}'"


@pytest.fixture
def lint(tmp_path):
    """Rules start on line 5."""

    def run(*rules, **options):
        text = "format: 1\nfrom: hf\nto: mine\nrules:\n" + "".join(f"  - {{{rule}}}\n" for rule in rules)
        (tmp_path / "r.yaml").write_text(text)
        found = lint_recipe(tmp_path / "r.yaml", **options)
        assert found.render() and found.to_json()["recipe"]
        return found.exit_code, {(r.level, r.kind, r.where.rpartition("r.yaml")[2]) for r in found.remarks}

    return run


@pytest.fixture
def source(write):
    return write("source", {f"h.{i}.w": np.ones(4, "float32") for i in range(2)}, {"layers": 2})


@pytest.mark.parametrize(
    ("rule", "level", "kind"),
    [
        ("from: a, shape: [4], to: c", "error", "overlap"),
        ("from: c, shape: [4], to: b", "error", "overlap"),
        ("to: b, fill: 1", "error", "overlap"),
        ("drop: '*', why: unused", "error", "overlap"),
        ("from: c, shape: [4], ops: [trim: [2]]", "warning", "irreversible"),
        ("from: c, shape: [4], ops: [scale: 0]", "warning", "irreversible"),
        ("from: c, shape: [4], when: false", "warning", "unused"),
        ("from: c, shape: [4], let: {spare: 1}", "warning", "unused"),
        ("from: c, shape: [4 +], when: 1 > 2", "error", "invalid"),
    ],
)
def test_each_fault_is_found_at_its_line(lint, rule, level, kind):
    assert lint("from: a, shape: [n], to: b, let: {n: 4}") == (0, set())
    code, remarks = lint("from: a, shape: [4], to: b", rule)
    assert code == 1 and (level, kind, ":6") in remarks


def test_overlaps_in_loops_need_no_config_unless_the_loops_differ(lint, source):
    rule = f"{LAYERS}, from: w, shape: [4]"
    assert lint(rule) == (0, {("note", "unchecked", "")})
    assert ("error", "overlap", ":6") in lint(rule, f"{rule}, to: v")[1]
    assert lint(rule, "from: h.1.w, shape: [4], to: v", config=source) == (1, {("error", "overlap", ":6")})


def test_rules_that_a_checkpoint_does_not_use(lint, source):
    rules = ["from: x, shape: [1], when: layers > 5", "from: y, shape: [1], optional: true", "drop: z, why: old"]
    code, remarks = lint(f"{LAYERS}, from: w, shape: [4]", *rules, source=source)
    assert code == 0 and {where for _, kind, where in remarks if kind == "unused"} == {":6", ":7", ":8"}
    assert lint(f"{LAYERS}, from: w, shape: [5]", source=source) == (1, {("error", "invalid", "")})


def test_the_bundled_recipes_are_clean():
    assert [entry.name for entry in list_recipes() if lint_recipe(entry.name).exit_code] == []
    assert lint_recipe("step3p5-vllm", source=GOLDEN / "step3p5-per-expert/source").exit_code == 0
