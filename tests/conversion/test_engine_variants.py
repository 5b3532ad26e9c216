"""Conversions of many sizes and config branches, against digests of what real vLLM held."""

import shutil

import pytest
from engine_variants.catalog import HERE, Split, read_variants
from engine_variants.digest import folder_digest
from engine_variants.recording import read_recording
from engine_variants.sources import values, write_source
from safetensors.torch import save_file

import weightsmith

VARIANTS, RECORDED = read_variants(), read_recording()


def test_every_split_is_recorded():
    recorded = {name: {*entry["held"], *entry["failed"]} for name, entry in RECORDED.items()}
    assert recorded == {name: set(variant.splits) for name, variant in VARIANTS.items()}, "run `make vllm-record`"


def outcome(source, split, out):
    try:
        weightsmith.convert(source, out, to=split.layout, tp=split.tp, pp=split.pp, ep=split.ep)
    except weightsmith.InputError:
        return "refused"
    return folder_digest(out)


@pytest.mark.parametrize("name", VARIANTS)
def test_output_is_what_vllm_held(name, tmp_path):
    variant, recorded = VARIANTS[name], RECORDED[name]
    source = write_source(variant, recorded["shapes"], tmp_path / "source")
    found = {split: outcome(source, Split.named(split), tmp_path / split) for split in variant.splits}
    assert all(found.pop(split) != "refused" for split in variant.converted)
    refused = {*recorded["failed"], *variant.refused} - set(variant.converted)
    assert found == recorded["held"] | dict.fromkeys(refused, "refused")


def test_phi_is_refused_for_the_bias_of_its_head(tmp_path):
    shutil.copy(HERE / "phi/config.json", tmp_path)
    save_file({"lm_head.bias": values("lm_head.bias", [150])}, tmp_path / "model.safetensors")
    with pytest.raises(weightsmith.InputError, match=r"lm_head\.bias"):
        weightsmith.convert(tmp_path, to="vllm", dry_run=True)
