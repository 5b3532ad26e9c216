"""Families and layouts add up: each is written once, and any pair is a recipe."""

import json
import re

import pytest
import torch
from folder_tools import assert_same_bits, load, snapshot, source_of, variant

from weightsmith import InputError, convert, lint_recipe, show_recipe
from weightsmith.recipe.files import BUNDLED, FAMILIES, RELEASED
from weightsmith.recipe.library import open_recipe

FAMILY = "format: 2\narchitectures: [NewForCausalLM]\n"
FLAT_LAYOUT = {
    "layout": "",
    "vocabulary": "rules: [{from: model.embed_tokens.weight, shape: [vocab_size, H], to: tokens}]",
    "layer": "name: blk.{i}",
    "norm": "rules: [{from: weight, shape: [H], to: gain}]",
    "norm.final": "name: last\nrules: [block: norm]",
    "attention": "omit: this engine has no attention",
    "mlp": "name: ffn\nrules: [{each: {p: [gate, up]}, from: '{p}_proj.weight', shape: [I, H], to: '{p}'}, "
    "{from: down_proj.weight, shape: [H, I], to: down}]",
}


def write(file, text):
    file.parent.mkdir(exist_ok=True)
    file.write_text(text)
    return file


def pair(tmp_path, family, blocks):
    for name, text in blocks.items():
        write(tmp_path / f"flat/{name}.yaml", f"format: 2\n{text}\n")
    return write(tmp_path / "pair.yaml", f"format: 2\nfamily: {family}\nlayout: ./flat\n")


SHOWN = [*sorted(file.stem for file in RELEASED.glob("*.yaml")), "gemma4-text-vllm", "bert-vllm", "step3p5-vllm-mtp"]


@pytest.mark.sweep(keep=lambda name: name in ("llama-torchtitan", "plamo2-vllm", "qwen3-moe-vllm", "mimo-vllm-mtp"))
@pytest.mark.parametrize("name", SHOWN)
def test_a_shown_recipe_is_one_file_that_means_the_same(tmp_path, name):
    text = next(iter(show_recipe(name).values()))
    assert not re.search(r"\b(include|block):", text)
    assert open_recipe(write(tmp_path / "copy.yaml", text)).digest == open_recipe(name).digest
    assert lint_recipe(tmp_path / "copy.yaml").exit_code == 0


def test_a_shown_recipe_converts_with_every_kind_of_rank(tmp_path):
    copy = write(tmp_path / "copy.yaml", show_recipe("qwen3-moe-vllm")["recipes/qwen3-moe-vllm.yaml"])
    options = {"tp": 2, "pp": 2, "ep": True}
    own = convert(source_of("qwen3-moe"), tmp_path / "own", recipe=copy, **options)
    bundled = snapshot(convert(source_of("qwen3-moe"), tmp_path / "bundled", **options).out)
    assert len(own.files) == 4 and all((own.out / file).read_bytes() == bundled[file] for file in own.files)


def test_a_family_like_another_states_only_its_differences(tmp_path):
    assert len((BUNDLED / "families/mistral.yaml").read_text().splitlines()) <= 15
    source = variant("qwen2", tmp_path / "source", architectures=["NewForCausalLM"])
    family = write(tmp_path / "new.yaml", FAMILY + "extends: llama\nlet: {with_qkv_bias: true}\n")
    convert(source, tmp_path / "out", recipe=family, tp=2)
    convert(source_of("qwen2"), tmp_path / "qwen2", tp=2)
    assert_same_bits(load(tmp_path / "out", "*rank-1*"), load(tmp_path / "qwen2", "*rank-1*"))
    convert(tmp_path / "out", tmp_path / "back", recipe=family, to="hf")
    assert_same_bits(load(tmp_path / "back"), load(source))
    with pytest.raises(InputError, match="has not been checked for this one"):  # That is not inherited.
        convert(source, recipe=family, pp=2, dry_run=True)


@pytest.mark.parametrize("family", ["llama", "mistral"])
def test_a_new_layout_serves_families_whose_files_it_never_touched(tmp_path, family):
    source = variant("llama", tmp_path / "source", architectures=[f"{family.title()}ForCausalLM"])
    done = convert(source, tmp_path / "out", recipe=pair(tmp_path, family, FLAT_LAYOUT))
    out, original = load(done.out), load(source)
    assert done.to_layout == "flat" and len(done.dropped["this engine has no attention"]) == 8
    assert torch.equal(out["blk.1.ffn.up"], original["model.layers.1.mlp.up_proj.weight"])
    assert torch.equal(out["last.gain"], original["model.norm.weight"])
    rule = json.loads((done.out / "weightsmith.json").read_text())["tensors"]["blk.0.ffn.down"]["rule"]
    assert rule.endswith("flat/mlp.yaml:3")


def test_a_block_that_a_layout_lacks_is_refused_by_name(tmp_path):
    with pytest.raises(InputError, match=r"qwen3-moe.yaml:\d+: the flat layout has no block `router`"):
        convert(source_of("qwen3-moe"), recipe=pair(tmp_path, "qwen3-moe", FLAT_LAYOUT), dry_run=True)
    with pytest.raises(InputError, match="holds only llama"):
        convert(source_of("qwen2"), to="torchtitan", dry_run=True)
    with pytest.raises(InputError, match="for a model with drafts"):
        convert(source_of("llama"), to="vllm-mtp", dry_run=True)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("extends: lama", "new.yaml:3: found no family lama"),
        ("extends: new.yaml", "`extends` goes round"),
        ("rules: [{from: w, shape: [1]}]", "new.yaml:3: a family lists blocks"),
        ("rules: [{block: mlp, undr: x}]", "new.yaml:3: unknown key `undr`; did you mean `under`?"),
        ("rules: [block: ../layout]", "new.yaml:3: Expected `str` matching"),
        ("rules: [block: drafts]", "needs an `under` to drop"),
        ("rules: [7]", "each rule must be a mapping"),
    ],
)
def test_a_faulty_family_is_named_with_its_line(tmp_path, text, message):
    with pytest.raises(InputError, match=re.escape(message)):
        open_recipe(write(tmp_path / "new.yaml", FAMILY + text))


def test_blocks_that_use_each_other_are_refused(tmp_path):
    with pytest.raises(InputError, match="blocks go round"):
        open_recipe(pair(tmp_path, "llama", FLAT_LAYOUT | {"norm": "rules: [block: norm.final]"}))


def test_in_format_1_a_config_may_still_use_the_new_built_in_names(tmp_path):
    source = variant("llama", tmp_path / "source", stages=96)
    rules = "rules: [{from: model.norm.weight, shape: [stages]}, {drop: [model.layers.**, '*.embed_tokens.*'], why: x}]"
    recipe = write(tmp_path / "r.yaml", f"format: 1\nfrom: hf\nto: mine\n{rules}")
    assert convert(source, recipe=recipe, dry_run=True).tensors == 1


def test_a_layout_keeps_the_limits_of_the_one_that_it_extends(tmp_path):
    with pytest.raises(InputError, match="holds only llama"):
        open_recipe(pair(tmp_path, "qwen2", {"layout": "extends: torchtitan"}))


@pytest.mark.parametrize("case", ["plamo2", "step3p5"])
def test_an_engines_exceptions_follow_a_renamed_family_and_an_extended_layout(tmp_path, case):
    bundled = convert(source_of(case), tmp_path / "bundled")
    copy = write(tmp_path / "mine.yaml", (FAMILIES / f"{case}.yaml").read_text())
    extended = pair(tmp_path, case, {"layout": "extends: vllm", f"overrides/{case}": "rules: [warn: hello]"})
    for recipe in (copy, extended):
        done = convert(source_of(case), tmp_path / "out", recipe=recipe, overwrite=True)
        assert_same_bits(load(done.out), load(bundled.out))
        assert done.serve.split()[3:] == bundled.serve.split()[3:]
    assert "hello" in done.warnings


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"layout": "extends: vllm\nrules: [5]"}, "flat/layout.yaml:3: each rule"),
        ({"layout": "extends: vllm\nto: hf"}, "flat/layout.yaml:3: it extends"),
        ({"layout": 'extends: "a\\0b/c"'}, "flat/layout.yaml:2"),
        ({"layout": "extends: vllm\nserve_options: {--x: nope}"}, "flat/layout.yaml:3: `nope`"),
        ({"layout": "extends: vllm", "mlp": "name: '{nope}'"}, "flat/mlp.yaml: `nope`"),
    ],
)
def test_a_mistake_in_a_layout_names_its_own_file(tmp_path, files, message):
    with pytest.raises(InputError, match=message):
        convert(source_of("llama"), tmp_path / "out", recipe=pair(tmp_path, "llama", files))


def test_no_config_key_sets_a_blocks_switch(tmp_path):
    source = variant("qwen3-moe", tmp_path / "source", router_bias=False, fold_norm_offsets=True, norm_offset=1)
    assert_same_bits(
        load(convert(source, tmp_path / "a").out), load(convert(source_of("qwen3-moe"), tmp_path / "b").out)
    )


def test_a_family_that_no_engine_has_confirmed_gets_a_warning(tmp_path):
    family = write(tmp_path / "mine.yaml", "format: 2\nextends: llama\narchitectures: [Mine]")
    done = convert(variant("llama", tmp_path / "source", architectures=["Mine"]), recipe=family, dry_run=True)
    assert "no engine's own parameters" in done.warnings[0] and not convert(source_of("llama"), dry_run=True).warnings
