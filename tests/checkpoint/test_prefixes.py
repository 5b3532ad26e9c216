import pytest
from safetensors.numpy import save_file

from weightsmith.checkpoint.opening import open_checkpoint
from weightsmith.checkpoint.prefixes import align_names


@pytest.fixture
def aligned(tmp_path, weights):
    def align(rename, expected=tuple(weights), extra=()):
        tensors = {rename(name): value for name, value in weights.items()}
        save_file(tensors | dict.fromkeys(extra, weights["lm_head.weight"]), tmp_path / "model.safetensors")
        return align_names(open_checkpoint(tmp_path), expected)

    return align


@pytest.mark.parametrize(
    "prefix", ["module.", "_orig_mod.module.", "_fsdp_wrapped_module.", "model.", "state_dict.model._orig_mod."]
)
def test_wrappers_are_stripped_openly(aligned, holds, weights, prefix):
    checkpoint = aligned(lambda name: prefix + name, extra=["optimizer.step"])
    assert "stripped" in holds(checkpoint, {**weights, "optimizer.step": weights["lm_head.weight"]})
    assert all(name == tensor.name for name, tensor in checkpoint.tensors.items())


def test_a_wrapper_around_each_block(aligned, holds):
    assert "_orig_mod." in holds(aligned(lambda name: name.replace(".mlp", "._orig_mod.mlp")))


@pytest.mark.parametrize("prefix", ["", "module."])
def test_a_missing_model_prefix_is_added_from_a_sample(aligned, holds, prefix):
    checkpoint = aligned(lambda name: prefix + name.removeprefix("model."), ["model.norm.weight"])
    assert "added the prefix 'model.'" in holds(checkpoint)


def test_names_that_fit_or_cannot_fit_are_left(aligned, holds, weights):
    assert holds(aligned(str)) == holds(aligned(str, [*weights, "absent"])) == holds(aligned(str, ["x"])) == ""


def test_a_prefix_on_part_of_the_model_is_not_uniform(aligned):
    assert not aligned(lambda name: name.replace("model.norm", "module.model.norm")).notes
    assert not aligned(lambda name: name.replace("model.norm", "norm")).notes
    assert not aligned(lambda name: f"module.{name}", extra=["lm_head.weight"]).notes
