"""Draft models: Step-3.5's is run, and those of the families that transformers runs are judged by their weights."""

from pathlib import Path

import pytest
from folder_tools import GOLDEN, config_of, load, rewrite, save, source_of, variant
from safetensors.torch import load_file, save_file

from weightsmith import InputError, convert, record_golden, verify

DEEPSEEK, STEP = "families/deepseek-v3", "step3p5"
VLLMS_LOGITS = Path(__file__).parents[1] / "reference" / "vllm_branches" / "step-draft.safetensors"


def draft_of(source, tmp_path, **options):
    return convert(source, tmp_path / "draft", to="vllm-mtp", **options).out


def change(folder, name, how):
    for file in folder.glob("*.safetensors"):
        rewrite(file, lambda tensors: name in tensors and tensors.update({name: how(tensors[name]).contiguous()}))


def test_steps_draft_gives_vllms_logits(tmp_path):
    draft, golden = draft_of(source_of(STEP), tmp_path), tmp_path / "golden"
    save_file(load_file(GOLDEN / STEP / "expected.safetensors") | load_file(VLLMS_LOGITS), golden)
    (draft / "weightsmith.json").unlink()
    report = verify(draft, golden=golden, layout="vllm-mtp")
    assert (report.verdict, report.relative_error < 2e-5) == ("pass", True)
    change(draft, "model.layers.5.eh_proj.weight", lambda weight: weight.roll(weight.shape[1] // 2, 1))
    (finding,) = verify(draft, golden=golden, layout="vllm-mtp").findings
    assert (finding.tensor, finding.confirmed) == ("model.layers.5.eh_proj.weight", True)


def test_steps_later_drafts_are_judged_by_their_weights(tmp_path):
    def second_draft(tensors):
        first = {name: tensor for name, tensor in tensors.items() if ".layers.5." in name}
        tensors.update({name.replace(".5.", ".6."): -tensor for name, tensor in first.items()})

    config = config_of(source_of(STEP))
    lists = {key: [*own, own[-1]] for key, own in config.items() if isinstance(own, list) and len(own) == 6}
    draft = draft_of(variant(STEP, tmp_path / "source", second_draft, num_nextn_predict_layers=2, **lists), tmp_path)
    report = verify(draft)
    assert report.verdict == "pass"
    assert "the equations of draft layer 6, which was judged by its weights alone" in report.unexercised
    change(draft, "model.layers.6.enorm.weight", lambda weight: weight + 1)
    assert [finding.tensor for finding in verify(draft).findings] == ["model.layers.6.enorm.weight"]


@pytest.mark.parametrize(
    ("case", "name"),
    [
        (DEEPSEEK, "model.layers.2.mtp_block.mlp.experts.routed_experts.w13_weight"),
        ("families/glm4-moe", "model.embed_tokens.weight"),
        ("families/qwen3-next", "model.fc.weight"),
        ("families/qwen3.5", "lm_head.weight"),
    ],
)
def test_a_draft_that_is_not_run(tmp_path, case, name):
    draft = draft_of(source_of(case), tmp_path, tp=2)
    report = verify(draft)
    assert (report.verdict, report.relative_error, report.bit_identical) == ("pass", None, True)
    assert "judged by its weights alone" in report.proves
    change(draft, name, lambda weight: weight * 2)
    assert [finding.tensor for finding in verify(draft).findings] == [name]


def test_a_main_models_logits_vouch_for_the_source_and_not_for_the_draft(tmp_path):
    golden, draft = GOLDEN / DEEPSEEK / "expected.safetensors", draft_of(source_of(DEEPSEEK), tmp_path)
    assert verify(draft, golden=golden).verdict == "pass"
    other = variant(DEEPSEEK, tmp_path / "other", lambda tensors: tensors["model.norm.weight"].mul_(2))
    assert verify(draft, golden=golden, source=other).verdict == "inconclusive"
    (draft / "weightsmith.json").unlink()
    with pytest.raises(InputError, match="has no weights of the draft model"):
        verify(draft, golden=golden, layout="vllm-mtp")


def test_a_source_that_lacks_a_part_of_its_draft(tmp_path):
    lacking = variant(DEEPSEEK, tmp_path / "lacking", lambda tensors: tensors.pop("model.layers.2.hnorm.weight"))
    assert verify(convert(lacking, tmp_path / "main").out).verdict == "pass"
    draft = draft_of(source_of(DEEPSEEK), tmp_path)
    with pytest.raises(InputError, match="lacks some of the draft layers' tensors"):
        verify(draft, source=lacking)


def test_a_draft_without_tables_of_its_own_takes_the_main_models(tmp_path):
    own = ("model.layers.2.embed_tokens.weight", "model.layers.2.shared_head.head.weight")
    tensors = {name: each for name, each in load(source_of("families/glm4-moe")).items() if name not in own}
    source = save(tmp_path / "source", tensors, config_of(source_of("families/glm4-moe")))
    draft = draft_of(source, tmp_path)
    assert verify(draft).verdict == "pass"
    other = variant("families/glm4-moe", tmp_path / "other", lambda tensors: tensors[own[0]].mul_(2))
    assert [finding.tensor for finding in verify(draft, source=other).findings] == ["model.embed_tokens.weight"]


def test_a_golden_serves_the_draft_and_a_published_copy_alike(tmp_path):
    record_golden(source_of(DEEPSEEK), tmp_path / "golden")
    assert verify(draft_of(source_of(DEEPSEEK), tmp_path), golden=tmp_path / "golden").verdict == "pass"
    copy = variant(DEEPSEEK, tmp_path / "copy", lambda tensors: tensors["model.layers.2.enorm.weight"].add_(1))
    assert [f.tensor for f in verify(copy, golden=tmp_path / "golden").findings] == ["model.layers.2.enorm.weight"]


@pytest.mark.parametrize("case", [DEEPSEEK, "families/qwen3.5", STEP])
def test_a_draft_is_not_said_to_lack_the_tensors_that_it_holds(tmp_path, case):
    record_golden(source_of(case), tmp_path / "golden", tokens=8)
    report = verify(draft_of(source_of(case), tmp_path), golden=tmp_path / "golden")
    assert (report.verdict, [warning for warning in report.warnings if "lacks" in warning]) == ("pass", [])
