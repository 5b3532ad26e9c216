"""`inspect` and `diff` on the real quantisers' copies."""

from dataclasses import replace

import pytest
from folder_tools import GOLDEN, config_of, load, save
from msgspec import structs

from weightsmith import diff, inspect
from weightsmith.authoring.quantization import describe_quantization
from weightsmith.checkpoint.opening import open_checkpoint
from weightsmith.checkpoint.ranks import ONLY_RANK

COPIES = GOLDEN / "quantized"


@pytest.mark.parametrize(
    ("name", "method", "schemes", "bits"),
    [
        ("awq-gemm-autoround", "awq", {"AWQ 4-bit, groups of 64": 14}, 4 + (16 + 4) / 64),
        ("gpt-oss-mxfp4", "mxfp4", {"MXFP4 experts, groups of 32": 4}, 4 + 8 / 32),
        ("ct-w4a16-rtn", "compressed-tensors", {"compressed-tensors 4-bit, groups of 64": 14}, 4 + 16 / 64),
        ("modelopt-fp8", "modelopt", {"FP8, one scale": 14}, 8),
    ],
)
def test_it_counts_the_plain_models_parameters(name, method, schemes, bits):
    found, source = inspect(COPIES / name), load(COPIES / ("gpt-oss-source" if "oss" in name else "source"))
    facts, parameters = found.to_json()["quantization"], sum(tensor.numel() for tensor in source.values())
    assert (facts["method"], facts["schemes"], facts["parameters"], facts["problems"]) == (
        method,
        schemes,
        parameters,
        [],
    )
    assert facts["bits_per_weight"] == pytest.approx(bits, abs=0.01)
    assert f"parameters    {parameters:,}" in found.render()


def test_the_layout_shows_though_the_codes_have_other_names():
    assert inspect(COPIES / "gptq-autoround").layout == "hf"


def test_a_plain_model_has_nothing_to_add():
    assert inspect(COPIES / "source").to_json()["quantization"] is None


@pytest.mark.parametrize(
    ("lost", "settings", "problem"),
    [
        ("0.mlp.up_proj.scales", {}, "up_proj.scales is missing"),
        (".none", {"bits": 8}, "quantization_config.bits says"),
        (".none", {"quant_method": "hqq"}, "'hqq' is not supported"),
    ],
)
def test_what_convert_would_refuse_is_listed(tmp_path, lost, settings, problem):
    config, stored = config_of(COPIES / "gptq-autoround"), load(COPIES / "gptq-autoround")
    config["quantization_config"] |= settings
    found = inspect(save(tmp_path, {name: t for name, t in stored.items() if not name.endswith(lost)}, config))
    assert problem in found.render() and found.exit_code == 0


def test_a_hub_is_asked_once_for_modules_that_look_alike():
    local, requests = open_checkpoint(COPIES / "ct-w4a16-rtn"), []

    class Remote:
        path = "remote"

        def read_into(self, offset, buffer):
            requests.append(offset)
            local.tensors["lm_head.weight"].store.read_into(offset, buffer)

    tensors = {name: structs.replace(tensor, store=Remote()) for name, tensor in local.tensors.items()}
    found, _ = describe_quantization(replace(local, ranks={ONLY_RANK: tensors}, revision="main"))
    assert found == describe_quantization(local)[0] and len(requests) == 7


def test_diff_compares_what_is_stored():
    assert diff(COPIES / "bnb-nf4-double", COPIES / "bnb-nf4-double").exit_code == 0
    kinds = {each.kind for each in diff(COPIES / "ct-fp8-dynamic", COPIES / "ct-w8a8-smoothquant").differences}
    assert kinds == {"dtype", "values"}
