import json

import pytest
import torch
from folder_tools import assert_same_bits, load, save, source_of, variant, write_recipe

from weightsmith import InputError, convert

LAYER = "model.layers.1."


def refusal(source, tmp_path, **options):
    with pytest.raises(InputError) as caught:
        convert(source, tmp_path / "out", **options)
    assert not [path for path in tmp_path.iterdir() if "out" in path.name]
    return str(caught.value)


def test_all_problems_come_together_folded_and_with_hints(tmp_path):
    def damage(tensors):
        tensors[LAYER + "mlp.upp_proj.weight"] = tensors.pop(LAYER + "mlp.up_proj.weight")
        tensors["model.norm.weight"] = torch.ones(95)
        for layer in (0, 1):
            tensors[f"model.layers.{layer}.self_attn.q_proj.bias"] = torch.ones(128)

    message = refusal(variant("llama", tmp_path / "source", damage), tmp_path)
    assert f"missing: {LAYER}mlp.up_proj.weight [176, 96], wanted by recipes/layouts/vllm/mlp.yaml:5" in message
    assert f"nearest that is stored: {LAYER}mlp.upp_proj.weight" in message
    assert "unclaimed: model.layers.{0-1}.self_attn.q_proj.bias matches no rule" in message
    assert "misshapen: model.norm.weight in model.safetensors: expected [96], found [95]" in message


def test_double_claims_and_double_writes(tmp_path):
    source = save(tmp_path / "source", {name: torch.ones(2) for name in "abc"})
    rules = [{"from": name, "shape": [2], "to": to} for name, to in ("ax", "ay", "bx", "cz")]
    recipe = write_recipe(tmp_path / "r.yaml", [*rules, {"drop": "c*", "why": "x"}])
    message = refusal(source, tmp_path, recipe=recipe)
    for line in ("claimed twice: a: by", "claimed twice: c: by", "written twice: x: by"):
        assert line in message


def test_patterns_match_whole_segments_and_integers(tmp_path):
    kept = ["layers.1.w", "layers.9.w", "mtp_layers.11.w", "a.gate_proj", "b.gate.x"]
    dropped = ["layers.10.w", "layers.45.a.b", "gate", "a.b.gate"]
    rules = [{"from": name, "shape": [1]} for name in kept] + [{"from": "absent", "shape": [1], "optional": True}]
    rules += [{"drop": "layers.{i}.**", "where": "i >= 10", "why": "x"}, {"drop": "**.gate", "why": "x"}]
    source = save(tmp_path / "source", {name: torch.ones(1) for name in kept + dropped})
    done = convert(source, recipe=write_recipe(tmp_path / "r.yaml", rules), dry_run=True)
    assert (done.tensors, sorted(done.dropped["x"])) == (len(kept), sorted(dropped))


def test_one_missing_expert_is_named(tmp_path):
    name = LAYER + "moe.experts.10.up_proj.weight"
    message = refusal(variant("step3p5-per-expert", tmp_path / "source", lambda t: t.pop(name)), tmp_path)
    assert f"missing: {name}" in message and message.count("missing:") == 1


def test_transposed_packed_experts_are_not_guessed_at(tmp_path):
    name = "model.layers.2.moe.down_proj.weight"
    source = variant("step3p5", tmp_path / "source", lambda t: t.update({name: t[name].mT}))
    assert "expected [8, 96, 32], found [8, 32, 96]" in refusal(source, tmp_path)


def test_an_ungathered_save_is_explained(tmp_path):
    source = variant("llama", tmp_path / "source", lambda t: t.update({LAYER + "mlp.up_proj.weight": torch.ones(0)}))
    assert "ZeRO-3" in refusal(source, tmp_path)


def test_vocabulary_sizes_are_all_reported(tmp_path):
    tokenizer = json.dumps({"model": {"vocab": {"a": 0}}, "added_tokens": [{"id": 304}]})
    source = variant("llama", tmp_path / "source", vocab_size=290)
    (source / "tokenizer.json").write_text(tokenizer)
    assert "has 300 rows, vocab_size is 290, and the tokenizer has 305 ids" in refusal(source, tmp_path)
    variant("llama", source)
    assert "300 rows and vocab_size is 300, but the tokenizer has 305" in convert(source, dry_run=True).warnings[0]


def test_saved_buffers_and_training_state_are_dropped_with_a_reason(tmp_path):
    extra = [LAYER + "self_attn.rotary_emb." + name for name in ("inv_freq", "cos_cached", "sin_cached")]
    extra += ["optimizer.state.0.exp_avg", LAYER + "moe.expert_bias"]
    source = variant("step3p5-per-expert", tmp_path / "source", lambda t: t.update(dict.fromkeys(extra, torch.ones(4))))
    dropped = convert(source, dry_run=True).dropped
    assert sorted(name for names in dropped.values() for name in names) == sorted(extra) and len(dropped) == 3


@pytest.mark.parametrize("tied", [True, False])
@pytest.mark.parametrize("head", ["absent", "equal", "different"])
def test_the_six_ways_to_store_a_head(tmp_path, tied, head):
    embedding = load(source_of("llama"))["model.embed_tokens.weight"]
    stored = {"absent": {}, "equal": {"lm_head.weight": embedding}, "different": {"lm_head.weight": embedding.flip(0)}}
    source = variant("llama", tmp_path / "source", lambda t: t.update(stored[head]), tie_word_embeddings=tied)
    refused = {(True, "different"): "Which is meant?", (False, "absent"): "missing: lm_head.weight"}
    if (tied, head) in refused:
        assert refused[tied, head] in refusal(source, tmp_path)
        return
    convert(source, tmp_path / "out")
    out = load(tmp_path / "out")
    assert torch.equal(out["lm_head.weight"][:300], stored[head].get("lm_head.weight", embedding))
    assert ("model.embed_tokens.weight" in out) != tied


@pytest.mark.parametrize("rename", [lambda n: "module._orig_mod." + n, lambda n: n.removeprefix("model.")])
def test_a_wrapper_prefix_is_undone_openly(tmp_path, rename):
    source = variant("qwen2", tmp_path / "source")
    save(source, {rename(name): tensor for name, tensor in load(source_of("qwen2")).items()})
    assert any("prefix" in note for note in convert(source, tmp_path / "out").notes)
    convert(source_of("qwen2"), tmp_path / "clean")
    assert_same_bits(load(tmp_path / "out"), load(tmp_path / "clean"))


def test_a_configured_but_absent_draft_fails_only_when_asked_for(tmp_path):
    source = variant("mimo", tmp_path / "source", lambda t: [t.pop(name) for name in list(t) if "mtp" in name])
    assert convert(source, dry_run=True).dropped == {}
    assert "the source lacks the draft's tensors" in refusal(source, tmp_path, to="vllm-mtp")


@pytest.mark.parametrize(
    ("case", "to", "ranks", "possible"),
    [("llama", "vllm", 3, "1, 2, 4"), ("qwen2", "vllm", 3, "1, 2"), ("plamo2", "vllm-0.8", 2, "1")],
)
def test_a_rank_count_is_refused_with_those_that_fit(tmp_path, case, to, ranks, possible):
    assert refusal(source_of(case), tmp_path, to=to, tp=ranks).endswith(f"can take are {possible}")


@pytest.mark.parametrize(
    ("case", "key", "value"),
    [
        ("plamo2", "n_expert", 4),
        ("mimo", "hidden_act", "gelu"),
        ("step3p5", "moe_router_activation", "tanh"),
        ("aliceai", "router_score_function", "softmax"),
        ("aliceai", "linear_num_value_heads", 12),
    ],
)
def test_a_config_that_is_not_covered_is_refused_by_name(tmp_path, case, key, value):
    assert key in refusal(variant(case, tmp_path / "source", **{key: value}), tmp_path)


def test_engine_warnings_follow_the_config(tmp_path):
    window, base = convert(source_of("plamo2"), dry_run=True).warnings
    assert "window of 11 keys" in window and "rope_local_theta (1000)" in base
    agreeing = variant("plamo2", tmp_path / "source", rope_local_theta=50000, max_position_embeddings=11)
    assert convert(agreeing, dry_run=True).warnings == ()
    assert (
        "width per rank is 20, not a multiple of 128" in convert(source_of("qwen3-moe"), tp=2, dry_run=True).warnings[0]
    )
    assert convert(source_of("step3p5-fp8"), tp=2, dry_run=True).warnings == ()


def test_a_dry_run_folds_layers_and_writes_nothing(tmp_path):
    text = convert(source_of("llama"), tmp_path / "out", dry_run=True).describe()
    assert "model.layers.{0-1}.mlp.gate_up_proj.weight  bfloat16 [352, 96]  x2" in text
    assert "[176:352] = model.layers.{0-1}.mlp.up_proj.weight" in text
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ({"drop": "b", "equals": "aa", "why": "tied"}, "missing: aa which b must equal"),
        ({"from": "b", "shape": [2], "ops": [{"scale": 2e38}]}, "b: float32 overflows"),
        ({"to": "c", "fill": 300, "dtype": "uint8"}, "uint8 cannot hold 300"),
        ({"to": "c", "fill": 1.5, "dtype": "int32"}, "int32 cannot hold 1.5"),
        ({"to": "c", "fill": 1e5, "dtype": "float16"}, "float16 cannot hold 100000"),
    ],
)
def test_a_rule_that_cannot_do_what_it_says_is_refused(tmp_path, rule, message):
    source = save(tmp_path / "source", {"a": torch.ones(2), "b": torch.full([2], 9.0)})
    recipe = write_recipe(tmp_path / "r.yaml", [{"from": "a", "shape": [2]}, rule])
    assert message in refusal(source, tmp_path, recipe=recipe)


@pytest.mark.parametrize(
    ("case", "changes", "dtype", "message"),
    [
        ("plamo2", {}, "float16", "PLaMo 2 in float16"),
        ("step3p5", {"swiglu_limits": [0, 0, 3, 0, 0]}, None, "only 0 or 7"),
        ("step3p5", {"partial_rotary_factors": [0.25] * 5}, None, "only 0.5 or 1"),
    ],
)
def test_a_model_that_the_engine_refuses_gets_a_warning(tmp_path, case, changes, dtype, message):
    assert message not in str(convert(source_of(case), dry_run=True).warnings)
    assert message in str(convert(variant(case, tmp_path, **changes), dtype=dtype, dry_run=True).warnings)
