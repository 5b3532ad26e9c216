"""Faults planted with plain torch, and what `verify` says of each."""

import json

import pytest
import torch

L0, L1 = "model.layers.0.", "model.layers.1."
GATE_UP, DOWN, QKV = (f"{L1}{name}.weight" for name in ("mlp.gate_up_proj", "mlp.down_proj", "self_attn.qkv_proj"))
OUT, NORM = f"{L1}self_attn.o_proj.weight", f"{L1}input_layernorm.weight"
W13, W2 = (f"model.layers.2.mlp.experts.routed_experts.{name}_weight" for name in ("w13", "w2"))
MAMBA = "model.layers.layers.2.mixer."
DRAFT_INPUT = "model.mtp_layers.3.input_proj.weight"
SCALES = f"{L1}moe.experts.routed_experts.w2_weight_scale_inv"


def change(name, function):
    return lambda tensors: tensors.update({name: function(tensors[name]).contiguous()})


def write(name, index, value):
    return lambda tensors: tensors[name].__setitem__(index, value)


def exchange(one, other):
    return lambda tensors: tensors.update({one: tensors[other], other: tensors[one]})


def halves(w, axis=0):
    return torch.cat(w.chunk(2, axis)[::-1], axis)


def by_kv_head(w):
    return torch.cat([part.view(2, -1, 192) for part in w.split([192, 64, 64])], 1).view(320, 192)


def paired_keys(w):
    q, k, v = w.split([128, 64, 64])
    return torch.cat([q, k.view(2, 2, 16, 96).transpose(1, 2).reshape(64, 96), v])


REPAIRABLE = [
    ("qwen2", "vllm", GATE_UP, "parts_swapped", halves),
    ("qwen2", "vllm", QKV, "parts_swapped", lambda w: torch.cat([w[:192], halves(w[192:])])),
    ("qwen2", "vllm", QKV, "interleaved", by_kv_head),
    ("qwen2", "vllm", GATE_UP, "interleaved", lambda w: torch.stack(w.chunk(2), 1).flatten(0, 1)),
    ("qwen2", "vllm", OUT, "transposed", torch.t),
    ("qwen2", "vllm", DOWN, "transposed", torch.t),
    ("qwen2", "vllm", NORM, "offset", lambda w: w.float() + 0.089),
    ("llama", "vllm", QKV, "rope_permutation", paired_keys),
    ("qwen3-moe", "vllm", W2, "expert_order", lambda w: w[sorted(range(12), key=str)]),
    ("qwen3-moe", "vllm", W13, "expert_order", lambda w: w[[0, 1, 7, 3, 4, 5, 6, 2, 8, 9, 10, 11]]),
    ("plamo2", "vllm", f"{MAMBA}A", "exp_missing", lambda a: (-a).log()),
    (
        "plamo2",
        "vllm",
        f"{MAMBA}in_proj.weight",
        "interleaved",
        lambda w: w.view(2, 6, 32, 80).transpose(0, 1).flatten(0, 2),
    ),
    ("plamo2", "vllm-0.8", f"{MAMBA}D", "tiled", lambda d: d[::32].repeat(32)),
    ("plamo2", "hf", f"{MAMBA}A_log", "exp_doubled", lambda a: -a.exp()),
    ("mimo", "vllm-mtp", DRAFT_INPUT, "parts_swapped", lambda w: halves(w, 1)),
    ("step3p5-fp8", "vllm", SCALES, "inverted", torch.reciprocal),
]


@pytest.mark.parametrize("golden", ["recorded", "states"])
@pytest.mark.parametrize(("case", "layout", "tensor", "fault", "function"), REPAIRABLE)
def test_the_tensor_is_named_and_the_repair_confirmed(workshop, golden, case, layout, tensor, fault, function):
    report = workshop.verify(case, change(tensor, function), golden=golden, layout=layout)
    assert report.exit_code == 1
    assert report.suspects[0] == {"tensor": tensor, "fault": fault, "confirmed": True}
    assert len(report.findings) == 1
    assert report.findings[0].repaired_error < 1e-4


@pytest.mark.parametrize(
    ("edit", "tensor", "fault"),
    [
        (write(DOWN, ..., 0), DOWN, "zeros"),
        (write(GATE_UP, 200, 0), GATE_UP, "zeros"),
        (write(OUT, 3, torch.nan), OUT, "nan"),
        (change(DOWN, lambda w: w * 1.41), DOWN, "scale"),
        (lambda t: t["lm_head.weight"].copy_(t["model.embed_tokens.weight"]), "lm_head.weight", "tied_head"),
    ],
)
def test_destroyed_values_are_confirmed_only_with_the_source(workshop, edit, tensor, fault):
    for manifest in (False, True):
        report = workshop.verify("qwen2", edit, manifest=manifest)
        assert report.suspects == [{"tensor": tensor, "fault": fault, "confirmed": manifest}]
        assert (report.findings[0].written_by or "").startswith("recipes/") == manifest
    assert workshop.verify("qwen2", edit, golden="states").findings[0].fault == fault


def test_a_fault_with_no_repair_is_named_and_never_confirmed(workshop):
    noise = change(DOWN, lambda w: w + torch.randn(w.shape, generator=torch.Generator().manual_seed(0)).to(w) / 50)
    report = workshop.verify("qwen2", noise, manifest=True)
    assert report.suspects == [{"tensor": DOWN, "fault": "unknown", "confirmed": False}]
    assert report.to_json()["first_divergence"] == {"layer": 1, "block": "mlp"}


@pytest.mark.parametrize("golden", ["recorded", "states"])
def test_one_run_finds_several_faults(workshop, golden):
    def both(tensors):
        change(f"{L0}self_attn.o_proj.weight", torch.t)(tensors)
        change(GATE_UP, halves)(tensors)

    findings = workshop.verify("qwen2", both, golden=golden).findings
    assert [(f.layer, f.block, f.fault, f.confirmed) for f in findings] == [
        (0, "attention", "transposed", True),
        (1, "mlp", "parts_swapped", True),
    ]


@pytest.mark.parametrize("golden", ["recorded", "states", "logits"])
def test_a_fault_in_every_layer_is_one_finding(workshop, golden):
    names = [f"model.layers.{i}.mlp.gate_up_proj.weight" for i in range(3)]
    (finding,) = workshop.verify("mimo", lambda t: [change(name, halves)(t) for name in names], golden=golden).findings
    assert ([finding.tensor, *finding.also], finding.confirmed) == (names, True)


@pytest.mark.parametrize("golden", ["recorded", "states"])
def test_exchanged_layers(workshop, golden):
    def edit(tensors):
        for name in [name for name in tensors if name.startswith(L0)]:
            exchange(name, name.replace(L0, L1))(tensors)

    (finding,) = workshop.verify("qwen2", edit, golden=golden).findings
    assert (finding.fault, finding.confirmed, "layers" in finding.explanation) == ("exchanged", True, True)


def test_logits_alone_still_find_the_layer(workshop):
    report = workshop.verify("qwen2", change(GATE_UP, halves), golden="logits")
    assert (report.suspects[0]["tensor"], report.first_divergence) == (GATE_UP, (1, "mlp"))


@pytest.mark.parametrize(
    ("case", "config", "golden"),
    [
        ("qwen2", {"rms_norm_eps": 1.0001e-6}, "recorded"),
        ("qwen2", {"num_hidden_layers": 1}, "recorded"),
        ("qwen2", {"hidden_act": "gelu"}, "recorded"),
        ("qwen2", {"rope_theta": 1e6}, "logits"),
        ("step3p5", {"swiglu_limits": [0] * 6}, "recorded"),
        ("step3p5", {"sliding_window": 9}, "states"),
    ],
)
def test_a_changed_config_value_is_named(workshop, case, config, golden):
    (finding,) = workshop.verify(case, config=config, golden=golden).findings
    assert (finding.tensor, finding.confirmed) == ("config.json", True)
    assert finding.explanation.startswith(*config)


def test_a_changed_key_that_the_maths_does_not_read_fails_unconfirmed(workshop):
    report = workshop.verify("qwen2", config={"bos_token_id": 7, "transformers_version": "9"})
    assert [(finding.key, finding.confirmed) for finding in report.findings] == [("bos_token_id", False)]


def test_gains_rounded_to_bfloat16_are_a_precision_finding(workshop):
    name = "model.layers.layers.1.post_mlp_norm.weight"
    for golden in ("recorded", "states"):
        (finding,) = workshop.verify("plamo2", change(name, torch.Tensor.bfloat16), golden=golden).findings
        assert (finding.tensor, finding.fault, finding.confirmed) == (name, "narrowed", golden == "recorded")


def test_nan_makes_strict_json_and_one_value_is_solved_for(workshop):
    report = workshop.verify("qwen2", write(OUT, (5, 7), torch.nan))
    assert json.loads(json.dumps(report.to_json(), allow_nan=False))["relative_error"] is None
    assert report.suspects == [{"tensor": OUT, "fault": "nan", "confirmed": True}]
