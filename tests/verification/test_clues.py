"""Diagnosis at its edges: clues where no repair fits, far-off constants, and repairs that must not be confirmed."""

from dataclasses import replace

import pytest
import torch

from weightsmith import verify
from weightsmith.verification.evidence.expectations import Sketch
from weightsmith.verification.golden.files import read_golden
from weightsmith.verification.golden.recorded import write_golden

DOWN, QKV = "model.layers.1.mlp.down_proj.weight", "model.layers.1.self_attn.qkv_proj.weight"
GATE_UP = "model.layers.1.mlp.gate_up_proj.weight"
EXPERTS = "model.layers.2.mlp.experts.routed_experts."
SCALES = "model.layers.1.moe.experts.routed_experts.w2_weight_scale_inv"
GAIN = "model.layers.layers.0.post_mixer_norm.weight"


def swap_halves(tensors):
    tensors[GATE_UP] = tensors[GATE_UP].roll(len(tensors[GATE_UP]) // 2, 0)


def scramble(values):
    values.copy_(torch.randn(values.shape, generator=torch.Generator().manual_seed(0)) * values.float().std())


@pytest.mark.parametrize(
    ("case", "edit", "tensor", "words"),
    [
        ("qwen2", lambda t: t[DOWN][5].zero_(), DOWN, "is zero in row 5"),
        ("step3p5-fp8", lambda t: t[SCALES].fill_(1), SCALES, "all ones"),
        ("qwen2", lambda t: t["lm_head.weight"].copy_(t["model.embed_tokens.weight"]), "lm_head.weight", "a copy of"),
        ("plamo2", lambda t: t.update({GAIN: t[GAIN].bfloat16()}), GAIN, "needs float32"),
        ("qwen3-moe", lambda t: scramble(t[EXPERTS + "w2_weight"][3]), EXPERTS + "w2_weight", "reach expert 3"),
        ("qwen3-moe", lambda t: scramble(t[EXPERTS + "w13_weight"][3, 0]), EXPERTS + "w13_weight", "reach expert 3"),
        ("qwen2", lambda t: scramble(t["lm_head.weight"][5]), "lm_head.weight", "a few output channels"),
        ("qwen2", lambda t: scramble(t[QKV][:8]), QKV, "first position agrees"),
    ],
)
def test_a_clue(workshop, case, edit, tensor, words):
    first = workshop.verify(case, edit, golden="states").findings[0]
    assert words in first.explanation and not first.confirmed
    assert tensor == (first.alternatives[0] if first.tensor == "config.json" else first.tensor)


def test_a_repair_that_only_helps_makes_its_tensor_the_first_suspect(workshop):
    def edit(tensors):
        tensors[DOWN] *= 4
        scramble(tensors[DOWN][:, :20])

    first = workshop.verify("qwen2", edit, golden="states").findings[0]
    assert (first.tensor, first.fault, first.confirmed) == (DOWN, "unknown", False)


@pytest.mark.parametrize("offset", [-0.7, 0.6, 3])
def test_an_offset_far_from_any_round_one_is_fitted(workshop, offset):
    gain = "model.layers.1.input_layernorm.weight"
    first = workshop.verify("qwen2", lambda t: t.update({gain: t[gain].float() + offset}), golden="states").findings[0]
    assert (first.tensor, first.fault, first.confirmed) == (gain, "offset", True)


def test_a_repair_that_fits_the_fingerprint_is_not_confirmed_while_its_block_still_differs(tmp_path, workshop):
    """A golden whose record of the block is off stands for a fault that no fingerprint shows."""
    right, golden = read_golden(workshop.golden("qwen2")), tmp_path / "golden"
    write_golden(
        replace(right, sketches=right.sketches | {"1.mlp": Sketch(right.sketches["1.mlp"].values * 1.5)}), golden
    )
    folder = workshop.copy("qwen2", swap_halves)
    for file, confirmed in ((workshop.golden("qwen2"), True), (golden, False)):
        first = verify(folder, golden=file, layout="vllm").findings[0]
        assert (first.tensor, first.fault, first.confirmed) == (GATE_UP, "parts_swapped", confirmed)


def test_a_sure_repair_stays_confirmed_beside_a_doubtful_one_in_its_block(workshop):
    def edit(tensors):
        swap_halves(tensors)
        tensors[DOWN] = (tensors[DOWN].float() * 1.37).bfloat16()  # Rounded, so never undone exactly.

    found = {finding.tensor: (finding.fault, finding.confirmed) for finding in workshop.verify("qwen2", edit).findings}
    assert found == {GATE_UP: ("parts_swapped", True), DOWN: ("scale", False)}
