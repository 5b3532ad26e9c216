"""Quantised GGUF files, made by llama-quantize or by the gguf package."""

import gguf
import numpy as np
import pytest
import torch
from gguf import GGMLQuantizationType as Type
from gguf import GGUFValueType as Kind
from gguf_tools import CASES, File, official_file
from safetensors.torch import load_file

from weightsmith import InputError, convert, record_golden, verify
from weightsmith.reports.page import render_html
from weightsmith.reports.text import render_text
from weightsmith.verification.lossy.rule import GRIDS, Tally

FILES = {"llama-256": "Q4_K_M", "gemma3": "q8_0", "qwen3-moe": "q8_0"}
Q, UP, GATE = "blk.0.attn_q.weight", "blk.0.ffn_up.weight", "blk.0.ffn_gate.weight"


def official(case):
    return official_file(case, FILES[case])


@pytest.fixture
def file():
    return File.read(official("llama-256"))


@pytest.fixture
def judge(tmp_path):
    def run(file, case="llama-256", **options):
        return verify(file.write(tmp_path / "edited.gguf"), **(options or {"source": CASES / case / "source"}))

    return run


def only(report):
    (finding,) = report.findings
    assert report.verdict == "fail"
    return finding.tensor, finding.fault, finding.confirmed


@pytest.mark.sweep(keep=lambda case: case != "gemma3")  # Each type of file once.
@pytest.mark.parametrize("case", FILES)
def test_an_honest_file_passes_and_reports_what_transformers_measures(case):
    logits = load_file(CASES / case / f"{FILES[case]}.logits.safetensors")
    expected = load_file(CASES / case / "expected.safetensors")
    report = verify(official(case), source=CASES / case / "source", golden=CASES / case / "expected.safetensors")
    assert (report.verdict, report.bit_identical) == ("pass", False)
    p, q = (each["logits"][0].double().log_softmax(-1) for each in (expected, logits))
    assert report.quantization.kl == pytest.approx(float((p.exp() * (p - q)).sum(-1).mean()), rel=1e-2)
    assert report.quantization.top1 == pytest.approx(float((p.argmax(-1) == q.argmax(-1)).float().mean()))
    held = File.read(official(case)).tensors
    assert {t.tensor: t.type for t in report.quantization.tensors} == {
        name: dtype.name for name, (_, dtype) in held.items() if dtype != Type.F32
    }


def test_a_transposed_embedding_that_is_also_the_head_is_named(judge):
    file, name = File.read(official("gemma3")), "token_embd.weight"
    file.put(name, file.values(name).T)
    finding = judge(file, "gemma3").findings[0]
    assert (finding.tensor, finding.fault) == (name, "transposed")


def test_every_form_of_the_report_has_the_tensors(file, judge):
    report, name = judge(file), "blk.0.attn_output.weight"
    right = load_file(next((CASES / "llama-256/source").glob("*.safetensors")))[
        "model.layers.0.self_attn.o_proj.weight"
    ]
    error = float((torch.from_numpy(file.values(name)) - right).norm() / right.float().norm())
    entry = next(each for each in report.to_json()["quantization"]["tensors"] if each["tensor"] == name)
    assert entry == {"tensor": name, "type": "Q4_K", "error": pytest.approx(error, rel=1e-4), "verdict": "pass"}
    assert "Q4_K: " in render_text(report) and "a KL of" in render_text(report)
    assert f"<title>{name}: {error:.2g}</title>" in render_html(report)


def test_without_a_source_only_a_golden_of_the_quantised_weights_passes():
    path, case = official("llama-256"), CASES / "llama-256"
    report = verify(path, golden=case / "expected.safetensors")
    assert (report.verdict, report.findings) == ("inconclusive", ())
    assert "--source" in report.reason
    own = case / "Q4_K_M.logits.safetensors"
    report = verify(path, golden=own)
    assert report.verdict == "pass" and any("--source" in warning for warning in report.warnings)
    assert verify(path, golden=own, source=case / "source").verdict == "pass"
    with pytest.raises(InputError, match="--source"):
        verify(path)


def test_a_recorded_golden_still_judges_what_was_not_quantised(file, judge, tmp_path):
    record_golden(CASES / "llama-256/source", golden := tmp_path / "golden.safetensors")
    assert judge(file, golden=golden).verdict == "inconclusive"
    file.put("output_norm.weight", file.values("output_norm.weight") + 1)
    assert only(judge(file, golden=golden))[:2] == ("output_norm.weight", "offset")


def rows_swapped(file):
    rows = file.tensors[UP][0]
    rows[[5, 200]] = rows[[200, 5]]


def block_zeroed(file):
    file.tensors[UP][0][7] = 0


def scale_doubled(file):
    file.tensors[UP][0][7, :4].view(np.float16)[:] *= 2


def all_scaled(file):
    for row in file.tensors[UP][0]:
        row[:4].view(np.float16)[:] *= 1.1


def not_finite(file):
    file.tensors[UP][0][7, :2] = 0xFF


def copied(file):
    file.tensors[UP] = file.tensors[GATE]


def transposed(file):
    file.put(UP, file.values(UP).T, Type.Q4_0)


def permutation_missed(file):
    rows, dtype = file.tensors[Q]
    file.tensors[Q] = rows.reshape(4, -1, 2, rows.shape[1]).swapaxes(1, 2).reshape(rows.shape), dtype


@pytest.mark.parametrize(
    ("damage", "expected", "words"),
    [
        (rows_swapped, (UP, "exchanged", True), "rows 5 and 200 are swapped"),
        (block_zeroed, (UP, "zeros", True), "row 7, columns 0-255"),
        (scale_doubled, (UP, "scale", True), "is 2 times"),
        (all_scaled, (UP, "scale", True), "1.1 times"),
        (not_finite, (UP, "nan", False), "NaN"),
        (copied, (UP, "duplicate", True), GATE),
        (transposed, (UP, "transposed", True), "transposed"),
        (permutation_missed, (Q, "rope_permutation", True), "was missed"),
    ],
)
def test_a_fault_is_named_under_the_noise(file, judge, damage, expected, words):
    damage(file)
    report = judge(file)
    assert only(report) == expected
    assert words in report.findings[0].explanation


def test_exchanged_tensors_and_experts_are_named(judge):
    file = File.read(official("qwen3-moe"))
    stack = file.tensors["blk.0.ffn_down_exps.weight"][0]
    stack[[2, 10]] = stack[[10, 2]]
    gate, up = "blk.1.ffn_gate_exps.weight", "blk.1.ffn_up_exps.weight"
    file.tensors[gate], file.tensors[up] = file.tensors[up], file.tensors[gate]
    findings = judge(file, "qwen3-moe").findings
    assert [(each.fault, each.confirmed) for each in findings] == [("expert_order", True), *[("exchanged", True)] * 2]
    assert "experts 2,10" in findings[0].explanation
    assert {each.tensor for each in findings[1:]} == {gate, up}


def test_a_norm_and_a_key_are_named_in_a_quantised_file(judge):
    file, norm = File.read(official("gemma3")), "blk.2.post_ffw_norm.weight"
    file.put(norm, file.values(norm) - 1)
    assert only(judge(file, "gemma3")) == (norm, "offset", True)
    del file.keys["gemma3.rope.freq_base_swa"]
    assert [each.tensor for each in judge(file, "gemma3").findings] == ["gemma3.rope.freq_base_swa", norm]


def test_a_fault_may_be_waived_by_its_tensor(file, judge):
    rows_swapped(file)
    report = judge(file, source=CASES / "llama-256/source", allow=[UP])
    assert (report.verdict, [each.tensor for each in report.waived]) == ("pass", [UP])


@pytest.mark.parametrize("case", ["deepseek-v3", "gpt-oss", "qwen3-next", "qwen3.5", "plamo2", "phi3"])
def test_tensors_that_are_turned_or_dealt_out_are_judged_as_they_are_stored(case, judge, tmp_path):
    convert(CASES / case / "source", tmp_path / "plain.gguf")
    file = File.read(tmp_path / "plain.gguf").quantized(Type.Q4_1)
    assert judge(file, case, source=CASES / case / "source", tokens=32).verdict == "pass"
    endings = "attn_k_b", "ffn_up_exps", "ssm_out", "attn_qkv"
    name = next(name for ending in endings for name in file.tensors if f".{ending}.weight" in name)
    file.tensors[name][0][..., 1, :] = 0
    assert only(judge(file, case, source=CASES / case / "source", tokens=32))[:2] == (name, "zeros")


def test_a_type_outside_the_rule_never_passes_unless_its_bytes_prove_it(file, judge):
    right = load_file(next((CASES / "llama-256/source").glob("*.safetensors")))["model.layers.0.mlp.up_proj.weight"]
    file.put(UP, right.float().numpy(), Type.TQ2_0)
    assert judge(file).verdict == "pass"
    file.tensors[UP][0][0, 0] ^= 1
    report = judge(file)
    assert report.verdict == "inconclusive" and "TQ2_0" in report.reason and UP in report.reason
    file.tensors[UP] = np.zeros((256, 36), np.uint8), Type.Q1_0
    assert judge(file).verdict == "inconclusive"


def test_only_a_file_that_names_an_importance_matrix_may_give_up_a_value(file, judge):
    right = load_file(next((CASES / "llama-256/source").glob("*.safetensors")))["model.layers.0.mlp.up_proj.weight"]
    values = right.float().numpy()
    values[0, :32] = values[0, :32].clip(-(limit := np.abs(values[0, :32]).max() * 0.6), limit)
    file.put(UP, values, Type.Q4_0)
    assert "importance matrix could explain" in judge(file).findings[0].explanation
    file.keys["quantize.imatrix.entries_count"] = 7, [Kind.UINT32]
    assert judge(file).verdict == "pass"
    block_zeroed(file)
    assert only(judge(file)) == (UP, "zeros", True)


@pytest.mark.parametrize("name", ["Q8_0", "Q5_0", "Q5_1", "Q4_0", "Q4_1", "MXFP4"])
@pytest.mark.parametrize("size", [1, 1e-6])
def test_the_rule_alone_accepts_honest_rounding_and_sees_weights_that_are_stale(name, size):
    generator = torch.Generator().manual_seed(0)
    right, noise = (torch.randn(64, 256, generator=generator) * size for _ in range(2))

    def holds(values):
        tally = Tally(GRIDS[name])
        tally.add(0, right, torch.from_numpy(gguf.dequantize(gguf.quantize(values.numpy(), Type[name]), Type[name])))
        return tally.holds

    assert holds(right)
    assert size < 1 or not holds(right + 0.01 * noise)


def test_an_unquantised_gguf_serves_as_the_source_and_vouches_for_the_vocabulary(judge):
    source = CASES / "llama/bf16.gguf"
    file = File.read(source).quantized(Type.Q5_1)
    assert judge(file, source=source).verdict == "pass"
    file.keys["tokenizer.ggml.pre"] = "qwen2", [Kind.STRING]
    assert [each.key for each in judge(file, source=source).findings] == ["tokenizer.ggml.pre"]
