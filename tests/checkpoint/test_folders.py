import json
import subprocess
import sys

import numpy as np
import pytest
from safetensors.numpy import save_file

from weightsmith.checkpoint.opening import open_checkpoint
from weightsmith.support.errors import InputError

INDEX = "model.safetensors.index.json"


def refused(source, pattern, **options):
    with pytest.raises(InputError, match=pattern):
        open_checkpoint(source, **options)


def test_one_file_opens_as_a_folder_or_alone(tmp_path, save, holds):
    file = save("model.safetensors")
    assert holds(open_checkpoint(tmp_path)) == holds(open_checkpoint(file)) == ""


def test_the_index_is_followed_into_odd_names_and_subfolders(tmp_path, save, holds):
    index = {}
    save("z b.weights", 3, 0, index=index)
    save("deep/er/a.safetensors", 1, 2, index=index)
    assert holds(open_checkpoint(tmp_path)) == holds(open_checkpoint(tmp_path / INDEX)) == ""


@pytest.mark.parametrize("entry", ["../model.safetensors", "a/../../model.safetensors", "{}", "..\\m", "C:\\m"])
def test_an_index_cannot_point_outside(tmp_path, save, entry):
    entry = entry.format(save("model.safetensors"))
    (tmp_path / "in").mkdir()
    (tmp_path / "in" / INDEX).write_text(json.dumps({"weight_map": {"lm_head.weight": entry}}))
    refused(tmp_path / "in", "outside its folder")


@pytest.mark.parametrize("text", ["[]", "{}", '{"weight_map": {"a": 1}}', '{"weight_map": {"a": ""}}', "{", ""])
def test_a_broken_index_is_named(tmp_path, save, text):
    save("model.safetensors")
    (tmp_path / INDEX).write_text(text)
    refused(tmp_path, INDEX)


def test_a_cache_snapshot_of_links(tmp_path, save, holds):
    blob = save("blobs/1f")
    (tmp_path / "blobs/2e").write_text('{"hidden_size": 4}')
    snapshot = tmp_path / "snapshot"
    snapshot.mkdir()
    (snapshot / "model.safetensors").symlink_to("../blobs/1f")
    (snapshot / "config.json").symlink_to("../blobs/2e")
    holds(open_checkpoint(snapshot))
    assert open_checkpoint(snapshot / "model.safetensors").config.values["hidden_size"] == 4
    blob.unlink()
    refused(snapshot, "model.safetensors: is a link to a file that is missing")


def test_the_index_decides_and_the_rest_is_listed(tmp_path, save, holds):
    save("model-00001-of-00001.safetensors", index={})
    for name in ("consolidated.safetensors", "original/consolidated.00.pth"):
        save(name, 0)
    assert holds(open_checkpoint(tmp_path)) == ("Ignored files: consolidated.safetensors, original/.")
    save("model.safetensors", 0)
    refused(tmp_path, "not clear which weights are meant")


def test_copies_and_unindexed_tensors_are_reported(tmp_path, save, holds, weights):
    index = {}
    save("a.safetensors", 0, index=index)
    save("b.safetensors", 1, 2, 3, index=index)
    first, stale = "model.embed_tokens.weight", np.zeros(2)
    save_file({first: weights[first], "lm_head.weight": stale, "extra": stale}, tmp_path / "a.safetensors")
    refused(tmp_path, "lm_head.weight is in both .* with other values")
    save_file(
        {name: weights[name] for name in (first, "lm_head.weight")} | {"extra": stale}, tmp_path / "a.safetensors"
    )
    notes = holds(open_checkpoint(tmp_path))
    assert "another copy: lm_head.weight" in notes and "not in the index: extra" in notes


@pytest.mark.parametrize("second", ["model-b.safetensors", "extra.safetensors"])
def test_a_duplicate_without_an_index_is_an_error(tmp_path, save, second):
    save("model.safetensors")
    save(second, 3)
    refused(tmp_path, f"{second}.*duplicate tensors: lm_head.weight")


def test_unrelated_safetensors_are_left(tmp_path, save, holds):
    save("model.safetensors")
    save("consolidated.safetensors", 2)
    save_file({"logits": np.zeros(2)}, tmp_path / "golden.safetensors")
    assert "consolidated.safetensors, golden.safetensors" in holds(open_checkpoint(tmp_path))


def test_every_missing_shard_is_named(tmp_path, save):
    index = {}
    files = [save(f"s{n}.safetensors", n, index=index) for n in range(4)]
    files[1].unlink()
    files[3].rename(tmp_path / "new.safetensors")
    refused(tmp_path, "missing: s1.safetensors, s3.safetensors.*stale.*new.safetensors")


def test_an_indexed_tensor_that_its_shard_lacks(tmp_path, save):
    save("a.safetensors", index={"ghost": "a.safetensors"})
    refused(tmp_path, "a.safetensors lacks ghost")


@pytest.mark.parametrize("first", [0, 1])
def test_numbered_shards_must_be_complete(tmp_path, save, holds, first):
    files = [save(f"model-{n + first:05}-of-00004.safetensors", n) for n in range(4)]
    holds(open_checkpoint(tmp_path))
    files[2].unlink()
    refused(tmp_path, f"Missing: {files[2].name}")


def test_ranks_and_parts(tmp_path, save, holds, weights):
    for rank in range(11):
        save(f"model-rank-{rank}-part-0.safetensors", 0, 1)
        save(f"model-rank-{rank}-part-2.safetensors", *([2] if rank == 10 else [2, 3]))
    save("model.safetensors", 0)
    checkpoint = open_checkpoint(tmp_path)
    notes = holds(checkpoint)
    assert checkpoint.rank_files and [len(rank) for rank in checkpoint.ranks.values()] == [4] * 10 + [3]
    assert "Ignored files: model.safetensors" in notes and "model-rank-0-part-*.safetensors are parts 0,2" in notes
    save("model-rank-3-part-1.safetensors", 3)
    refused(tmp_path, "rank-3-part-1.*duplicate tensors: lm_head.weight")
    for file in tmp_path.glob("model-rank-3-*"):
        file.unlink()
    refused(tmp_path, "but not rank 3")


def test_side_files_are_carried_and_leftovers_are_not(tmp_path, save, holds):
    save("model.safetensors")
    carried = ["tokenizer.json", "tokenizer.jsonl", "merges.txt", "vocab.json", "spiece.model", "qwen.tiktoken"]
    carried += ["special_tokens_map.json", "generation_config.json", "modeling_x.py", "LICENSE", "README.md"]
    carried += ["chat_template.jinja", "additional_chat_templates/tools.jinja"]
    left = ["optimizer.pt", "scheduler.pt", "training_args.bin", "trainer_state.json", "rng_state_0.pth"]
    left += ["pytorch_model.bin", "pytorch_model.bin.index.json", "zero_to_fp32.py", "checkpoint-5/vocab.json"]
    for name in carried + left:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("raise SystemExit")
    checkpoint = open_checkpoint(tmp_path)
    assert {name: file.read() for name, file in checkpoint.side_files.items()} == {
        name: (tmp_path / name).read_bytes() for name in carried
    }
    assert all(name.partition("/")[0] in holds(checkpoint) for name in left)
    assert "modeling_x.py" not in open_checkpoint(tmp_path / "model.safetensors").side_files


def test_weights_only_in_subfolders_are_listed(tmp_path, save):
    save("checkpoint-500/model.safetensors")
    save("checkpoint-1000/model.safetensors")
    (tmp_path / "training_args.bin").write_text("x")
    refused(tmp_path, "give one of them: checkpoint-1000, checkpoint-500")


def test_adapters_are_refused(tmp_path, save):
    save("lora/adapter_model.safetensors")
    refused(tmp_path / "lora", "adapter")
    save("lora/model.safetensors")
    refused(tmp_path / "lora", "adapter")
    save_file({"q.base_layer.weight": np.ones(2)}, tmp_path / "model.safetensors")
    refused(tmp_path, "adapter.*q.base_layer.weight")


def test_a_config_from_elsewhere(tmp_path, save):
    save("in/model.safetensors")
    with pytest.raises(InputError, match="--config"):
        _ = open_checkpoint(tmp_path / "in").config
    refused(tmp_path / "in", "c.json: cannot read", config=tmp_path / "c.json")
    (tmp_path / "c.json").write_text('{"vocab_size": 7}')
    (tmp_path / "in/config.json").write_text("broken")
    assert open_checkpoint(tmp_path / "in", config=tmp_path / "c.json").config.values["vocab_size"] == 7


def test_wrong_paths_and_options(tmp_path, save):
    save("llama/model.safetensors")
    refused(tmp_path / "lama", "no such file or folder. Did you mean .*llama")
    refused(tmp_path / "llama", "only to a hub id", revision="main")
    refused("", "expected a checkpoint")


def test_the_fast_path_imports_nothing_slow(tmp_path, save):
    save("a.safetensors", index={})
    code = (
        "import sys, weightsmith.checkpoint.opening as o; o.open_checkpoint(sys.argv[1]);"
        "print(sys.modules.keys() & {'torch', 'numpy', 'huggingface_hub'})"
    )
    assert subprocess.check_output([sys.executable, "-c", code, tmp_path], text=True) == "set()\n"
