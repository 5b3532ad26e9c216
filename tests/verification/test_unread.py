"""Tensors that no equation reads: draft layers, towers and strays."""

import pytest
import torch
import transformers
import yaml
from folder_tools import GOLDEN, config_of, load, save, variant

from weightsmith import convert, record_golden, show_recipe, verify

DRAFT, TOWER = "model.layers.2.eh_proj.weight", "vision_tower.proj.weight"
LOGITS = GOLDEN / "llama/expected.safetensors"


def folder(path, edit=None, **config):
    def add(tensors):
        tensors.update({name: torch.linspace(-1, 1, 24).view(4, 6) for name in (DRAFT, TOWER)})
        if edit:
            edit(tensors)

    return variant("llama", path, add, **{"num_nextn_predict_layers": 1, **config})


@pytest.fixture(scope="module")
def golden(tmp_path_factory):
    root = tmp_path_factory.mktemp("unread")
    return record_golden(folder(root / "source"), root / "golden", tokens=4).file


def renumber(tensors):
    tensors[DRAFT.replace(".2.", ".3.")] = tensors.pop(DRAFT)


@pytest.mark.parametrize(
    ("edit", "faults"),
    [
        (None, {}),
        (lambda t: t.update({DRAFT: t[DRAFT].double()}), {}),
        (lambda t: t[DRAFT].view(torch.int32)[1, 1].add_(1), {DRAFT: "unknown"}),
        (lambda t: t[TOWER].neg_(), {TOWER: "unknown"}),
        (lambda t: t[DRAFT].fill_(torch.nan), {DRAFT: "nan"}),
        (lambda t: t.update({DRAFT: t[DRAFT].view(6, 4)}), {DRAFT: "shape"}),
        (lambda t: t.pop(DRAFT), {DRAFT: "missing"}),
        (lambda t: t.pop(TOWER), {TOWER: "missing"}),
        (lambda t: t.update({"model.layers.2.new": torch.ones(1)}), {"model.layers.2.new": "extra"}),
        (renumber, {DRAFT: "missing", DRAFT.replace(".2.", ".3."): "extra"}),
    ],
)
def test_they_are_compared_exactly(golden, tmp_path, edit, faults):
    report = verify(folder(tmp_path, edit), golden=golden)
    assert (report.exit_code, {f.tensor: f.fault for f in report.findings}) == (bool(faults), faults)


def test_a_draft_may_be_withdrawn_but_not_multiplied(golden, tmp_path):
    report = verify(folder(tmp_path, lambda t: t.pop(DRAFT), num_nextn_predict_layers=0), golden=golden)
    assert report.verdict == "pass" and any(DRAFT in warning for warning in report.warnings)
    (finding,) = verify(folder(tmp_path, num_nextn_predict_layers=2), golden=golden).findings
    assert finding.key == "num_nextn_predict_layers"


def test_beside_logits_they_are_listed_and_must_be_finite(tmp_path):
    report = verify(folder(tmp_path, lambda t: t.pop(TOWER)), golden=LOGITS)
    assert report.verdict == "pass" and any(DRAFT in gap for gap in report.unexercised)
    report = verify(folder(tmp_path, lambda t: (t.pop(TOWER), t[DRAFT].fill_(torch.inf))), golden=LOGITS)
    assert report.suspects[0] == {"tensor": DRAFT, "fault": "nan", "confirmed": False}


def test_a_cast_rounds_them_too_and_a_manifest_excuses_nothing_silently(tmp_path):
    source = folder(tmp_path / "source", lambda t: t.pop(TOWER))
    convert(source, tmp_path / "narrow", to="hf", dtype="float16")
    assert verify(tmp_path / "narrow", tokens=4).verdict == "pass"
    source = variant(
        "llama", tmp_path / "biased", lambda t: t.update({"model.layers.0.self_attn.q_proj.bias": torch.ones(2)})
    )
    recipe = yaml.safe_load(next(iter(show_recipe("llama-vllm").values())))
    recipe["rules"].append({"drop": "**.q_proj.bias", "why": "unused"})
    (tmp_path / "recipe.yaml").write_text(yaml.safe_dump(recipe, sort_keys=False))
    convert(source, tmp_path / "engine", recipe=tmp_path / "recipe.yaml")
    report = verify(tmp_path / "engine", tokens=4)
    assert report.verdict == "pass" and any("q_proj.bias" in warning for warning in report.warnings)


def test_what_transformers_passes_over_is_compared(tmp_path):
    sizes = {"vocab_size": 64, "hidden_size": 16, "intermediate_size": 24, "num_attention_heads": 2, "head_dim": 8}
    sizes |= {"num_hidden_layers": 1, "num_key_value_heads": 1, "n_routed_experts": 4, "num_experts_per_tok": 2}
    config = transformers.Glm4MoeConfig(**sizes, moe_intermediate_size=8, first_k_dense_replace=0)
    transformers.Glm4MoeForCausalLM(config).save_pretrained(tmp_path / "saved")
    tensors, config = load(tmp_path / "saved"), config_of(tmp_path / "saved") | {"num_nextn_predict_layers": 1}
    tensors |= {name.replace("layers.0", "layers.1"): value for name, value in tensors.items()}
    source, expert = save(tmp_path / "source", tensors, config), "model.layers.1.mlp.experts.2.up_proj.weight"
    assert verify(save(tmp_path / "copy", tensors, config), source=source, tokens=4).verdict == "pass"
    report = verify(save(tmp_path / "copy", tensors | {expert: -tensors[expert]}, config), source=source, tokens=4)
    assert [finding.tensor for finding in report.findings] == [expert]
