import json

import numpy as np
import pytest
from safetensors.numpy import save_file


@pytest.fixture
def weights():
    rng = np.random.default_rng(0)
    return {
        "model.embed_tokens.weight": rng.normal(size=(7, 4)).astype("float32"),
        "model.layers.0.mlp.weight": rng.normal(size=(6, 4)).astype("float16"),
        "model.norm.weight": rng.normal(size=4).astype("float32"),
        "lm_head.weight": rng.normal(size=(7, 4)).astype("float32"),
    }


@pytest.fixture
def save(tmp_path, weights):
    """Write the weights at these positions (all by default) with the safetensors library."""

    def write(name, *positions, index=None):
        names = [list(weights)[p] for p in positions] or list(weights)
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        save_file({n: weights[n] for n in names}, path)
        if index is not None:
            index.update(dict.fromkeys(names, name))
            text = json.dumps({"metadata": {"total_size": 1}, "weight_map": index})
            (tmp_path / "model.safetensors.index.json").write_text(text)
        return path

    return write


@pytest.fixture
def holds(weights):
    def check(checkpoint, expected=weights):
        assert checkpoint.tensors.keys() == expected.keys()
        for name, value in expected.items():
            np.testing.assert_array_equal(checkpoint.tensors[name].read(), value, strict=True)
        return " ".join(checkpoint.notes)

    return check
