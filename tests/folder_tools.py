"""Writes and reads small checkpoints with the safetensors library, apart from the code under test."""

import json
from pathlib import Path

import torch
import yaml
from safetensors.torch import load_file, save_file

GOLDEN = Path(__file__).parents[1] / "golden"
RELEASED = Path(__file__).with_name("released")


def source_of(case):
    return GOLDEN / case / "source"


def config_of(folder):
    return json.loads((folder / "config.json").read_text())


def load(folder, pattern="*.safetensors"):
    return {name: tensor for file in sorted(folder.glob(pattern)) for name, tensor in load_file(file).items()}


def save(folder, tensors, config=None):
    folder.mkdir(parents=True, exist_ok=True)
    save_file({name: tensor.contiguous().clone() for name, tensor in tensors.items()}, folder / "model.safetensors")
    if config is not None:
        (folder / "config.json").write_text(json.dumps(config))
    return folder


def variant(case, folder, edit=None, **config):
    """A copy of a golden source, with `edit(tensors)` applied and config keys replaced."""
    tensors = load(source_of(case))
    if edit:
        edit(tensors)
    return save(folder, tensors, config_of(source_of(case)) | config)


def rewrite(file, edit):
    tensors = {name: tensor.clone() for name, tensor in load_file(file).items()}
    edit(tensors)
    file.unlink()
    save_file(tensors, file)


def write_recipe(file, rules, **top):
    file.write_text(yaml.safe_dump({"format": 1, "from": "hf", "to": "mine", **top, "rules": rules}, sort_keys=False))
    return file


def snapshot(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def assert_same_bits(found, expected):
    assert found.keys() == expected.keys()
    for name, tensor in expected.items():
        assert (name, found[name].dtype, found[name].shape) == (name, tensor.dtype, tensor.shape)
        left, right = (each.contiguous().reshape(-1).view(torch.uint8) for each in (found[name], tensor))
        assert torch.equal(left, right), name
