"""Folders in vLLM's layout that load without a word and are wrong, for the families that transformers runs."""

import json

import pytest
import torch
from folder_tools import config_of, load, rewrite, save, source_of, variant

from weightsmith import InputError, convert, list_recipes, verify
from weightsmith.reference.registry import Registry


def case(name):
    return source_of(f"families/{name}")


def converted(name, tmp_path, **options):
    convert(case(name), tmp_path / "out", **options)
    return tmp_path / "out"


def put(folder, name, pieces):
    """Gives each rank its piece."""
    for rank, piece in enumerate(pieces):
        for file in folder.glob(f"model-rank-{rank}-*"):
            rewrite(file, lambda tensors, piece=piece: name in tensors and tensors.update({name: piece.contiguous()}))


def held(folder, name, rank=0):
    return load(folder, f"model-rank-{rank}-*")[name]


def by_parts(tensor, sizes):
    return [torch.cat([part.chunk(2)[rank] for part in tensor.split(sizes)]) for rank in range(2)]


def first_finding(folder, **evidence):
    report = verify(folder, **evidence)
    assert report.verdict == "fail"
    return report.findings[0]


MLP, QKV = "model.layers.1.mlp.gate_up_proj.weight", "visual.blocks.1.attn.qkv.weight"
QKVZ = "model.layers.0.linear_attn.in_proj_qkvz.weight"
QKV_AND_Z = [f"model.language_model.layers.0.linear_attn.in_proj_{part}.weight" for part in ("qkv", "z")]


@pytest.mark.usefixtures("verdict_only")
@pytest.mark.parametrize(
    ("family", "sources", "name", "sizes"),
    [
        ("phi3", [MLP], MLP, [56, 56]),
        ("glm4", [MLP], MLP, None),
        ("qwen3-next", [QKVZ], QKVZ, [16, 16, 24, 24]),
        ("qwen3.5", QKV_AND_Z, f"language_model.{QKVZ}", None),
        ("qwen2-vl", [QKV], QKV, [24, 24, 24]),
        ("qwen2.5-vl", [QKV], QKV, None),
    ],
)
def test_a_twins_cut_fails(tmp_path, family, sources, name, sizes):
    out, source = converted(family, tmp_path, tp=2), load(case(family))
    whole = torch.cat([source[each] for each in sources])
    put(out, name, by_parts(whole, sizes) if sizes else whole.chunk(2))
    finding = first_finding(out)
    assert (finding.tensor, finding.fault, finding.confirmed) == (name, "tp_split", True)
    assert ("part by part" in finding.explanation) == bool(sizes)
    (out / "weightsmith.json").unlink()
    assert verify(out, golden=case(family).with_name("expected.safetensors"), layout="vllm").verdict == "fail"


def test_falcons_heads_left_in_their_groups(tmp_path):
    name, out = "transformer.h.0.self_attention.query_key_value.weight", converted("falcon", tmp_path)
    put(out, name, [load(case("falcon"))[name]])
    assert first_finding(out).tensor == name


def test_llama_4s_rotary_rows_left_in_pairs(tmp_path):
    at, out, source = "model.layers.0.self_attn.", converted("llama4-text", tmp_path), load(case("llama4-text"))
    put(out, f"{at}qkv_proj.weight", [torch.cat([source[f"{at}{part}_proj.weight"] for part in "qkv"])])
    finding = first_finding(out)
    assert (finding.tensor, finding.confirmed) == (f"{at}qkv_proj.weight", True)


def test_an_experts_bias_that_every_rank_would_add(tmp_path):
    name, out = "model.layers.1.mlp.experts.routed_experts.w2_bias", converted("gpt-oss", tmp_path, tp=2)
    put(out, name, [held(out, name)] * 2)
    finding = first_finding(out)
    assert (finding.tensor, finding.fault) == (name, "tp_split")


def test_mambas_rates_left_as_logarithms(tmp_path):
    name, out = "backbone.layers.0.mixer.A", converted("mamba2", tmp_path)
    put(out, name, [load(case("mamba2"))[f"{name}_log"].float()])
    finding = first_finding(out)
    assert (finding.tensor, finding.fault) == (name, "exp_missing")


def test_states_that_every_rank_must_hold_whole(tmp_path):
    name, out = "backbone.layers.0.mixer.conv1d.weight", converted("mamba2", tmp_path, tp=2)
    second = held(out, name, 1).clone()
    second[-1] *= 2
    put(out, name, [held(out, name), second])
    finding = first_finding(out)
    assert (finding.tensor, finding.fault) == (name, "replicas_differ")


def test_position_ids_must_count_from_zero(tmp_path):
    name, out = "model.embeddings.position_ids", converted("xlm-roberta", tmp_path)
    put(out, name, [held(out, name).clamp(max=100)])
    finding = first_finding(out)
    assert (finding.tensor, finding.explanation) == (name, "holds 100, expected 101")


def test_keys_that_serve_as_values_are_stored_twice(tmp_path):
    def drop_values(tensors):
        del tensors["model.layers.1.self_attn.v_proj.weight"]

    name = "model.layers.1.self_attn.qkv_proj.weight"
    source = variant("families/gemma4-text", tmp_path / "source", drop_values, attention_k_eq_v=True)
    out = convert(source, tmp_path / "out").out
    assert verify(out).verdict == "pass"
    fused = held(out, name).clone()
    fused[-1] = 0
    put(out, name, [fused])
    assert first_finding(out).tensor == name


@pytest.mark.parametrize(
    ("family", "changes", "cause"),
    [
        ("gemma2", {"tie_word_embeddings": False}, "always takes this model's embedding"),
        ("cohere2", {"attention_bias": True}, "no place for .*q_proj.bias"),
        ("gpt-oss", {"attention_bias": False}, "needs attention biases"),
    ],
)
def test_a_config_that_no_folder_can_serve(tmp_path, family, changes, cause):
    out = converted(family, tmp_path)
    (out / "config.json").write_text(json.dumps(config_of(out) | changes))
    assert first_finding(out).key in changes
    (out / "weightsmith.json").unlink()
    with pytest.raises(InputError, match=cause):
        verify(out, golden=case(family).with_name("expected.safetensors"), layout="vllm")


def test_a_pooler_that_is_gone(tmp_path):
    tensors = {name: tensor for name, tensor in load(case("bert")).items() if not name.startswith("pooler.")}
    bare = save(tmp_path / "bare", tensors, config_of(case("bert")))
    assert verify(convert(bare, tmp_path / "out").out).verdict == "pass"
    assert first_finding(bare, source=case("bert")).tensor == "pooler.dense.weight"
    report = verify(tmp_path / "out", source=case("bert"))
    assert report.verdict == "pass"
    assert any("pooler.dense.weight" in line for line in report.unexercised)


def test_whatever_converts_can_be_verified():
    registry = Registry()
    pairs = {(name, each.from_layout, each.to_layout) for each in list_recipes() for name in each.architectures}
    assert [pair for pair in pairs if not all(registry.has_layout(pair[0], end) for end in pair[1:])] == []


def test_what_the_engine_did_without_is_missed_on_the_way_back(tmp_path):
    """vLLM builds this tower one layer short, and transformers needs that layer."""
    source = variant("families/mistral3", tmp_path / "source", vision_feature_layer=-2)
    back = convert(convert(source, tmp_path / "out").out, tmp_path / "back", to="hf").out
    finding = first_finding(back, tokens=8)
    assert (finding.tensor.startswith("vision_tower.transformer.layers.1."), finding.explanation) == (
        True,
        "is missing",
    )


@pytest.mark.parametrize(("name", "table"), [("bert", "position_embeddings"), ("gpt2", "wpe")])
def test_outside_logits_leave_rows_of_other_tables_unexercised(tmp_path, name, table):
    out = converted(name, tmp_path)
    (out / "weightsmith.json").unlink()
    report = verify(out, golden=case(name).parent / "expected.safetensors", layout="vllm")
    assert any(f"{table}.weight" in sentence for sentence in report.unexercised)
