import json
import runpy
import shutil

import pytest
import torch
from folder_tools import GOLDEN, save, snapshot, source_of, variant
from safetensors.torch import load_file, save_file

import weightsmith

LLAMA, EXPECTED = source_of("llama"), GOLDEN / "llama/expected.safetensors"
EXAMPLE = GOLDEN.parent / "examples/research"


def test_the_golden_counts_beside_the_source(run, tmp_path):
    code, text, _ = run("convert", LLAMA, tmp_path / "out", "--verify", "--golden", EXPECTED, "--json")
    assert code == 0 and json.loads(text)["bit_identical"]
    other = variant("llama", tmp_path / "other", lambda t: t["model.layers.1.mlp.up_proj.weight"].neg_())
    assert run("convert", other, tmp_path / "faithful", "--verify", "--golden", EXPECTED)[0] == 1


def test_the_source_counts_beside_the_golden(run, tmp_path):
    """The recipe zeroes the last embedding row, which this golden never reads."""
    golden, recipe = tmp_path / "golden.safetensors", tmp_path / "wrong.yaml"
    entries = {name: values[:1, :4].clone() for name, values in load_file(EXPECTED).items()}
    entries["logits"][..., -1] = -torch.inf  # The head is tied.
    save_file(entries, golden)
    text = weightsmith.draft_recipe(LLAMA).recipe.replace("to: custom", "to: hf")
    rule = "model.embed_tokens.weight, shape: [vocab_size, hidden_size]"
    cut = "ops: [trim: [vocab_size - 1, hidden_size], pad: [vocab_size, hidden_size]]"
    recipe.write_text(text.replace(rule, f"{rule}, {cut}"))
    code, out, _ = run("convert", LLAMA, tmp_path / "out", "--recipe", recipe, "--verify", "--golden", golden)
    assert code == 1 and "model.embed_tokens.weight" in out
    assert run("verify", tmp_path / "out", "--golden", golden)[0] == 0


@pytest.mark.parametrize(
    ("entries", "options", "message"),
    [
        ({}, [], "add --verify"),
        ({}, ["--verify", "--tokens", "8"], "its own input"),
        (None, ["--verify"], "no such golden"),
        ({"input_ids": torch.arange(4)}, ["--verify"], "and an output"),
        ({"input_ids": torch.ones(4), "logits": torch.ones(4, 3)}, ["--verify"], "integers"),
        ({"input_ids": torch.arange(4), "logits": torch.full((4, 3), torch.nan)}, ["--verify"], "NaN"),
    ],
)
def test_a_golden_that_cannot_serve_stops_it_at_once(run, tmp_path, entries, options, message):
    if entries is not None:
        save_file(entries or load_file(EXPECTED), tmp_path / "golden")
    code, _, error = run("convert", LLAMA, tmp_path / "out", "--golden", tmp_path / "golden", *options)
    assert code == 2 and message in error and {path.name for path in tmp_path.iterdir()} <= {"golden"}


def test_the_golden_is_never_written_over(run, tmp_path):
    out = weightsmith.convert(LLAMA, tmp_path / "out").out
    golden, before = shutil.copy(EXPECTED, out / "model.safetensors"), snapshot(out)
    code, _, error = run("convert", LLAMA, out, "--overwrite", "--verify", "--golden", golden)
    assert code == 2 and "holds the input" in error and snapshot(out) == before


def test_a_source_that_cannot_be_run(run, tmp_path, monkeypatch):
    shutil.copytree(EXAMPLE, tmp_path / "port")
    monkeypatch.chdir(tmp_path / "port")
    net = runpy.run_path("model.py", run_name="__main__")["net"]
    weightsmith.record_module(net, "golden.safetensors", torch.arange(30)[None])
    options = ("--recipe", "recipe.yaml", "--config", "config.json", "--verify")
    code, _, error = run("convert", "checkpoint.pt", tmp_path / "out", *options)
    assert code == 2 and "--golden FILE" in error
    cast = ("--golden", "golden.safetensors", "--dtype", "bfloat16")
    code, out, _ = run("convert", "checkpoint.pt", tmp_path / "cast", *options, *cast)
    assert code == 2 and "without --dtype" in out

    case = "{source: checkpoint.pt, recipe: recipe.yaml, config: config.json, golden: golden.safetensors}"
    (tmp_path / "port/release.yaml").write_text(f"{{format: 1, cases: [{case}]}}")
    [result] = weightsmith.check("release.yaml").cases
    assert result.status == "pass" and "only the golden" in result.notes[-1]
    recipe = tmp_path / "port/recipe.yaml"
    recipe.write_text(recipe.read_text().replace(", ops: *halves", ""))
    assert weightsmith.check("release.yaml").exit_code == 1


def test_a_source_with_no_config_is_refused_before_a_verified_export(tmp_path):
    source = save(tmp_path / "source", {"weight": torch.ones(2)})
    with pytest.raises(weightsmith.InputError, match="Add --config"):
        weightsmith.convert(source, tmp_path / "out", to="hf", verify=True)
    assert not (tmp_path / "out").exists()
