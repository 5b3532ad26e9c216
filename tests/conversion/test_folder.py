import json
import shutil

import pytest
import torch
import xxhash
from folder_tools import assert_same_bits, config_of, load, save, snapshot, source_of, variant

from weightsmith import InputError, convert
from weightsmith.checkpoint.manifest import read_manifest
from weightsmith.conversion.staging import Staging

LLAMA = source_of("llama")


@pytest.fixture(scope="module")
def converted(tmp_path_factory):
    return convert(LLAMA, tmp_path_factory.mktemp("llama") / "out").out


def test_the_same_input_gives_the_same_bytes(converted, tmp_path):
    done = convert(LLAMA, tmp_path / "deep/my out")
    assert snapshot(done.out) == snapshot(converted)
    assert done.serve.startswith(f"vllm serve '{done.out}' --load-format sharded_state")


def test_parts_keep_to_the_size_but_for_one_large_tensor(converted, tmp_path):
    convert(LLAMA, tmp_path / "out", max_shard_size="64KB")
    for file in (tmp_path / "out").glob("*.safetensors"):
        assert file.stat().st_size <= 64_000 or len(load(file.parent, file.name)) == 1
    assert_same_bits(load(tmp_path / "out"), load(converted))


def test_an_indexed_layout_gets_an_index_that_is_true(converted, tmp_path):
    convert(converted, tmp_path / "hf", to="hf", max_shard_size="100KiB")
    index = json.loads((tmp_path / "hf/model.safetensors.index.json").read_text())
    files = {name: f.name for f in (tmp_path / "hf").glob("*.safetensors") for name in load(f.parent, f.name)}
    assert index["weight_map"] == files and len(set(files.values())) > 3
    assert index["metadata"]["total_size"] == sum(tensor.nbytes for tensor in load(LLAMA).values())


def test_the_manifest_holds_each_tensors_digest_and_rule(converted):
    manifest = json.loads((converted / "weightsmith.json").read_text())
    assert (manifest["format"], manifest["layout"]) == (3, "vllm")
    assert read_manifest(converted).source.location == str(LLAMA.resolve())
    for name, tensor in load(converted).items():
        data = tensor.reshape(-1).view(torch.uint8).numpy().tobytes()
        assert manifest["tensors"][name]["digests"] == [xxhash.xxh3_128_hexdigest(data)]
    assert manifest["tensors"]["model.layers.1.mlp.gate_up_proj.weight"]["rule"] == "recipes/layouts/vllm/mlp.yaml:5"


def test_config_and_side_files_are_carried_byte_for_byte(tmp_path):
    source = shutil.copytree(LLAMA, tmp_path / "source")
    carried = {"tokenizer_config.json": b'{"a":  1}', "chat_template.jinja": b"\r\n", "modeling_x.py": b"raise 1"}
    carried["config.json"] = (source / "config.json").read_bytes()
    for name, data in {**carried, "optimizer.pt": b"x", "hf_token.txt": b"x", "train_tokenized.jsonl": b"x"}.items():
        (source / name).write_bytes(data)
    (source / "config.json").write_bytes(b"\xef\xbb\xbf" + carried["config.json"])
    convert(source, tmp_path / "out")
    files = snapshot(tmp_path / "out")
    del files["weightsmith.json"], files["model-rank-0-part-0.safetensors"]
    assert files == carried


def test_a_non_empty_out_needs_overwrite_which_leaves_nothing_stale(converted, tmp_path):
    convert(LLAMA, tmp_path / "out", max_shard_size="64KB")
    before = snapshot(tmp_path / "out")
    with pytest.raises(InputError, match="is not empty"):
        convert(LLAMA, tmp_path / "out")
    assert snapshot(tmp_path / "out") == before
    convert(LLAMA, tmp_path / "out", overwrite=True)
    assert snapshot(tmp_path / "out") == snapshot(converted)
    assert [path.name for path in tmp_path.iterdir()] == ["out"]


@pytest.mark.parametrize("out", ["a/source", "a/source/sub", "a", "link", "link/sub", "blobs", "a/source/config.json"])
def test_the_source_is_never_written_to_or_replaced(tmp_path, out):
    source = shutil.copytree(LLAMA, tmp_path / "a/source")
    (tmp_path / "link").symlink_to(source)
    (tmp_path / "blobs").mkdir()
    (source / "model.safetensors").rename(tmp_path / "blobs/1")
    (source / "model.safetensors").symlink_to(tmp_path / "blobs/1")
    before = snapshot(tmp_path)
    with pytest.raises(InputError, match=r"source|input"):
        convert(source, tmp_path / out, overwrite=True)
    assert snapshot(tmp_path) == before


def test_a_converted_folder_is_not_converted_twice(converted, tmp_path):
    with pytest.raises(InputError, match="already in the vllm layout"):
        convert(converted, tmp_path / "out")
    with pytest.raises(InputError, match="manifest says that it is in the vllm layout"):
        convert(converted, tmp_path / "out", from_layout="hf")
    bare = shutil.copytree(converted, tmp_path / "bare", ignore=shutil.ignore_patterns("weightsmith.json"))
    with pytest.raises(InputError, match="converted already"):
        convert(bare, tmp_path / "out")
    with pytest.raises(InputError, match="converted already"):
        convert(save(tmp_path / "renamed", load(converted), config_of(LLAMA)), tmp_path / "out")


def test_two_runs_on_one_out_cannot_mix(tmp_path):
    with Staging(tmp_path / "out").locked(), pytest.raises(InputError, match="another run is writing it"):
        convert(LLAMA, tmp_path / "out", overwrite=True, resume=True)


def test_free_space_is_checked_first(tmp_path, monkeypatch):
    usage = shutil.disk_usage(tmp_path)._replace(free=1000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    with pytest.raises(InputError, match=r"needs 41\d,\d\d\d bytes, but its disk has 1,000 free"):
        convert(LLAMA, tmp_path / "out")
    assert not list(tmp_path.iterdir())


def test_dtype_casts_all_but_what_the_recipe_pins(tmp_path):
    convert(source_of("plamo2"), tmp_path / "whole")
    done = convert(source_of("plamo2"), tmp_path / "out", dtype="bf16")
    pinned = ("_scale", "mixer.A", "mixer_norm.weight", "mlp_norm.weight", "model.norm.weight")
    expected = {n: t if n.endswith(pinned) else t.bfloat16() for n, t in load(tmp_path / "whole").items()}
    assert_same_bits(load(tmp_path / "out"), expected)
    assert config_of(tmp_path / "out") == config_of(source_of("plamo2")) | {"torch_dtype": "bfloat16"}
    assert any("lossy" in note for note in done.notes)


@pytest.mark.parametrize("value", [7e4, -7e4])
def test_an_overflowing_cast_names_the_tensor(tmp_path, value):
    source = variant("llama", tmp_path / "source", lambda t: t.update({"model.norm.weight": torch.full([96], value)}))
    with pytest.raises(InputError, match=r"model.norm.weight: -?70000 overflows float16"):
        convert(source, tmp_path / "out", dtype="float16")
    assert [path.name for path in tmp_path.iterdir()] == ["source"]


def test_mixed_dtypes_follow_the_headers_and_come_back(tmp_path):
    key = "model.layers.0.self_attn.k_proj.weight"
    source = variant("llama", tmp_path / "source", lambda t: t.update({key: t[key].half() / 3}), torch_dtype="float32")
    notes = "\n".join(convert(source, tmp_path / "out").notes)
    assert "the config says float32, but the weights are bfloat16" in notes and "widened" in notes
    assert torch.equal(load(tmp_path / "out")[key.replace("k_proj", "qkv_proj")][128:192], load(source)[key].float())
    convert(tmp_path / "out", tmp_path / "back", to="hf")
    assert_same_bits(load(tmp_path / "back"), load(source))
