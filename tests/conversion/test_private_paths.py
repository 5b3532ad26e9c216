"""A published folder names no absolute path, and `verify` still finds its source."""

import json
import shutil

import pytest
from folder_tools import RELEASED, snapshot, source_of

from weightsmith import InputError, convert, verify


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


def source_found(folder):
    report = verify(folder, weights_only=True)
    assert report.verdict == "pass"
    return report.source


@pytest.mark.parametrize(("name", "options"), [("out", {"tp": 2}), ("out", {"to": "hf"}), ("out/model.gguf", {})])
def test_no_file_says_where_anything_was(tmp_path, name, options):
    source = shutil.copytree(source_of("gguf/llama"), tmp_path / "private/source")
    config = shutil.copy(source / "config.json", tmp_path / "private")
    convert(source, tmp_path / "a/b/c/d" / name, config=config, **options)
    files = snapshot(tmp_path / "a")
    assert [file for file, data in files.items() if b"private" in data or tmp_path.name.encode() in data] == []
    assert source_found(tmp_path / "a/b/c/d" / name) == str(source)


def test_ones_own_recipe_is_not_named_by_its_path(tmp_path):
    sample = shutil.copytree(RELEASED / "format-2", tmp_path / "private")
    out = convert(sample / "source", tmp_path / "a/b/c/d/out", recipe=sample / "recipe.yaml").out
    assert "private" not in (out / "weightsmith.json").read_text()


def test_the_source_is_found_after_the_output_has_moved(tmp_path):
    source = shutil.copytree(source_of("llama"), tmp_path / "source")
    moved = shutil.move(convert(source, tmp_path / "out").out, tmp_path / "elsewhere/deeper")
    assert source_found(moved) == str(source)


def test_another_machine_finds_a_source_that_is_near_and_asks_for_one_that_is_far(tmp_path):
    source = shutil.copytree(source_of("llama"), tmp_path / "run/source")
    near, far = (convert(source, tmp_path / name).out for name in ("run/out", "a/b/c/d/out"))
    shutil.rmtree(tmp_path / "cache")
    with pytest.raises(InputError, match="--source SRC"):
        verify(far)
    assert source_found(near.parent.rename(tmp_path / "copied") / "out") == str(tmp_path / "copied/source")


def test_the_way_to_a_source_never_passes_through_a_users_name(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home/someone"))
    source = shutil.copytree(source_of("llama"), tmp_path / "home/someone/model")
    manifest = json.loads((convert(source, tmp_path / "out").out / "weightsmith.json").read_text())
    assert manifest["source"]["location"] == ".../model"


@pytest.mark.parametrize(("folder", "source"), [("converted", "source"), ("merged", "adapter")])
def test_the_released_sample_finds_its_source(folder, source):
    assert source_found(RELEASED / "format-3" / folder) == str(RELEASED / "format-3" / source)
