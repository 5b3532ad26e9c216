"""Conversions of many sizes and config branches, against digests of what real vLLM held."""

import pytest
from engine_variants.catalog import Split, read_variants
from engine_variants.digest import folder_digest
from engine_variants.recording import read_recording
from engine_variants.sources import write_source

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
