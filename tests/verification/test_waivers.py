"""`allow` waives what it names, lists it, and hides nothing else."""

import pytest
import torch
import yaml
from folder_tools import GOLDEN, source_of, variant

from weightsmith import InputError, check, verify
from weightsmith.gate import rendering
from weightsmith.reports.page import render_html
from weightsmith.reports.text import render_text

DOWN, UP = "model.layers.0.mlp.down_proj.weight", "model.layers.1.mlp.up_proj.weight"


def doubled(*names):
    return lambda tensors: tensors.update({name: tensors[name] * 2 for name in names})


def more_tokens(tensors):
    for name in ("model.embed_tokens.weight", "lm_head.weight"):
        tensors[name] = torch.cat([tensors[name], tensors[name][:200]])


@pytest.mark.parametrize(
    ("edit", "config", "allow", "left"),
    [
        (doubled(DOWN), {}, [DOWN], []),
        (doubled(DOWN, UP), {}, ["model.layers.*.mlp.**"], []),
        (doubled(DOWN, UP), {}, [DOWN], [UP]),
        (lambda t: t[DOWN].fill_(torch.nan), {}, [DOWN], [DOWN]),
        (None, {"rope_theta": 5.0}, ["rope_theta"], []),
        (None, {"rope_theta": 5.0, "custom": {"a": 1}}, ["config.json"], []),
        (None, {"rope_theta": 5.0, "custom": {"a": 1}}, ["custom"], ["rope_theta"]),
        (None, {"rope_theta": 5.0, "custom": {"a": 1}}, ["rope_theta"], ["custom.a"]),
        (None, {"tie_word_embeddings": True}, ["tie_word_embeddings"], ["lm_head.weight"]),
        (doubled(UP), {"rope_theta": 5.0}, ["rope_theta"], [UP]),
        (more_tokens, {"vocab_size": 520}, ["vocab_size", "model.embed_tokens.weight", "lm_head.weight"], []),
        (more_tokens, {"vocab_size": 520}, ["vocab_size", "model.embed_tokens.weight"], ["lm_head.weight"]),
    ],
)
def test_only_what_is_named_is_waived(workshop, tmp_path, edit, config, allow, left):
    folder = variant("qwen2", tmp_path, edit, **config)
    report = verify(folder, golden=workshop.golden("qwen2"), allow=allow)
    assert (report.exit_code, [finding.key or finding.tensor for finding in report.findings]) == (len(left), left)
    assert report.waived or left == [DOWN]
    assert verify(folder, golden=workshop.golden("qwen2")).verdict == "fail"


def test_a_part_of_a_fused_tensor_is_waived_alone(workshop):
    fused, gate = UP.replace("up", "gate_up"), UP.replace("up", "gate")
    folder = workshop.copy("qwen2", doubled(fused))
    verdicts = [
        verify(folder, golden=workshop.golden("qwen2"), layout="vllm", allow=allow).verdict
        for allow in ([UP], [UP, gate], [fused])
    ]
    assert verdicts == ["fail", "pass", "pass"]


def test_logits_need_the_source_to_honour_a_waiver(tmp_path):
    folder, golden = variant("qwen2", tmp_path, doubled(DOWN)), GOLDEN / "qwen2/expected.safetensors"
    assert verify(folder, golden=golden, allow=[DOWN]).verdict == "fail"
    assert verify(folder, golden=golden, allow=[DOWN], source=source_of("qwen2")).verdict == "pass"


def test_every_report_lists_what_was_waived(workshop, tmp_path):
    variant("qwen2", tmp_path / "out", doubled(DOWN))
    case = {"converted": "out", "golden": str(workshop.golden("qwen2")), "allow": [DOWN, "misspelt"]}
    (tmp_path / "list.yaml").write_text(yaml.safe_dump({"format": 1, "cases": [case]}))
    result = check(tmp_path / "list.yaml")
    (report,) = result.cases[0].reports
    assert (result.status, report.to_json()["waived"][0]["tensor"], report.bit_identical) == ("pass", DOWN, False)
    assert "--allow misspelt names nothing that differs." in report.warnings
    pages = [render(result) for render in (rendering.render_text, rendering.render_markdown, rendering.render_junit)]
    assert all(f"{DOWN}: differs" in page for page in (*pages, render_text(report), render_html(report)))


@pytest.mark.parametrize("pattern", ["", "**", "a**"])
def test_a_pattern_must_name_something(pattern):
    with pytest.raises(InputError, match="--allow"):
        verify(source_of("qwen2"), golden=GOLDEN / "qwen2/expected.safetensors", allow=[pattern])
