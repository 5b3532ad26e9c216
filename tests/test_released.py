"""Files as each released format wrote them. Add a folder for a new format; never regenerate an old one."""

import json
import shutil

import pytest
from folder_tools import RELEASED, assert_same_bits, config_of, load, rewrite, save, snapshot, source_of

from weightsmith import InputError, check, convert, inspect, list_recipes, synth, verify

BUNDLED_IN_FORMAT_1 = RELEASED / "format-1/bundled"


@pytest.mark.parametrize("folder", sorted(RELEASED.iterdir()), ids=lambda path: path.name)
def test_released_files_still_open_whole(folder, tmp_path):
    assert check(folder / "release.yaml").exit_code == 0
    assert inspect(folder / "converted", digests=True).exit_code == 0
    assert convert(folder / "converted", tmp_path / "back", to="hf").warnings == ()
    assert_same_bits(load(tmp_path / "back"), load(folder / "source"))
    split = json.loads((folder / "converted/weightsmith.json").read_text()).get("parallelism", {"tp": 2})
    again = convert(folder / "source", tmp_path / "again", recipe=folder / "recipe.yaml", **split)
    for file in again.files:
        assert_same_bits(load(again.out, file), load(folder / "converted", file))


@pytest.fixture(scope="module")
def entries():
    return {entry.name: entry for entry in list_recipes()}


def weights_of(folder):
    return {name: data for name, data in snapshot(folder).items() if name.endswith(".safetensors")}


@pytest.mark.parametrize("file", sorted(BUNDLED_IN_FORMAT_1.glob("*.yaml")), ids=lambda path: path.stem)
def test_a_format_1_recipe_writes_what_its_family_and_layout_write(file, entries, tmp_path):
    """With its own copy of the pieces, with the bundled ones, by its old name, and by its old path."""
    entry = entries[file.stem]
    config = config_of(
        source_of(next((c for c in ("mimo", "plamo2", "step3p5", "aliceai", "qwen3-moe") if c in file.stem), "llama"))
    )
    save(tmp_path, {}, config | {"architectures": list(entry.architectures)})
    source = synth(tmp_path / "config.json", tmp_path / "source", layout=entry.from_layout).out
    tp = 2 if entry.to_layout in ("vllm", "vllm-mtp") else 1
    now = convert(source, tmp_path / "now", from_layout=entry.from_layout, to=entry.to_layout, tp=tp).out
    for number, recipe in enumerate([file, shutil.copy(file, tmp_path), f"recipes/{file.name}", entry.path]):
        out = convert(source, tmp_path / str(number), recipe=recipe, tp=tp).out
        assert weights_of(out) == weights_of(now)
        convert(out, to=entry.from_layout, dry_run=True)  # No --recipe is needed to undo an unedited copy.


def test_the_pieces_that_recipes_include_stay_as_they_were_released():
    assert snapshot(RELEASED.parents[1] / "recipes/released/pieces") == snapshot(BUNDLED_IN_FORMAT_1 / "pieces")


def test_format_1_plugins_still_pass_and_still_fail(tmp_path):
    plugins = RELEASED / "format-1/plugin"
    assert [case.status for case in check(plugins / "release.yaml").cases] == ["pass"] * 3
    out = convert(RELEASED / "format-1/source", tmp_path / "out", recipe=plugins / "engine.yaml", tp=2).out
    rewrite(out / "model-rank-1-part-0.safetensors", lambda t: t["model.layers.0.mlp.experts.w2"].neg_())
    report = verify(out, golden=RELEASED / "format-1/golden.safetensors", plugin=plugins / "engine.py")
    assert report.suspects[0]["tensor"] == "model.layers.0.mlp.experts.w2" and "read on 2 ranks" in report.warnings


def test_a_manifest_from_a_later_release_is_refused_as_such(tmp_path):
    folder = shutil.copytree(RELEASED / "format-1/converted", tmp_path / "folder")
    (folder / "weightsmith.json").write_text('{"format": 99, "all": "new"}')
    with pytest.raises(InputError, match="needs a later weightsmith"):
        inspect(folder)
