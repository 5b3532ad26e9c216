import contextlib
import json

import jsonschema
import pytest
import torch
import yaml
from folder_tools import load, save, snapshot, source_of
from hypothesis import given, settings
from hypothesis import strategies as st

import weightsmith
from weightsmith import InputError, convert
from weightsmith.recipe.files import BUNDLED

HEAD = "format: 1\nfrom: hf\nto: mine\n"
CLEAN = HEAD + "rules:\n  - from: w\n    shape: [size, 2]\n    ops: [offset: 0.00001]\n    to: 'no'\n"


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    config = {"size": 3, "text": "3", "flag": "false"}
    return save(tmp_path_factory.mktemp("source"), {"w": torch.zeros(3, 2)}, config)


def refusal(source, tmp_path, text):
    (tmp_path / "r.yaml").write_text(text)
    with pytest.raises(InputError) as caught:
        convert(source, recipe=tmp_path / "r.yaml", dry_run=True)
    return str(caught.value).replace(str(tmp_path) + "/", "")


@pytest.mark.parametrize(
    "data",
    [
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("0.00001", "1e-5").encode(),
        CLEAN.replace("'no'", "no").encode(),
        (CLEAN + "# é\n---\n").encode(),
    ],
)
def test_a_recipe_as_people_save_it_gives_the_clean_result(source, tmp_path, data):
    file = tmp_path / "r.yaml"
    file.write_text(CLEAN)
    convert(source, tmp_path / "clean", recipe=file)
    file.write_bytes(data)
    convert(source, tmp_path / "out", recipe=file)
    assert snapshot(tmp_path / "out") == snapshot(tmp_path / "clean")
    assert torch.equal(load(tmp_path / "out")["no"], torch.full((3, 2), 1e-5))


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ("- from: w\n  shape: [3, 2]\n  shape: [2]", "r.yaml:7: `shape` is already given on line 6"),
        ("- from: w\n  shap: [3, 2]", "r.yaml:6: unknown key `shap`; did you mean `shape`?"),
        ("- from: w\n  shape: 3", "r.yaml:6: Expected `array | null`, got `int`"),
        ("- from: w", "r.yaml:5: `from` needs its `shape`"),
        ("- from: w\n\tshape: [3]", "r.yaml:6: not valid YAML"),
        ("- from: w\n  shape:\xa0[3]\n  to: v", "shape:\\xa0[3]"),
        ("- to: w", "r.yaml:5: a rule needs one of"),
        ("- w", "r.yaml:4: each rule must be a mapping"),
        ("- drop: w", "r.yaml:5: missing key `why`"),
        ("- drop: **.w", "r.yaml:5: not valid YAML"),
        ("- from: !!python/name:os.system w", "r.yaml:5: YAML tags"),
        ("- {from: w, shape: [sise, 2]}", "r.yaml:5: `sise` is not set in the recipe or in"),
        ("- {from: w, shape: [text, 2]}", "expected a positive integer, found '3'"),
        ("- {from: w, shape: [size / 2, 2]}", "config.json has size = 3"),
        ("- {from: w, shape: [size // 0, 2]}", "r.yaml:5: `size // 0`: integer division or modulo by zero"),
        ("- {from: w, shape: [max(1, 3), 2]}", "quote one that holds a comma"),
        ("- {from: w, shape: [3, 2], when: flag}", "expected true or false, found 'false'"),
        ("- {from: w, shape: [size.real, 2]}", "Attribute is not allowed"),
        ("- {from: w, shape: ['open(1)', 2]}", "unknown function"),
        ("- {from: w, shape: [a, 2], let: {a: b + 1, b: a}}", "is defined in terms of itself"),
        ("- {from: w, shape: [3, 2], ops: [{offset: 1, scale: 2}]}", "each entry of `ops` is one operation"),
        ("- {from: w, shape: [3, 2], ops: [cast: int4]}", "r.yaml:5: unknown dtype 'int4'"),
        ("- {from: w, shape: [3, 2], ops: [rearrange: a b -> a]}", "b is on one side only"),
        ("- {from: w, shape: [3, 2], ops: [rearrange: (a c) b -> a b c]}", "give the size of a, c"),
        ("- {from: w, shape: [3, 2], ops: [pad: [2, 2]]}", "[3, 2] does not fit inside [2, 2]"),
        ("- {from: w, shape: [3, 2], split: 0, to: {a: 1, b: 1}}", "pieces of [1, 1] do not make up axis 0"),
        ("- {from: {w: [3, 2], v: [3, 1]}, concat: 0, to: a}", "cannot join [3, 2], [3, 1] on axis 0"),
        ("- {from: w, shape: [3, 2], shard: 2}", "`shard` needs an axis 2"),
        ("- include: nowhere.yaml", "r.yaml:5: found no nowhere.yaml"),
        ("- include: r.yaml", "r.yaml:5: r.yaml includes itself"),
        ("- {require: size > 5, why: too small}", "r.yaml:5: too small ("),
    ],
)
def test_an_error_gives_the_file_and_line(source, tmp_path, rules, message):
    assert message in refusal(source, tmp_path, f"{HEAD}rules:\n{rules}\n")


def test_a_later_format_is_refused_as_such(source, tmp_path):
    assert "needs a later weightsmith" in refusal(source, tmp_path, CLEAN.replace("format: 1", "format: 3\nnew: 1"))


ALIAS_BOMB = "let:\n  a0: &a0 [1, 1]\n" + "".join(f"  a{i + 1}: &a{i + 1} [*a{i}, *a{i}]\n" for i in range(40))
PAST_A_LIMIT = {
    "aliases": ALIAS_BOMB + "rules: []",
    "depth": "rules: " + "[" * 200 + "]" * 200,
    "size": "#" * (5 << 20),
    "range": "rules: [{each: {i: range(10 ** 9)}, from: w, shape: [3, 2]}]",
    "nested loops": "rules: [{each: {i: range(30000)}, rules: [{each: {j: range(30000)}, warn: x}]}]",
    "products": "rules: [{each: {i: range(1400), j: range(1400)}, from: 'w.{i}.{j}', shape: [1]}]",
    "stacks": "rules: [{each: {i: range(30000)}, stack: {e: 30000}, from: 'w.{e}', shape: [1], to: v}]",
    "power": "rules: [{from: w, shape: [9 ** 9 ** 9]}]",
    "length": f"rules: [{{from: w, shape: [{'1+' * 2000}1]}}]",
    "steps": "rules: [{require: 'len([max(range(30000)) for i in range(9000)]) > 0', why: x}]",
    "broadcast": "rules: [{from: w, shape: [3, 2], ops: [{repeat: a b -> a b c, sizes: {c: 10 ** 12}}]}]",
    "constant": "rules: [{from: w, shape: [3, 2]}, {to: v, fill: 0, shape: [10 ** 12]}]",
    "wildcards": "rules: [{drop: '*a*a*a*a*a*b', why: x}]",
}


@pytest.mark.parametrize("kind", PAST_A_LIMIT)
def test_a_recipe_past_a_limit_is_refused(source, tmp_path, kind):
    assert "limit" in refusal(source, tmp_path, HEAD + PAST_A_LIMIT[kind])


@pytest.mark.parametrize(("depth", "width"), [(40, 1), (12, 10)])
def test_includes_are_bounded(source, tmp_path, depth, width):
    for level in range(depth):
        (tmp_path / f"{level}.yaml").write_text("format: 1\nrules:\n" + f"- include: {level + 1}.yaml\n" * width)
    (tmp_path / f"{depth}.yaml").write_text("format: 1\nrules: []")
    assert "limit" in refusal(source, tmp_path, HEAD + "rules: [include: 0.yaml]")


WHOLE = weightsmith.show_recipe("plamo2-vllm")["recipes/plamo2-vllm.yaml"]


@settings(max_examples=150, deadline=None, derandomize=True, database=None)
@given(st.integers(0, len(WHOLE)), st.integers(0, 12), st.text("{}[]:,-*&\"' \n01PHi()\0", max_size=3))
def test_a_damaged_recipe_never_crashes(tmp_path_factory, place, removed, added):
    file = tmp_path_factory.getbasetemp() / "damaged.yaml"
    file.write_text(WHOLE[:place] + added + WHOLE[place + removed :])
    with contextlib.suppress(InputError):
        assert convert(source_of("plamo2"), recipe=file, dry_run=True).tensors > 0


def test_the_json_schema_takes_every_bundled_file_and_no_misspelling():
    assert json.loads((BUNDLED.parent / "docs/recipe.schema.json").read_text()) == weightsmith.recipe_schema()
    validator = jsonschema.Draft202012Validator(weightsmith.recipe_schema())
    for file in BUNDLED.rglob("*.yaml"):
        validator.validate(yaml.load(file.read_text(), yaml.CSafeLoader))
    assert validator.is_valid(yaml.safe_load(CLEAN))
    assert not validator.is_valid(yaml.safe_load(CLEAN.replace("shape:", "shap:")))
