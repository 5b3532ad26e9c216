import json

import numpy as np
import pytest
import torch

from weightsmith import InputError, diff


def test_formats_and_sharding_do_not_matter(write, tmp_path):
    tensors = {"a": np.arange(6.0).reshape(2, 3), "b": np.array([np.nan, np.inf], "float32")}
    (tmp_path / "b").mkdir()
    for number, (name, value) in enumerate(tensors.items(), 1):
        turned = torch.from_numpy(np.asfortranarray(value))
        torch.save({name: turned}, tmp_path / f"b/pytorch_model-{number}-of-2.bin")
    found = diff(write("a", tensors), tmp_path / "b")
    assert (found.exit_code, found.compared) == (0, 2) and found.render().startswith("SAME")


def test_each_kind_of_difference(write):
    large = np.zeros((3, 200_000), "float32")
    edited = large.copy()
    edited[2, 5], edited[2, 9] = 0.5, -2
    a = {"left": np.ones(1), "shape": np.ones((2, 3)), "dtype": np.ones(2, "float32"), "values": large}
    b = {"right": np.ones(1), "shape": np.ones((3, 2)), "dtype": np.ones(2, "bfloat16"), "values": edited}
    found = diff(write("a", a), write("b", b))
    kinds = {d["tensor"]: d["kind"] for d in json.loads(json.dumps(found.to_json()))["differences"]}
    assert kinds == {"left": "only_in_a", "right": "only_in_b", **{k: k for k in ("shape", "dtype", "values")}}
    assert found.exit_code == 1 and "2 of 600,000 values differ, by up to 2; first at [2, 5]" in found.render()


@pytest.mark.parametrize(
    ("a", "b", "tolerances", "same"),
    [
        (100.0, 101.0, {"rtol": 0.01}, True),
        (100.0, 102.0, {"rtol": 0.01}, False),
        (0.0, 0.5, {"atol": 0.5}, True),
        (0.0, -0.0, {}, True),
        (np.nan, 1.0, {"atol": 1e30}, False),
        (1.0, np.nan, {"rtol": 1e30}, False),
        (1.0, np.inf, {"rtol": 1.0}, False),
        (np.inf, -np.inf, {"rtol": 1.0}, False),
        (2**60, 2**60 + 1, {}, False),
        (True, False, {}, False),
        (1j, 2j, {}, False),
    ],
)
def test_tolerances(write, a, b, tolerances, same):
    dtype = "complex64" if isinstance(a, complex) else None
    found = diff(write("a", {"w": np.array(a, dtype)}), write("b", {"w": np.array(b, dtype)}), **tolerances)
    assert found.exit_code == (not same)
    json.dumps(found.to_json(), allow_nan=False)


def test_a_missing_rank_is_a_difference(write):
    a, b = write("a", {"w": np.ones(1)}), write("b", {"w": np.ones(1)})
    for rank in range(2):
        (b / f"model-rank-{rank}-part-0.safetensors").write_bytes((a / "model.safetensors").read_bytes())
    assert diff(a, b).exit_code == 1 and "B has 2" in diff(a, b).render()
    with pytest.raises(InputError, match="--atol"):
        diff(a, a, atol=np.nan)
