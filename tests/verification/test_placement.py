"""A layer in the wrong stage, and an expert on the wrong rank, are named."""

import pytest
import torch
from folder_tools import load, rewrite, source_of, variant

from weightsmith import InputError, convert, verify

EXPERTS = "model.layers.2.mlp.experts.routed_experts."
STACKS = (EXPERTS + "w13_weight", EXPERTS + "w2_weight")


def foreign(tmp_path, case, **split):
    """The folder's files in rank order, with no manifest to help."""
    done = convert(source_of(case), tmp_path / "out", **split)
    (done.out / "weightsmith.json").unlink()
    return [done.out / name for name in done.files]


def judged(workshop, files, case, kind, **stated):
    return verify(files[0].parent, layout="vllm", golden=workshop.golden(case, kind), **stated)


@pytest.mark.parametrize("kind", ["recorded", "states", "logits"])
def test_an_expert_on_the_wrong_rank(tmp_path, workshop, kind):
    files = foreign(tmp_path, "qwen3-moe", tp=2, ep=True)
    first, second = (load(file.parent, file.name) for file in files)
    for name in STACKS:
        rewrite(files[0], lambda t, name=name: t[name][2].copy_(second[name][3]))
        rewrite(files[1], lambda t, name=name: t[name][3].copy_(first[name][2]))
    report = judged(workshop, files, "qwen3-moe", kind)
    finding = report.findings[0]
    assert (report.verdict, finding.tensor, finding.fault, finding.confirmed) == (
        "fail",
        STACKS[0],
        "expert_order",
        True,
    )
    assert "expert 2 is on rank 1 instead of 0" in finding.explanation


@pytest.mark.parametrize("kind", ["recorded", "logits"])
def test_a_layer_in_the_wrong_stage(tmp_path, workshop, kind):
    files = foreign(tmp_path, "qwen3-moe", pp=2)
    layer = {name: t for name, t in load(files[0].parent, files[0].name).items() if name.startswith("model.layers.1.")}
    rewrite(files[0], lambda t: [t.pop(name) for name in layer])
    rewrite(files[1], lambda t: t.update(layer))
    report = judged(workshop, files, "qwen3-moe", kind)
    (finding,) = report.findings
    assert (report.verdict, finding.fault, finding.layer, finding.confirmed) == ("fail", "wrong_stage", 1, True)
    assert {finding.tensor, *finding.also} == layer.keys() and "stage 1, and belongs in stage 0" in finding.explanation


@pytest.mark.parametrize(
    ("case", "split", "edit", "tensor", "fault"),
    [
        (
            "qwen3-moe",
            {"tp": 2, "ep": True, "redundant_experts": 2},
            lambda t: t[STACKS[1]][-1].neg_(),
            STACKS[1],
            "replicas_differ",
        ),
        ("qwen3-moe", {"tp": 2, "ep": True}, lambda t: t.pop(STACKS[1]), STACKS[1], "missing"),
        ("qwen3-moe", {"tp": 2, "ep": True}, lambda t: t.update({STACKS[1]: t[STACKS[1]][1:]}), STACKS[1], "shape"),
        ("llama", {"pp": 2}, lambda t: t.pop("lm_head.weight"), "lm_head.weight", "missing"),
        ("llama", {"pp": 2}, lambda t: t["lm_head.weight"][:300].mul_(1.5), "lm_head.weight", "tied_head"),
        (
            "llama",
            {"pp": 2},
            lambda t: t.update({"model.embed_tokens.weight": t["lm_head.weight"].clone()}),
            "model.embed_tokens.weight",
            "wrong_stage",
        ),
        ("llama", {"pp": 2}, lambda t: t.update({"stray": torch.ones(1)}), "stray", "extra"),
    ],
)
def test_a_fault_on_the_last_rank_alone(tmp_path, workshop, case, split, edit, tensor, fault):
    files = foreign(tmp_path, case, **split)
    rewrite(files[-1], edit)
    report = judged(workshop, files, case, "logits")
    assert report.verdict == "fail" and (tensor, fault) in [(f.tensor, f.fault) for f in report.findings]


def test_experts_that_were_never_cut_do_not_pass_as_spare_copies(tmp_path, workshop):
    whole = load(convert(source_of("qwen3-moe"), tmp_path / "whole").out)
    files = foreign(tmp_path, "qwen3-moe", tp=2)
    for file in files:
        rewrite(file, lambda t: t.update({name: whole[name] for name in t if "routed_experts" in name}))
    assert judged(workshop, files, "qwen3-moe", "recorded").suspects[0]["fault"] == "shape"


def test_a_split_that_is_stated_is_the_one_that_is_checked(tmp_path, workshop):
    files = foreign(tmp_path, "qwen3-moe", tp=2)
    assert judged(workshop, files, "qwen3-moe", "recorded", ep=True).suspects[0]["fault"] == "shape"


def test_stages_that_the_engine_cannot_load_are_not_judged(tmp_path, workshop):
    (file,) = foreign(tmp_path, "aliceai")
    for stage in (0, 1):
        file.with_name(f"model-pp-{stage}-tp-0-part-0.safetensors").write_bytes(file.read_bytes())
    file.unlink()
    with pytest.raises(InputError, match="vLLM has no pipeline parallelism for AliceAI"):
        judged(workshop, [file], "aliceai", "logits")
    with pytest.raises(InputError, match="--ep describes files for ranks"):
        verify(variant("llama", tmp_path / "dense"), golden=workshop.golden("llama"), ep=True)
