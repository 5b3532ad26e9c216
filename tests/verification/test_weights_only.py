"""`verify --weights-only`, and the comparison of bits that every run beside a source begins with."""

import shutil

import pytest
import torch
from folder_tools import GOLDEN, rewrite, source_of, variant

from weightsmith import InputError, convert, verify
from weightsmith.verification import identity
from weightsmith.verification.evidence import fingerprints
from weightsmith.verification.running import Pass

FUSED, DOWN = "model.layers.1.mlp.gate_up_proj.weight", "model.layers.1.mlp.down_proj.weight"


@pytest.fixture(autouse=True)
def nothing_runs_and_pieces_are_small(monkeypatch):
    run = Pass.run
    monkeypatch.setattr(Pass, "run", lambda self, *more: pytest.fail("it ran") if self.programs else run(self, *more))
    monkeypatch.setattr(identity, "_PIECE_BYTES", 1000)
    monkeypatch.setattr(identity, "_BATCH_BYTES", 50_000)


def judge(folder, case="llama", **options):
    return verify(folder, **{"source": source_of(case), "layout": "vllm", "weights_only": True} | options)


@pytest.mark.parametrize(("case", "tp"), [("llama", 2), ("qwen3-moe", 2), ("plamo2", 1), ("families/gpt2", 1)])
def test_a_conversion_passes_and_the_report_says_what_was_left_out(workshop, case, tp):
    report = judge(workshop.copy(case, tp=tp), case)
    assert (report.verdict, report.weights_only, report.relative_error) == ("pass", True, None)
    assert "No forward pass" in report.proves and any("--weights-only" in gap for gap in report.unexercised)
    assert (report.source, report.golden) == (str(source_of(case)), None)


@pytest.mark.parametrize("options", [{"tp": 2}, {"dtype": "float16"}, {"dtype": "float32"}, {"to": "hf"}])
def test_equal_matrices_are_read_once_and_never_projected(tmp_path, monkeypatch, options):
    convert(source_of("llama"), tmp_path / "out", **options)
    summarise, shapes = fingerprints.summarise, set()
    monkeypatch.setattr(fingerprints, "summarise", lambda w, *more: shapes.add(len(w.shape)) or summarise(w, *more))
    report = verify(tmp_path / "out", weights_only=True)
    assert (report.verdict, report.bit_identical, shapes) == ("pass", True, {1})


def last_bit(tensors):
    tensors[DOWN].view(torch.uint8)[-1, -tensors[DOWN].itemsize] ^= 1


@pytest.mark.parametrize(
    ("edit", "tensor", "fault"),
    [
        (lambda t: t.update({FUSED: t[FUSED].roll(len(t[FUSED]) // 2, 0)}), FUSED, "parts_swapped"),
        (lambda t: t.pop(DOWN), DOWN, "missing"),
        (lambda t: t["model.norm.weight"].add_(1), "model.norm.weight", "offset"),
        (last_bit, DOWN, None),
    ],
)
def test_a_fault_is_named(workshop, edit, tensor, fault):
    (finding,) = judge(workshop.copy("llama", edit)).findings
    assert finding.tensor == tensor and fault in (None, finding.fault)


def test_a_bit_on_the_last_rank_fails(workshop):
    assert judge(workshop.copy("llama", last_bit, tp=2, rank=1)).verdict == "fail"


def test_a_setting_fails_though_every_weight_agrees(workshop):
    (finding,) = judge(workshop.copy("llama", config={"rms_norm_eps": 1e-3})).findings
    assert (finding.tensor, finding.key) == ("config.json", "rms_norm_eps")


def test_a_cast_that_was_not_declared_fails(tmp_path):
    source = variant("llama", tmp_path / "wide", lambda t: t.update({n: v.float() * 1.001 for n, v in t.items()}))
    convert(source, tmp_path / "out", dtype="bfloat16")
    (tmp_path / "out/weightsmith.json").unlink()
    verdicts = [judge(tmp_path / "out", source=source, dtype=dtype).verdict for dtype in (None, "bfloat16")]
    assert verdicts == ["fail", "pass"]


@pytest.mark.parametrize("value", [torch.nan, torch.inf, -torch.inf])
def test_a_value_that_is_not_finite_on_both_sides_is_no_pass(tmp_path, value):
    source = variant("llama", tmp_path / "source", lambda tensors: tensors[DOWN][-1, -1].fill_(value))
    with pytest.raises(InputError, match="NaN or infinity"):
        judge(shutil.copytree(source, tmp_path / "copy"), source=source, layout="hf")


def test_our_golden_serves_and_one_of_logits_does_not(workshop, monkeypatch):
    with pytest.raises(InputError, match="--source"):
        judge(workshop.copy("llama"), golden=GOLDEN / "llama/expected.safetensors")
    monkeypatch.undo()
    golden = workshop.golden("llama")
    verdicts = [judge(workshop.copy("llama", edit), source=None, golden=golden).verdict for edit in (None, last_bit)]
    assert verdicts == ["pass", "fail"]


@pytest.mark.parametrize(("name", "options"), [("a.gguf", {"quantize": "q8_0"}), ("b.gguf", {}), ("c", {"to": "mlx"})])
def test_other_formats_are_judged_too(tmp_path, name, options):
    source = source_of("gguf/llama")
    convert(source, tmp_path / name, **options)
    report = verify(tmp_path / name, weights_only=True)
    assert report.verdict == "pass" and "logits" not in report.proves
    other = shutil.copytree(source, tmp_path / "other")
    rewrite(other / "model.safetensors", lambda tensors: tensors[DOWN][3].zero_())
    assert verify(tmp_path / name, source=other, weights_only=True).verdict == "fail"


def test_a_source_may_be_given_its_layout(workshop):
    ranks = workshop.copy("llama", tp=2)
    with pytest.raises(InputError, match="--source-layout"):
        judge(source_of("llama"), source=ranks, layout="hf")
    assert judge(source_of("llama"), source=ranks, layout="hf", source_layout="vllm").verdict == "pass"


@pytest.mark.sweep
def test_ray_finds_what_threads_find(workshop):
    reports = [judge(workshop.copy("llama", edit, tp=2, rank=1), ray="local") for edit in (None, last_bit)]
    assert [[finding.tensor for finding in report.findings] for report in reports] == [[], [DOWN]]
