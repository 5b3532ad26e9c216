"""A GGUF file as OUT: its parts, what it replaces, resuming, Q8_0, and the `metadata` rule."""

import json
import os
import subprocess
import sys
from pathlib import Path

import gguf
import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

from weightsmith import InputError, convert, diff, inspect
from weightsmith.checkpoint.opening import open_checkpoint
from weightsmith.conversion import jobs, moving
from weightsmith.conversion.staging import Staging

GOLDEN = Path(__file__).parents[2] / "golden"
LLAMA, QWEN = GOLDEN / "gguf/llama/source", GOLDEN / "gguf/qwen2/source"
MANIFEST = "m.gguf.weightsmith.json"


def files(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def own_recipe(folder, values, rules="", ops="[]"):
    """A model of one matrix, and a recipe for it."""
    (folder / "source").mkdir()
    save_file({"w": values}, folder / "source/model.safetensors")
    (folder / "source/config.json").write_text('{"depth": 3, "name": "x"}')
    (folder / "toy.yaml").write_text(
        "{format: 2, from: hf, to: gguf, files: gguf, rules: [metadata: {general.architecture: {string: '\"toy\"'}}, "
        f"{{from: w, shape: {list(values.shape)}, ops: {ops}, to: token_embd.weight}}, {rules}]}}"
    )
    return {"source": folder / "source", "out": folder / "m.gguf", "recipe": folder / "toy.yaml"}


def test_the_command_prints_what_to_run_and_imports_nothing_heavy(tmp_path):
    command = [sys.executable, "-X", "importtime", "-m", "weightsmith", "convert", LLAMA, "my model.gguf"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "numpy" in imported and not imported & {"torch", "transformers", "gguf"}
    assert "llama-cli -m 'my model.gguf'" in done.stdout
    assert "llama-quantize 'my model.gguf' 'my model'-Q4_K_M.gguf Q4_K_M" in done.stdout
    assert sorted(os.listdir(tmp_path)) == ["my model.gguf", "my model.gguf.weightsmith.json"]
    assert b"golden" not in (tmp_path / "my model.gguf").read_bytes()


def test_parts_keep_to_their_size_and_hold_the_same_model(tmp_path):
    whole = convert(LLAMA, tmp_path / "whole/m.gguf")
    split = convert(LLAMA, tmp_path / "split/m.gguf", max_shard_size=100_000)
    count = len(split.files)
    assert split.files == tuple(f"m-{number:05}-of-{count:05}.gguf" for number in range(1, count + 1)) and count > 4
    assert split.out.name == split.files[0] and split.files[0] in split.serve
    for number, name in enumerate(split.files):
        fields = gguf.GGUFReader(split.out.with_name(name)).fields
        numbering = [fields[f"split.{key}"].contents() for key in ("no", "count", "tensors.count")]
        assert numbering == [number, count, 21] and split.out.with_name(name).stat().st_size <= 100_000
    assert diff(whole.out, split.out.with_name(split.files[2])).exit_code == 0
    assert inspect(split.out, digests=True).digests.mismatches == []


@pytest.mark.parametrize("old", [None, 100_000])
@pytest.mark.parametrize("new", [None, 200_000])
def test_overwrite_replaces_this_model_alone(tmp_path, old, new):
    convert(LLAMA, tmp_path / "m.gguf", max_shard_size=old).out.chmod(0o640)
    others = dict.fromkeys(["m2.gguf", "m-Q4_K_M.gguf", "m-x-00001-of-00002.gguf", "config.json"], b"mine")
    for name, data in others.items():
        (tmp_path / name).write_bytes(data)
    before = files(tmp_path)
    with pytest.raises(InputError, match=r"already holds m.*--overwrite"):
        convert(QWEN, tmp_path / "m.gguf", max_shard_size=new)
    refused = convert(QWEN, tmp_path / "m.gguf", max_shard_size=new, overwrite=True, approve=lambda path: False)
    assert open_checkpoint(refused.left_in).manifest.source.location == str(QWEN)
    assert {name: (tmp_path / name).read_bytes() for name in before} == before
    done = convert(QWEN, tmp_path / "m.gguf", max_shard_size=new, overwrite=True, resume=True)
    assert done.reused == done.tensors and done.out.stat().st_mode & 0o777 == 0o640
    assert files(tmp_path).keys() == {*others, *done.files, MANIFEST} and others.items() <= files(tmp_path).items()


def test_a_link_is_replaced_and_not_what_it_leads_to(tmp_path):
    (tmp_path / "blob").write_bytes(b"shared")
    (tmp_path / "m.gguf").symlink_to("blob")
    convert(LLAMA, tmp_path / "m.gguf", overwrite=True)
    assert (tmp_path / "blob").read_bytes() == b"shared" and not (tmp_path / "m.gguf").is_symlink()


@pytest.mark.parametrize("size", [None, 200_000])
@pytest.mark.parametrize(
    ("owner", "step", "after"), [(jobs, "write", 9), (Staging, "discard", 1), (moving, "_move", 1)]
)
def test_an_interrupted_run_resumes_to_the_same_bytes(tmp_path, monkeypatch, size, owner, step, after):
    options = {"quantize": "q8_0", "max_shard_size": size}
    convert(LLAMA, tmp_path / "expected/m.gguf", **options)
    original, calls = getattr(owner, step), []

    def interrupted(*arguments):
        calls.append(step)
        if len(calls) > after:
            raise KeyboardInterrupt
        return original(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(owner, step, interrupted)
        try:
            convert(LLAMA, tmp_path / "out/m.gguf", **options)
        except KeyboardInterrupt:
            assert step == "discard" or not list((tmp_path / "out").glob("m-00001*"))
            assert step != "write" or os.listdir(tmp_path / "out") == [".m.gguf.partial"]
    assert convert(LLAMA, tmp_path / "out/m.gguf", resume=True, **options).reused >= 8
    assert files(tmp_path / "out") == files(tmp_path / "expected")


def test_a_manifest_counts_only_for_its_own_file(tmp_path):
    assert open_checkpoint(convert(LLAMA, tmp_path / "m.gguf").out).manifest.layout == "gguf"
    convert(LLAMA, tmp_path / "q.gguf", quantize="q8_0").out.replace(tmp_path / "m.gguf")
    found = open_checkpoint(tmp_path / "m.gguf")
    assert found.manifest is None and MANIFEST in found.notes[0]


@pytest.mark.parametrize(
    ("out", "options", "message"),
    [
        ("m", {"to": "gguf"}, r"must end in \.gguf"),
        ("m.gguf", {"to": "vllm"}, "is a folder"),
        ("m", {"quantize": "q8_0"}, "--quantize is for GGUF"),
        ("m.gguf", {"quantize": "q4_k_m"}, "takes q8_0"),
        ("m.gguf", {"quantize": "q8_0", "dtype": "float16"}, "Give one"),
        ("m.gguf", {"dtype": "float64"}, "float64"),
        ("m.gguf", {"tp": 2}, "not split over ranks"),
        ("m-00001-of-00002.gguf", {}, r"Give m\.gguf"),
        ("folder.gguf", {"overwrite": True}, "is a folder"),
    ],
)
def test_options_that_do_not_fit_are_refused(tmp_path, out, options, message):
    (tmp_path / "folder.gguf").mkdir()
    with pytest.raises(InputError, match=message):
        convert(LLAMA, tmp_path / out, **options)
    assert os.listdir(tmp_path) == ["folder.gguf"]


def test_fp8_needs_dequantize(tmp_path):
    source = GOLDEN / "step3p5-fp8/source"
    with pytest.raises(InputError, match="Add --dequantize"):
        convert(source, tmp_path / "m.gguf")
    assert convert(source, tmp_path / "m.gguf", dequantize=True, quantize="q8_0").quantize_with is None


@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, np.float16, np.float32])
@pytest.mark.parametrize("transposed", [False, True])
def test_q8_0_has_the_bytes_of_the_gguf_package(tmp_path, monkeypatch, dtype, transposed):
    monkeypatch.setattr(jobs, "PIECE_BYTES", 1000)
    monkeypatch.setattr(jobs, "TILE_BYTES", 3000)
    random = np.random.default_rng(0)
    values = random.normal(size=(64, 320)) * 10.0 ** random.integers(-9, 3, (64, 1))
    values[0], values[1, :32], values[2, :32] = 0, [127, *np.arange(-15, 16) + 0.5], [-127, *[0.49999997] * 31]
    values = values.astype(dtype)
    stored, ops = (values.T.copy(), "[rearrange: a b -> b a]") if transposed else (values, "[]")
    done = convert(**own_recipe(tmp_path, stored, ops=ops), quantize="q8_0")
    expected = gguf.quantize(values.astype(np.float32), gguf.GGMLQuantizationType.Q8_0)
    assert gguf.GGUFReader(done.out).tensors[0].data.tobytes() == expected.tobytes()


@pytest.mark.parametrize("value", [np.nan, -np.inf, 1e7])
def test_a_value_that_q8_0_cannot_hold_is_named(tmp_path, value):
    with pytest.raises(InputError, match=r"token_embd\.weight: Q8_0 cannot hold"):
        convert(**own_recipe(tmp_path, np.full((2, 32), value, np.float32)), quantize="q8_0")
    assert sorted(os.listdir(tmp_path)) == ["source", "toy.yaml"]


def test_rows_that_are_no_whole_blocks_become_float16(tmp_path):
    done = convert(**own_recipe(tmp_path, np.ones((32, 48), np.float32)), quantize="q8_0")
    assert gguf.GGUFReader(done.out).tensors[0].tensor_type.name == "F16" and "stored as float16" in done.notes[-1]


def test_metadata_rules_write_typed_keys(tmp_path):
    keys = {"a": {"u32": "depth"}, "b": {"f32": "[i / 2 for i in range(depth)]"}, "c": {"bool": False}}
    keys |= {"d": {"i32": "null"}, "general.name": {"string": "name"}}
    done = convert(**own_recipe(tmp_path, np.ones((2, 2), np.float32), json.dumps({"metadata": keys})))
    fields = gguf.GGUFReader(done.out).fields
    found = {name: (field.types[-1].name, field.contents()) for name, field in fields.items()}
    assert found.items() >= {"toy.a": ("UINT32", 3), "toy.c": ("BOOL", False), "general.name": ("STRING", "x")}.items()
    assert found["toy.b"] == ("FLOAT32", [0, 0.5, 1]) and "toy.d" not in found
    assert found["tokenizer.ggml.model"][1] == "none" and "tokenizer" in done.warnings[0]


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ("metadata: {a: {u32: -depth}}", "a must be u32, found -3"),
        ("metadata: {a: {u32: depth / 2}}", r"a must be u32, found 1\.5"),
        ("metadata: {a: {bool: depth}}", "a must be bool"),
        ("metadata: {a: {u32: 1, f32: 1}}", "a needs one type"),
        ("metadata: {general.architecture: {string: name}}", "written twice"),
        ("{fill: '[1, 2]', shape: [3], to: x}", r"expected numbers of the shape \[3\]"),
        (f"{{fill: 1, to: {'x' * 64}}}", "names of up to 63 bytes"),
    ],
)
def test_a_faulty_rule_is_refused(tmp_path, rule, message):
    with pytest.raises(InputError, match=message):
        convert(**own_recipe(tmp_path, np.ones((2, 2), np.float32), rule))
