"""Targets that are not plain cuts of a source: counters, biases on one rank, and regrouped rows."""

import pytest
import torch
from folder_tools import assert_same_bits, load, rewrite, save, write_recipe

from weightsmith import InputError, convert

RULES = [
    {"to": "ids", "fill": 2, "step": 3, "shape": [2, 5], "dtype": "int64"},
    {"from": "bias", "shape": [4], "shard": "first"},
    {"from": "w", "shape": [8, 2], "ops": [{"reorder": {"axis": 0, "groups": 2, "parts": [3, 1], "order": [0, 1]}}]},
]


@pytest.fixture
def converted(tmp_path):
    source = save(tmp_path / "source", {"bias": torch.rand(4), "w": torch.rand(8, 2)})
    recipe = write_recipe(tmp_path / "r.yaml", RULES, files="ranks", tensor_parallel=True)
    return source, convert(source, tmp_path / "out", recipe=recipe, tp=2).out, recipe


def test_each_is_written_and_comes_back(tmp_path, converted):
    source, out, recipe = converted
    given = load(source)
    common = {"ids": torch.arange(2, 17, 3).expand(2, 5), "w": given["w"][[0, 1, 2, 4, 5, 6, 3, 7]]}
    assert_same_bits(load(out, "*rank-0*"), common | {"bias": given["bias"]})
    assert_same_bits(load(out, "*rank-1*"), common | {"bias": torch.zeros(4)})
    assert_same_bits(load(convert(out, tmp_path / "back", recipe=recipe, to="hf").out), given)


@pytest.mark.parametrize(("name", "message"), [("ids", "must count from 2"), ("bias", "must be zero on rank 1")])
def test_other_values_would_be_lost_and_are_refused(tmp_path, converted, name, message):
    _, out, recipe = converted
    rewrite(out / "model-rank-1-part-0.safetensors", lambda tensors: tensors[name].add_(1))
    with pytest.raises(InputError, match=message):
        convert(out, tmp_path / "back", recipe=recipe, to="hf")
