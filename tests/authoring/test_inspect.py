import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from weightsmith import InputError, convert, inspect

GOLDEN = Path(__file__).parents[2] / "golden"
QKV = "model.layers.1.self_attn.qkv_proj.weight"


@pytest.fixture(scope="module")
def converted(tmp_path_factory):
    out = tmp_path_factory.mktemp("inspect") / "out"
    convert(GOLDEN / "llama/source", out, tp=2)
    return out


def test_layers_and_experts_are_folded():
    found = inspect(GOLDEN / "qwen3-moe/source")
    groups = {group.name: group for group in found.groups}
    experts = groups["model.layers.{0,2}.mlp.experts.{0-11}.up_proj.weight"]
    assert (experts.dtype, experts.shape, experts.count, experts.nbytes) == ("bfloat16", (40, 96), 24, 184320)
    data = (GOLDEN / "qwen3-moe/source/model.safetensors").read_bytes()
    assert found.nbytes == 2 * found.elements == len(data) - 8 - int.from_bytes(data[:8], "little")
    layouts = ["gguf", "megatron", "mlx", "torchtitan", "torchtitan-0.3", "torchtitan-0.4", "vllm"]
    assert (found.layout, [route.to for route in found.recipes]) == ("hf", layouts)
    assert "experts.{0-11} (in 0,2)" in found.render() and len(found.render().splitlines()) < 35


def test_the_layout_comes_from_the_manifest_or_the_names(converted, tmp_path):
    found = inspect(converted)
    assert (found.layout, found.layout_evidence, found.ranks) == ("vllm", "manifest", 2)
    convert(GOLDEN / "llama/source", tmp_path / "out", to="torchtitan")
    (tmp_path / "out/weightsmith.json").unlink()
    found = inspect(tmp_path / "out")
    assert (found.layout, found.layout_evidence, found.recipes[0].to) == ("torchtitan", "names", "hf")


def test_stats_of_an_unknown_model(write):
    tensors = {"h.0.w": np.array([1, -3, np.nan], "bfloat16"), "h.1.w": np.array([5, np.inf, 0], "bfloat16")}
    folder = write("model", tensors | {"bad": np.full(2, np.nan), "none": np.zeros(0), "step": np.array(7)})
    found = inspect(folder, stats=True)
    data = json.loads(json.dumps(found.to_json(), allow_nan=False))
    stats = {group["name"]: group["stats"] for group in data["groups"]}
    assert stats["h.{0-1}.w"] == {"min": -3, "max": 5, "nan": 1, "inf": 1, "not_finite_in": ["h.0.w", "h.1.w"]}
    assert (stats["bad"]["min"], stats["none"]["max"], stats["step"]["max"]) == (None, None, 7)
    assert (data["layout"], data["recipes"]) == (None, []) and "1 NaN, 1 infinite" in found.render()
    with pytest.raises(InputError, match=r"--digests needs weightsmith\.json"):
        inspect(folder, digests=True)


def test_origin(converted):
    text = inspect(converted, origin=QKV).render()
    assert "[128:192] = model.layers.1.self_attn.k_proj.weight" in text and ".yaml:" in text
    with pytest.raises(InputError, match=f"Did you mean {QKV}"):
        inspect(converted, origin="model.layers.1.self_attn.k_proj.weight")


def test_digests_notice_one_bit_on_one_rank_and_a_changed_file(converted, tmp_path):
    assert inspect(converted, digests=True).exit_code == 0
    folder = shutil.copytree(converted, tmp_path / "out")
    file = folder / "model-rank-1-part-0.safetensors"
    data = file.read_bytes()
    file.write_bytes(data[:-1] + bytes([data[-1] ^ 1]))
    (folder / "config.json").write_text("{}")
    found = inspect(folder, digests=True)
    tensor, config = found.digests.mismatches
    assert found.exit_code == 1 and tensor.endswith("on rank 1 has changed") and "config.json" in config
