import json
import os
import shutil

import pytest
import torch
from folder_tools import GOLDEN, snapshot, source_of
from safetensors.torch import save

from weightsmith import InputError, convert, inspect, synth
from weightsmith.conversion import api

LLAMA = source_of("llama")


def put(folder, files):
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)
    return folder


@pytest.fixture
def source(tmp_path):
    return shutil.copytree(LLAMA, tmp_path / "source")


@pytest.fixture(scope="module")
def fresh(tmp_path_factory):
    return snapshot(convert(LLAMA, tmp_path_factory.mktemp("fresh") / "out", to="hf").out)


MINE = {
    ".git/HEAD": b"ref",
    "notes.txt": b"mine",
    "vocab_ideas.txt": b"mine",
    "modeling_draft.py": b"mine",
    "optimizer.pt": b"mine",
    "earlier/model.safetensors": b"mine",
    "additional_chat_templates/notes.md": b"mine",
    "golden.safetensors": (GOLDEN / "llama/expected.safetensors").read_bytes(),
}
CARRIED = dict.fromkeys(["tokenizer.model", "modeling_x.py", "additional_chat_templates/tools.jinja"], b"old")


@pytest.mark.parametrize("maker", ["convert", "synth", "another tool"])
def test_overwrite_replaces_the_checkpoint_and_keeps_the_rest(source, fresh, tmp_path, maker):
    out = tmp_path / "out"
    if maker == "convert":
        convert(put(source, CARRIED | {"helper.py": b"old", "LICENSE": b"old"}), out, tp=2)
    elif maker == "synth":
        synth(LLAMA, out, max_shard_size="100KB")
    else:
        index = json.dumps({"weight_map": {"a": "part-a.bin", "b": "notes.txt", "c": "../source/model.safetensors"}})
        put(out, CARRIED | {"pytorch_model.bin.index.json": index.encode(), "part-a.bin": b""})
        put(out, {"config.json": b'{"auto_map": {"AutoModel": "modeling_x.X"}}', "generation_config.json": b"{"})
    (put(out, MINE) / "link").symlink_to(source)
    done = convert(LLAMA, out, to="hf", overwrite=True)
    assert snapshot(out) == fresh | MINE and (out / "link/model.safetensors").exists()
    assert "notes.txt" in done.notes[-1] and sorted(os.listdir(tmp_path)) == ["out", "source"]


def test_a_readme_of_ones_own_is_kept_and_a_carried_one_is_replaced(source, tmp_path):
    out = convert(put(source, {"README.md": b"first", "LICENSE": b"first"}), tmp_path / "out").out
    put(out, {"README.md": b"edited"})
    done = convert(put(source, {"README.md": b"second", "LICENSE": b"second"}), out, overwrite=True)
    assert ((out / "README.md").read_bytes(), (out / "LICENSE").read_bytes()) == (b"edited", b"second")
    assert "its own README.md" in done.notes[-1]


@pytest.mark.parametrize(
    ("files", "named"),
    [
        ({"config.json": b'{"port": 80}'}, "config.json"),
        ({"tokenizer.json": b"{}"}, "tokenizer.json"),
        ({"other/model.safetensors": b""}, "a folder of them"),
        ({"model.safetensors": b"", "helper.py": b"mine"}, "helper.py"),
        ({"model.safetensors/notes.txt": b"mine"}, "model.safetensors"),
        ({"model.safetensors": b"", "adapter_config.json": b"{}"}, "adapter_config.json"),
        ({"model.safetensors": b"", "best.safetensors": save({"model.norm.weight": torch.ones(1)})}, "best"),
    ],
)
def test_what_cannot_stand_beside_the_new_output_stops_the_run(source, tmp_path, files, named):
    put(source, {"helper.py": b"theirs"})
    with pytest.raises(InputError, match=named):
        convert(source, put(tmp_path / "out", files), to="hf", overwrite=True)
    assert snapshot(tmp_path / "out") == files and sorted(os.listdir(tmp_path)) == ["out", "source"]


@pytest.mark.parametrize("files", [{}, {"model.safetensors": b""}, {"notes.txt": b""}])
def test_out_keeps_its_permissions_and_they_cover_the_work(tmp_path, files):
    (tmp_path / "out").mkdir()
    put(tmp_path / "out", files).chmod(0o2750)
    modes = set()

    def look(*_):
        modes.add((tmp_path / ".out.partial/new").stat().st_mode & 0o7777)

    convert(LLAMA, tmp_path / "out", overwrite=True, progress=look)
    assert modes == {(tmp_path / "out").stat().st_mode & 0o7777} == {0o2750}


@pytest.mark.parametrize("place", ["out", ".out.partial/new", ".out.partial/old"])
@pytest.mark.parametrize("role", ["source", "config", "link on the way"])
def test_no_input_may_lie_where_a_run_deletes(source, tmp_path, place, role):
    inner = shutil.copytree(LLAMA, tmp_path / place)
    if role == "link on the way":
        for folder, target in ((inner, LLAMA), (source, inner)):
            (folder / "model.safetensors").unlink()
            (folder / "model.safetensors").symlink_to(target / "model.safetensors")
    config = inner / "config.json" if role == "config" else None
    before = snapshot(tmp_path)
    with pytest.raises(InputError, match=r"holds the input|is the source"):
        convert(inner if role == "source" else source, source / "../out", config=config, overwrite=True)
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize("ours", [False, True])
def test_a_file_that_someone_put_in_the_work_folder_is_not_deleted(tmp_path, ours):
    if ours:
        convert(LLAMA, tmp_path / "out")
        convert(LLAMA, tmp_path / "out", overwrite=True, approve=lambda _: False)
    before = snapshot(put(tmp_path, {".out.partial/new/notes.txt": b"mine"}))
    with pytest.raises(InputError, match=r"Move (it|that) away"):
        convert(LLAMA, tmp_path / "out", overwrite=True)
    assert snapshot(tmp_path) == before


def append_space(file):
    with file.open("ab") as stream:
        stream.write(b" ")


def rewrite_unseen(file):
    status = file.stat()
    file.write_bytes(file.read_bytes()[:-2] + b"xx")
    os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))


@pytest.mark.parametrize(
    ("moment", "name", "change"),
    [
        ("opening", "config.json", append_space),
        ("progress", "model.safetensors", rewrite_unseen),
        ("progress", "model.safetensors", lambda file: file.write_bytes(b"")),
        ("progress", "model.safetensors", lambda file: file.unlink(missing_ok=True)),
        ("progress", "tokenizer.json", append_space),
        ("approve", "config.json", append_space),
    ],
)
def test_a_source_that_changes_during_a_run_is_an_error(source, tmp_path, monkeypatch, moment, name, change):
    old, opening = snapshot(convert(source, tmp_path / "out", tp=2).out), api.open_source

    def act(result, *_):
        change(source / name)
        return result

    if moment == "opening":
        monkeypatch.setattr(api, "open_source", lambda *given, **options: act(opening(*given, **options)))
    with pytest.raises(InputError, match=f"{name}: changed during the run"):
        convert(source, tmp_path / "out", overwrite=True, **({} if moment == "opening" else {moment: act}))
    assert snapshot(tmp_path / "out") == old and sorted(os.listdir(tmp_path)) == ["out", "source"]


@pytest.mark.parametrize("write", [convert, synth])
@pytest.mark.parametrize("out", ["loop", "loop/inner"])
def test_a_loop_of_links_as_out_is_refused(tmp_path, write, out):
    (tmp_path / "loop").symlink_to("loop")
    with pytest.raises(InputError, match="symbolic links"):
        write(LLAMA, tmp_path / out)


def test_a_huge_manifest_is_refused_unread(source):
    with (source / "weightsmith.json").open("wb") as stream:
        stream.truncate(600 << 20)
    with pytest.raises(InputError, match=r"weightsmith.json: 629,145,600 bytes, past the limit"):
        inspect(source)
