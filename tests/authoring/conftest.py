import json

import ml_dtypes  # noqa: F401  (gives numpy and safetensors bfloat16)
import numpy as np
import pytest
from safetensors.numpy import save_file


@pytest.fixture
def write(tmp_path):
    def write_folder(name, tensors, config=None):
        folder = tmp_path / name
        folder.mkdir(exist_ok=True)
        save_file({key: np.array(value, order="C") for key, value in tensors.items()}, folder / "model.safetensors")
        if config is not None:
            (folder / "config.json").write_text(json.dumps(config))
        return folder

    return write_folder
