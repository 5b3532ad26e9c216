"""Any two layouts join in one command, through `hf`, and give what the direct way gives."""

import json
import subprocess
import sys

import pytest
from folder_tools import GOLDEN, assert_same_bits, load, source_of

from weightsmith import InputError, convert, diff, verify


@pytest.mark.parametrize(
    ("case", "first", "second"),
    [
        ("llama", {"to": "torchtitan"}, {"to": "vllm"}),
        ("llama", {"to": "torchtitan"}, {"to": "vllm", "tp": 2, "pp": 2, "dtype": "float16"}),
        ("llama", {"to": "vllm", "tp": 4}, {"to": "torchtitan"}),
        ("plamo2", {"to": "vllm", "tp": 2}, {"to": "vllm-0.8"}),
        ("qwen3-moe", {"to": "vllm", "pp": 2}, {"to": "vllm", "tp": 2, "ep": True, "redundant_experts": 2}),
        ("step3p5-nvfp4", {"to": "vllm", "tp": 2, "ep": True}, {"to": "vllm", "tp": 2}),
        ("step3p5-fp8", {"to": "vllm", "tp": 2}, {"to": "vllm", "dequantize": True}),
    ],
)
def test_a_chain_equals_the_direct_conversion(tmp_path, case, first, second):
    between = convert(source_of(case), tmp_path / "between", **first).out
    chained = convert(between, tmp_path / "chained", **second)
    direct = convert(source_of(case), tmp_path / "direct", **second)
    assert chained.files == direct.files and " then " in chained.recipe
    for file in direct.files:
        assert_same_bits(load(chained.out, file), load(direct.out, file))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["between", "chained", "direct"]
    assert verify(chained.out, tokens=8).verdict == "pass"


def test_a_chained_folder_converts_back_to_hf_by_its_last_recipe(tmp_path):
    titan = convert(source_of("llama"), tmp_path / "titan", to="torchtitan").out
    out = convert(titan, tmp_path / "out", to="vllm").out
    manifest = json.loads((out / "weightsmith.json").read_text())
    names = [recipe["name"] for recipe in (*manifest["earlier_recipes"], manifest["recipe"])]
    assert names == ["recipes/llama-torchtitan.yaml", "recipes/llama-vllm.yaml"]
    assert verify(out, golden=GOLDEN / "llama/expected.safetensors").verdict == "pass"
    assert_same_bits(load(convert(out, tmp_path / "back", to="hf").out), load(source_of("llama")))


def test_a_part_of_a_model_starts_no_chain(tmp_path):
    draft = convert(source_of("mimo"), tmp_path / "draft", to="vllm-mtp").out
    with pytest.raises(InputError, match="holds only a part of the model"):
        convert(draft, to="vllm", dry_run=True)


def test_moves_never_import_torch_and_an_export_not_even_numpy(tmp_path):
    script = """
import sys
from weightsmith import convert
source, out = sys.argv[1:]
convert(source, out + "/exported", to="hf", max_shard_size="100KB")
print(sorted({"torch", "numpy"} & sys.modules.keys()))
convert(source, out + "/staged", pp=2)
convert(out + "/staged", out + "/experts", to="vllm", tp=2, ep=True)
convert(source, out + "/cast", to="hf", dtype="float16")
print("torch" in sys.modules)
"""
    command = [sys.executable, "-c", script, source_of("qwen3-moe"), tmp_path]
    assert subprocess.check_output(command, text=True).split() == ["[]", "False"]


@pytest.mark.parametrize(("case", "with_manifest"), [("plamo2", False), ("plamo2", True), ("step3p5", False)])
def test_a_new_split_keeps_the_values_the_config_and_the_cast(tmp_path, case, with_manifest):
    first = convert(source_of(case), tmp_path / "first", dtype="bfloat16").out
    direct = convert(source_of(case), tmp_path / "direct", dtype="bfloat16", tp=2).out
    if not with_manifest:
        (first / "weightsmith.json").unlink()
    again = convert(first, tmp_path / "again", from_layout="vllm", to="vllm", tp=2).out
    assert diff(again, direct, rtol=3e-7).exit_code == 0  # An offset is taken off and put on again, in float32.
    assert (again / "config.json").read_bytes() == (direct / "config.json").read_bytes()
    dtype = None if with_manifest else "bfloat16"
    assert verify(again, source=source_of(case), dtype=dtype, tokens=8).verdict == "pass"
