"""Settings that the logits of a short input cannot show."""

import pytest
from folder_tools import config_of, load, save, variant

from weightsmith import InputError, convert, verify

YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 16}
DYNAMIC = {"max_position_embeddings": 12, "rope_scaling": {"rope_type": "dynamic", "factor": 2.0}}
CHUNKS = {"dual_chunk_attention_config": {"chunk_size": 16, "local_size": 4}}


@pytest.mark.parametrize("settings", [DYNAMIC, CHUNKS])
def test_the_input_stays_within_the_length_that_is_computed(tmp_path, settings):
    source = variant("qwen2", tmp_path / "source", **settings)
    out = convert(source, tmp_path / "out").out
    assert verify(out, source=source).verdict == "pass"
    with pytest.raises(InputError, match="verified on 2 to 12"):
        verify(out, source=source, tokens=13)


@pytest.mark.parametrize(
    ("before", "after", "named"),
    [
        (DYNAMIC, {"rope_scaling": {"rope_type": "dynamic", "factor": 3.0}}, "rope_scaling.factor"),
        (DYNAMIC, {"rope_scaling": None}, "rope_scaling.rope_type"),
        (CHUNKS, {"dual_chunk_attention_config": None}, "dual_chunk_attention_config"),
        ({}, CHUNKS, "dual_chunk_attention_config"),
        ({"rope_scaling": YARN}, {"rope_scaling": YARN | {"attn_factor": 0.9}}, "attn_factor"),
        ({}, {"rope_scaling": {"rope_type": "default", "rope_dim": 8}}, "rope_dim"),
    ],
)
def test_a_change_that_leaves_the_logits_alone_still_fails(tmp_path, before, after, named):
    source = variant("qwen2", tmp_path / "source", **before)
    report = verify(variant("qwen2", tmp_path / "changed", **before | after), source=source, tokens=8)
    assert report.verdict == "fail" and any(named in finding.explanation for finding in report.findings)


def test_a_base_that_rope_scaling_overrules_fails_and_is_not_converted(tmp_path):
    source = variant("qwen2", tmp_path / "source", rope_scaling=YARN, rope_theta=500.0)
    config = config_of(source)
    config["rope_parameters"] = YARN | {"rope_theta": config.pop("rope_theta")}
    both = save(tmp_path / "both", load(source), config)
    report = verify(both, source=source, tokens=8)
    assert report.verdict == "fail" and any("rope_theta is 10000" in each.explanation for each in report.findings)
    with pytest.raises(InputError, match=r"both rope_scaling and rope_parameters.*rope_theta"):
        convert(both, dry_run=True)
