import math

import pytest
import torch
import xxhash
from safetensors.torch import load_file, save_file

from weightsmith import convert
from weightsmith.checkpoint import tensors
from weightsmith.conversion import jobs

SHAPES = [(1100, 1300), (1024, 1024), (90_000, 3), (3, 90_000), (40, 20_000), (20_000, 40), (3, 700, 900), (90, 64, 70)]


def transposed(tmp_path, values):
    (tmp_path / "source").mkdir()
    (tmp_path / "source/config.json").write_text("{}")
    save_file({"w": values}, tmp_path / "source/model.safetensors")
    pattern = "e a b -> e b a" if values.ndim > 2 else "a b -> b a"
    rule = f"{{from: w, shape: {list(values.shape)}, ops: [rearrange: {pattern}]}}"
    (tmp_path / "recipe.yaml").write_text(f"{{format: 1, from: hf, to: other, rules: [{rule}]}}")
    return convert(tmp_path / "source", tmp_path / "out", recipe=tmp_path / "recipe.yaml").out


@pytest.mark.parametrize("shape", SHAPES)
def test_a_transpose_in_many_tiles_equals_torchs_and_has_its_digest(tmp_path, monkeypatch, shape):
    monkeypatch.setattr(jobs, "TILE_BYTES", 700_000)
    values = torch.arange(math.prod(shape), dtype=torch.float32).view(shape)
    out, expected = transposed(tmp_path, values), values.mT.contiguous()
    assert torch.equal(load_file(out / "model.safetensors")["w"], expected)
    assert xxhash.xxh3_128_hexdigest(expected.numpy().tobytes()) in (out / "weightsmith.json").read_text()


def test_a_transpose_reads_the_source_once_and_the_output_once(tmp_path, monkeypatch):
    counts, read_at = [], tensors.read_at
    monkeypatch.setattr(jobs, "TILE_BYTES", 1 << 20)
    monkeypatch.setattr(tensors, "read_at", lambda *given: counts.append(count := read_at(*given)) or count)
    transposed(tmp_path, values := torch.zeros(600, 8000))
    assert values.nbytes <= sum(counts) < 2.1 * values.nbytes
