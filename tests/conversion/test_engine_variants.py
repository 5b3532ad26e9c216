"""Conversions of many sizes and config branches, against digests of what real vLLM held."""

import shutil
from functools import cache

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


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return cache(lambda name: write_source(VARIANTS[name], RECORDED[name]["shapes"], tmp_path_factory.mktemp("source")))


def expected(name, split):
    variant, recorded = VARIANTS[name], RECORDED[name]
    return "refused" if split in (*recorded["failed"], *variant.refused) else recorded["held"][split]


def is_a_sample(name, split):
    """Every exception, and the most divided of the splits that vLLM held in each layout."""
    held = [each for each in VARIANTS[name].splits if each in RECORDED[name]["held"]]
    held = [each for each in held if each not in VARIANTS[name].refused]
    alike = [each for each in held if Split.named(each).layout == Split.named(split).layout]
    return split not in held or split == max(reversed(alike), key=lambda each: Split.named(each).ranks)


@pytest.mark.sweep(keep=is_a_sample)
@pytest.mark.parametrize(("name", "split"), [(name, split) for name in VARIANTS for split in VARIANTS[name].splits])
def test_output_is_what_vllm_held(source, name, split, tmp_path):
    found = outcome(source(name), Split.named(split), tmp_path / "out")
    assert found != "refused" if split in VARIANTS[name].converted else found == expected(name, split)


def test_phi_is_refused_for_the_bias_of_its_head(tmp_path):
    shutil.copy(HERE / "phi/config.json", tmp_path)
    save_file({"lm_head.bias": values("lm_head.bias", [150])}, tmp_path / "model.safetensors")
    with pytest.raises(weightsmith.InputError, match=r"lm_head\.bias"):
        weightsmith.convert(tmp_path, to="vllm", dry_run=True)
