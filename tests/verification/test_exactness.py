"""A weight that was only moved must keep every bit."""

from random import Random

import pytest
import torch
from folder_tools import load, source_of, variant

from weightsmith import convert, record_golden, verify
from weightsmith.verification.tolerances import Noise

WHOLE = {1: torch.uint8, 2: torch.int16, 4: torch.int32}


@pytest.mark.parametrize(
    ("case", "layout", "tp"),
    [("llama", "vllm", 2), ("llama", "torchtitan", 1), ("plamo2", "hf", 1), ("step3p5-fp8", "vllm", 1)],
)
def test_a_last_bit_anywhere_fails_and_is_named(workshop, case, layout, tp):
    tensors, random = load(workshop.converted(case, layout, tp)), Random(case)
    names = [name for name in tensors if name.endswith(("weight", "bias", "A_log", "scale_inv"))]
    names = [name for name in names if "lm_head" not in name and "embed" not in name]
    for name in random.sample(names, 5):

        def flip(held, name=name):
            flat = held[name].view(-1)
            flat.view(WHOLE[flat.itemsize])[random.randrange(len(flat))] ^= 1

        report = workshop.verify(case, flip, layout=layout, tp=tp)
        assert report.verdict == "fail", name
        assert name in [suspect["tensor"] for suspect in report.suspects]


def test_a_zero_keeps_its_sign(tmp_path):
    source = variant("qwen2", tmp_path / "source", lambda t: t["lm_head.weight"][3, 5].fill_(0.0))
    folder = variant("qwen2", tmp_path / "folder", lambda t: t["lm_head.weight"][3, 5].fill_(-0.0))
    report = verify(folder, source=source, tokens=4)
    assert report.suspects == [{"tensor": "lm_head.weight", "fault": "bits", "confirmed": False}]


def test_a_pass_says_what_it_proves(workshop):
    moved, computed = workshop.verify("llama", tp=2), workshop.verify("plamo2")
    assert (moved.bit_identical, moved.proves) == (True, "The weights are bit-identical to the source's.")
    assert not computed.bit_identical
    assert "the rest agree within" in computed.proves and "not that its equations are right" in computed.proves
    logits = workshop.verify("llama", golden="logits")
    assert not logits.bit_identical and "holds no weights" in logits.proves


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_a_declared_cast_is_exact_too(tmp_path, dtype):
    convert(source_of("qwen2"), tmp_path / "out", dtype=dtype)
    assert verify(tmp_path / "out", tokens=4).bit_identical


def test_huge_weights_are_finite(tmp_path):
    def huge(factor):
        return lambda tensors: tensors["model.embed_tokens.weight"][200].fill_(1e20 * factor)

    record_golden(variant("qwen2", tmp_path / "source", huge(1)), tmp_path / "golden", tokens=[1, 2, 3])
    assert verify(tmp_path / "source", golden=tmp_path / "golden").verdict == "pass"
    (finding,) = verify(variant("qwen2", tmp_path / "other", huge(3)), golden=tmp_path / "golden").findings
    assert finding.tensor == "model.embed_tokens.weight" and finding.fault != "nan"


def test_an_activation_beyond_float16_is_warned_of(tmp_path):
    def loud(tensors):
        tensors["model.layers.1.mlp.up_proj.weight"] *= 2**10
        tensors["model.layers.1.mlp.down_proj.weight"] *= 2**10

    source = variant("llama", tmp_path / "source", loud)
    for dtype, warned in (("float16", True), ("float32", False)):
        convert(source, tmp_path / dtype, to="hf", dtype=dtype)
        report = verify(tmp_path / dtype, tokens=8)
        assert (report.verdict, any("layer 1, mlp reaches" in text for text in report.warnings)) == ("pass", warned)


@pytest.mark.parametrize(
    ("noise", "worst", "median", "covered", "ruled_out"),
    [
        (Noise(0.02, 0.01), 0.059, 0.0159, True, False),
        (Noise(0.02, 0.01), 0.061, 0.01, False, False),
        (Noise(0.02, 0.01), 0.02, 0.0161, False, False),
        (Noise(0.02, 0.01), 0.05, 0.041, False, True),
        (Noise(0.2, 0.01), 0.26, 0.01, False, False),
    ],
)
def test_the_documented_limits_for_a_narrow_golden(noise, worst, median, covered, ruled_out):
    assert (noise.covers(worst, median), noise.rules_out(worst, median)) == (covered, ruled_out)
