"""Finding quantised modules in the real quantisers' copies, whole and damaged."""

import copy
import json
from contextlib import suppress
from dataclasses import replace
from functools import cache

import pytest
from folder_tools import GOLDEN
from msgspec import structs

from weightsmith import InputError
from weightsmith.checkpoint.config import Config
from weightsmith.checkpoint.opening import open_checkpoint
from weightsmith.checkpoint.packing.modules import find_packing
from weightsmith.checkpoint.ranks import ONLY_RANK
from weightsmith.checkpoint.tensors import MemoryStore, StoredTensor

COPIES = GOLDEN / "quantized"
NAMES = sorted(path.name for path in (COPIES / "truth").iterdir())
ONE_OF_EACH = [
    "awq-gemm-autoround",
    "bnb-nf4-double",
    "ct-w4a16-gptq-gidx",
    "gpt-oss-mxfp4",
    "gptq-autoround",
    "modelopt-fp8",
]
UP = "model.layers.0.mlp.up_proj."
WEIGHTS = ("config_groups", "group_0", "weights")
ODD = [None, True, -1, 0, 4.0, 1e400, "", "re:(", [], [None], {}, {"a": 1}]


@cache
def opened(name):
    return open_checkpoint(COPIES / name)


def with_setting(checkpoint, path, value):
    raw = copy.deepcopy(dict(checkpoint.config.raw))
    level = raw["quantization_config"]
    for key in path[:-1]:
        level = level[key]
    level[path[-1]] = value
    return replace(checkpoint, optional_config=Config.of(raw, checkpoint.config.path))


def with_tensors(checkpoint, changes):
    tensors = {name: tensor for name, tensor in {**checkpoint.tensors, **changes}.items() if tensor}
    return replace(checkpoint, ranks={ONLY_RANK: tensors})


def paths(level):
    for key, value in level.items():
        yield (key,)
        if isinstance(value, dict):
            yield from ((key, *path) for path in paths(value))


@pytest.mark.parametrize("name", NAMES)
def test_the_modules_are_those_that_the_library_decoded(name):
    packing, truth = find_packing(opened(name)), json.loads((COPIES / "truth" / name / "decoded.json").read_text())
    assert {key: list(m.plain_shape) for key, m in packing.modules.items()} == {k: v["shape"] for k, v in truth.items()}
    assert not packing.flaws and not packing.misstatements


def test_a_plain_model_has_no_packing():
    assert find_packing(opened("source")) is None


@pytest.mark.parametrize("name", NAMES)
def test_a_lost_or_misshapen_tensor_is_a_flaw_of_its_module_alone(name):
    whole = find_packing(opened(name))
    weight, module = next(iter(whole.modules.items()))
    for part, tensor in module.parts.items():
        if part == "input_scale":  # Decoding does not need it.
            continue
        damaged = [structs.replace(tensor, dtype="BOOL", shape=shape) for shape in [(), (0,), (1, 1, 1, 1, 1)]]
        optional = part == "groups" and not module.scheme.reordered
        for each in damaged if optional else [*damaged, None]:
            found = find_packing(with_tensors(opened(name), {tensor.name: each}))
            assert [flaw.weight for flaw in found.flaws] == [weight], tensor.name
            assert found.modules.keys() == whole.modules.keys() - {weight}


@pytest.mark.parametrize("state", [b"", b"\xff", b"[]", b"7", b'{"shape": 1}', b'{"shape": [0, 1], "blocksize": 64}'])
def test_a_state_that_gives_no_shape_is_a_flaw(state):
    name = UP + "weight.quant_state.bitsandbytes__nf4"
    tensor = StoredTensor(name, "U8", (len(state),), MemoryStore("memory", state), 0)
    assert [flaw.tensor for flaw in find_packing(with_tensors(opened("bnb-nf4-double"), {name: tensor})).flaws] == [
        name
    ]


def test_the_padded_words_of_older_releases_are_not_read_as_a_stream():
    """They held ten codes of 3 bits each."""
    checkpoint = with_setting(opened("ct-w4a16-rtn"), (*WEIGHTS, "num_bits"), 3)
    codes = {name: t for name, t in checkpoint.tensors.items() if name.endswith("weight_packed")}
    older = {name: structs.replace(t, shape=(t.shape[0], -(t.shape[1] * 8 // -10))) for name, t in codes.items()}
    found = find_packing(with_tensors(checkpoint, older))
    assert not found.modules and all("older releases" in flaw.explanation for flaw in found.flaws)


@pytest.mark.parametrize(
    ("name", "path", "value"),
    [
        ("gptq-autoround", ("bits",), 8),
        ("awq-gemm-autoround", ("group_size",), 128),
        ("ct-w4a16-rtn", (*WEIGHTS, "num_bits"), 8),
        ("ct-w4a16-awq-asym", (*WEIGHTS, "symmetric"), True),
        ("ct-w4a16-gptq-gidx", (*WEIGHTS, "actorder"), None),
        ("bnb-nf4-double", ("bnb_4bit_quant_type",), "fp4"),
    ],
)
def test_a_setting_that_every_module_contradicts_is_the_fault(name, path, value):
    found = find_packing(with_setting(opened(name), path, value))
    assert [each.key for each in found.misstatements] == [".".join(("quantization_config", *path))]
    assert not found.flaws


@pytest.mark.parametrize(
    ("name", "path", "value", "named"),
    [
        ("gptq-autoround", ("checkpoint_format",), "marlin", "'marlin'"),
        ("gptq-autoround", ("bits",), 5, "bits 5"),
        ("awq-gemm-autoround", ("version",), "GEMV", "'gemv'"),
        ("ct-w4a16-rtn", ("transform_config",), {"config_groups": {}}, "transform_config"),
        ("ct-fp8-dynamic", (*WEIGHTS[:2], "format"), "mxfp8-quantized", "'mxfp8-quantized'"),
        ("modelopt-fp8", ("quant_algo",), "W4A8_AWQ", "'W4A8_AWQ'"),
    ],
)
def test_an_unknown_variant_is_refused_by_name(name, path, value, named):
    with pytest.raises(InputError, match=f"{named}.* not supported"):
        find_packing(with_setting(opened(name), path, value))


@pytest.mark.parametrize("name", ONE_OF_EACH)
def test_no_odd_setting_ends_in_a_traceback(name):
    checkpoint = opened(name)
    checkpoint = with_tensors(checkpoint, {key: None for key in checkpoint.tensors if "0.mlp" not in key})
    for path in paths(checkpoint.config.raw["quantization_config"]):
        for value in ODD:
            with suppress(InputError):
                found = find_packing(with_setting(checkpoint, path, value))
                assert all(type(size) is int for module in found.modules.values() for size in module.shape)
                assert all(type(module.scheme.bits) is int for module in found.modules.values())
