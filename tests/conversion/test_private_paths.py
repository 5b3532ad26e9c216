"""A published folder names no absolute path, and `verify` still finds its source."""

import shutil

import pytest
from folder_tools import RELEASED, rewrite, snapshot, source_of

from weightsmith import InputError, convert, verify
from weightsmith.checkpoint import local_paths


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
    moved = shutil.move(convert(source, tmp_path / "out").out, tmp_path / "a/b/c/d/e")
    local_paths._concealed.clear()  # As in another process.
    assert source_found(moved) == str(source)


def test_the_manifest_does_not_depend_on_where_the_output_is(tmp_path):
    near, far = (convert(source_of("llama"), tmp_path / name).out for name in ("out", "a/b/c/d/out"))
    assert snapshot(near) == snapshot(far)


def test_another_machine_finds_the_source_beside_the_output_and_no_other_model(tmp_path):
    convert(shutil.copytree(source_of("llama"), tmp_path / "run/source"), tmp_path / "run/out")
    copied = (tmp_path / "run").rename(tmp_path / "copied")
    assert source_found(copied / "out") == str(copied / "source")
    rewrite(copied / "source/model.safetensors", lambda tensors: [each.neg_() for each in tensors.values()])
    with pytest.raises(InputError, match="--source SRC"):
        verify(copied / "out")


def test_a_cache_that_cannot_be_written_does_not_stop_a_verification(tmp_path):
    (tmp_path / "cache").write_text("a file")
    assert convert(source_of("llama"), tmp_path / "out", verify=True, weights_only=True).report.verdict == "pass"


def test_a_page_names_paths_from_the_working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    convert(shutil.copytree(source_of("llama"), "source"), "out", verify=True, weights_only=True, html="page.html")
    assert tmp_path.name not in (tmp_path / "page.html").read_text()


@pytest.mark.parametrize(("folder", "source"), [("converted", "source"), ("merged", "adapter")])
def test_the_released_sample_finds_its_source(folder, source):
    assert source_found(RELEASED / "format-3" / folder) == str(RELEASED / "format-3" / source)
