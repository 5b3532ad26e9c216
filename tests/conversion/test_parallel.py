"""Pipeline stages and expert parallelism. `check golden` holds the bytes to vLLM's own; these go round that."""

import json
import re

import pytest
import torch
from folder_tools import GOLDEN, assert_same_bits, load, rewrite, save, source_of

from weightsmith import InputError, convert, inspect, synth, verify

SPLITS = [
    (file.parent.name, {key: target[key] for key in ("tp", "pp", "ep", "redundant_experts") if key in target})
    for file in sorted(GOLDEN.glob("*/targets.json"))
    for target in json.loads(file.read_text())["targets"].values()
    if target.keys() & {"pp", "ep"}
]
SPLITS += [
    ("qwen3-moe", {"tp": 2, "pp": 2, "ep": True, "redundant_experts": 14}),
    ("step3p5-fp8", {"tp": 2, "ep": True, "redundant_experts": 2}),
    ("step3p5-nvfp4", {"tp": 2, "ep": True}),
    ("mimo", {"tp": 2, "pp": 3}),
]
W13 = "model.layers.2.mlp.experts.routed_experts.w13_weight"
SPARE = {"tp": 2, "ep": True, "redundant_experts": 2}


@pytest.mark.parametrize(("case", "split"), SPLITS)
def test_it_verifies_and_converts_back_with_or_without_its_manifest(tmp_path, case, split):
    done = convert(source_of(case), tmp_path / "out", **split)
    dropped = {name for names in done.dropped.values() for name in names}
    expected = {name: tensor for name, tensor in load(source_of(case)).items() if name not in dropped}
    assert inspect(done.out, digests=True).exit_code == 0
    assert_same_bits(load(convert(done.out, tmp_path / "back", to="hf").out), expected)
    (done.out / "weightsmith.json").unlink()
    stated = {key: value for key, value in split.items() if key != "tp"}
    golden = GOLDEN / case / "expected.safetensors"
    assert verify(done.out, layout="vllm", golden=golden, **stated).verdict == "pass"
    bare = convert(done.out, tmp_path / "bare", from_layout="vllm", to="hf", **stated).out
    assert verify(bare, golden=golden).findings == verify(tmp_path / "back", golden=golden).findings


def test_whole_experts_are_recognised_and_said_to_be(tmp_path):
    out = convert(source_of("qwen3-moe"), tmp_path / "out", **SPARE).out
    (out / "weightsmith.json").unlink()
    back = convert(out, tmp_path / "back", from_layout="vllm", to="hf")
    assert_same_bits(load(back.out), load(source_of("qwen3-moe")))
    report = verify(out, layout="vllm", golden=GOLDEN / "qwen3-moe/expected.safetensors")
    assert report.verdict == "pass"
    assert all("--tp 2 --ep --redundant-experts 2" in " ".join(said) for said in (back.notes, report.warnings))


def tiny(tmp_path, architecture, **changes):
    config = {"architectures": [architecture], "vocab_size": 100, "hidden_size": 64, "intermediate_size": 32}
    config |= {"num_hidden_layers": 4, "num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 32}
    return synth(save(tmp_path, {}, config | changes) / "config.json", tmp_path / "source").out


@pytest.mark.parametrize("tied", [True, False])
@pytest.mark.parametrize("family", ["Llama", "Mistral", "Qwen2", "Qwen3", "Qwen3Moe", "MiMo"])
def test_three_stages_hold_what_they_hold_in_vllm(tmp_path, family, tied):
    """As vLLM 0.35.0 held these very configs."""
    experts = {"num_experts": 6, "num_experts_per_tok": 2, "moe_intermediate_size": 30} if "Moe" in family else {}
    source = tiny(tmp_path, f"{family}ForCausalLM", tie_word_embeddings=tied, **experts)
    done = convert(source, tmp_path / "out", pp=3)
    held = [
        {re.sub(r"^model\.|(?<=\d)\..*|\.weight", "", name) for name in load(done.out, file)} for file in done.files
    ]
    assert held == [{"embed_tokens", "layers.0"}, {"layers.1", "layers.2"}, {"layers.3", "norm", "lm_head"}]
    assert verify(done.out, tokens=8).verdict == "pass"


def test_experts_that_do_not_divide_go_first_to_the_first_ranks(tmp_path):
    """As vLLM 0.35.0 held this config. The experts' width does not divide either, and need not."""
    source = tiny(tmp_path, "Qwen3MoeForCausalLM", num_experts=6, num_experts_per_tok=2, moe_intermediate_size=30)
    done = convert(source, tmp_path / "out", tp=4, ep=True)
    assert [load(done.out, file)[W13].shape for file in done.files] == [(count, 60, 64) for count in (2, 2, 1, 1)]
    assert torch.equal(
        load(done.out, done.files[2])[W13][0, 30:], load(source)["model.layers.2.mlp.experts.4.up_proj.weight"]
    )
    assert verify(done.out, tokens=8).verdict == "pass"
    assert_same_bits(load(convert(done.out, tmp_path / "back", to="hf").out), load(source))


def test_the_serve_line_carries_the_flags(tmp_path):
    line = convert(source_of("qwen3-moe"), "out", pp=2, dry_run=True, **SPARE).serve
    assert line == (
        "vllm serve out --load-format sharded_state --tensor-parallel-size 2 --pipeline-parallel-size 2 "
        "--enable-expert-parallel --enable-eplb --eplb-config.num_redundant_experts 2 --moe-backend triton"
    )
    assert convert(source_of("mimo"), "out", dry_run=True).serve.endswith(
        "--tensor-parallel-size 1 --trust-remote-code"
    )


@pytest.mark.parametrize(
    ("case", "options", "reason"),
    [
        ("aliceai", {"pp": 2}, "vLLM has no pipeline parallelism for AliceAI"),
        ("plamo2", {"pp": 2}, "has not been checked for this one"),
        ("mimo", {"pp": 2, "to": "vllm-mtp"}, "has not been checked for this one"),
        ("llama", {"pp": 3}, "need at least as many layers"),
        ("qwen3-moe", {"pp": 3}, "stage 1 of 3 would have none"),
        ("llama", {"tp": 2, "ep": True}, "places none for this model"),
        ("qwen3-moe", {"tp": 2, "redundant_experts": 2}, "add --ep"),
        ("qwen3-moe", {"ep": True, "redundant_experts": 2}, "only over several ranks"),
        ("qwen3-moe", SPARE | {"redundant_experts": 3}, "--redundant-experts 4 would do"),
        ("llama", {"pp": 0}, "--pp: expected 1 to"),
        ("llama", {"pp": 2, "to": "hf"}, "--pp: the hf layout is not split"),
    ],
)
def test_what_cannot_be_loaded_is_refused_with_the_reason(case, options, reason):
    with pytest.raises(InputError, match=reason):
        convert(source_of(case), dry_run=True, **options)


@pytest.mark.parametrize(
    ("case", "split", "edit", "reason"),
    [
        ("qwen3-moe", SPARE, lambda t: t[W13][-1].neg_(), "its spare experts must equal"),
        ("llama", {"pp": 2}, lambda t: t["lm_head.weight"][0].neg_(), "its copies must agree"),
        (
            "llama",
            {"pp": 2},
            lambda t: t.update({"model.layers.0.input_layernorm.weight": torch.ones(96)}),
            "model.layers.0.input_layernorm.weight: is in stage 1, and belongs in 0",
        ),
    ],
)
def test_converting_back_loses_nothing_silently(tmp_path, case, split, edit, reason):
    done = convert(source_of(case), tmp_path / "out", **split)
    rewrite(done.out / done.files[-1], edit)
    with pytest.raises(InputError, match=reason):
        convert(done.out, tmp_path / "back", to="hf")


def test_a_folder_with_a_lost_or_a_stale_file_is_refused(tmp_path):
    done = convert(source_of("llama"), tmp_path / "out", tp=2, pp=2)
    files = [done.out / name for name in done.files]
    files[3].rename(stale := done.out / "model-rank-0-part-0.safetensors")
    for reason, mend in (
        ("two ways to split", stale.unlink),
        ("Copy model-pp-1-tp-1-part-", files[2].unlink),
        ("no second stage", lambda: None),
    ):
        with pytest.raises(InputError, match=reason):
            inspect(done.out)
        mend()


def test_options_that_contradict_the_folder_are_refused(tmp_path):
    out = convert(source_of("qwen3-moe"), tmp_path / "out", tp=2).out
    for options, reason in (({"ep": True}, "written with --tp 2, not"), ({"pp": 2}, "its files are for 1")):
        with pytest.raises(InputError, match=reason):
            verify(out, **options)
