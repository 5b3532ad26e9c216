"""Ties, casts and narrow goldens are not faults, and do not hide faults either."""

import json
import shutil

import pytest
import torch
import transformers
from folder_tools import GOLDEN, config_of, rewrite, source_of, variant
from safetensors.torch import load_file, save_file

from weightsmith import synth, verify
from weightsmith.conversion.api import convert
from weightsmith.reference import blocks
from weightsmith.verification.record import record_golden

ROUTER = "model.layers.0.mlp.gate.weight"
IDS = torch.arange(3, 43).view(1, 40)


def logits_of(folder, dtype=torch.float32):
    with torch.no_grad():
        return transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=dtype)(IDS).logits


def finer(tensors):
    """Gives the weights more bits than bfloat16 has."""
    torch.manual_seed(0)
    tensors.update({name: w.float() * (1 + torch.randn(w.shape) / 100) for name, w in tensors.items()})


def test_a_near_tie_follows_our_golden_and_is_inconclusive_with_logits(tmp_path):
    def tied(nudge):
        """Experts 0 and 1 score alike to the last bits, and the nudge decides between them."""

        def edit(tensors):
            router = tensors[ROUTER] = tensors[ROUTER].float()
            router[1] = router[0] * (1 + nudge)

        return variant("qwen3-moe", tmp_path / str(nudge), edit)

    one, other = tied(1e-6), tied(-1e-6)
    assert (logits_of(one) - logits_of(other)).abs().max() > 0.01
    for oracle in ("transformers", "reference"):
        record_golden(one, tmp_path / "ours", tokens=IDS[0].tolist(), oracle=oracle)
        report = verify(other, golden=tmp_path / "ours")
        assert (report.suspects[0]["fault"], report.relative_error < 1e-5) == ("bits", True)
    save_file({"input_ids": IDS, "logits": logits_of(one)}, tmp_path / "logits")
    report = verify(other, golden=tmp_path / "logits")
    assert (report.exit_code, "near-tie" in report.reason) == (2, True)


@pytest.mark.sweep(keep=lambda case: case != "step3p5")
@pytest.mark.parametrize(
    ("case", "layout"), [("plamo2", "vllm"), ("plamo2", "hf"), ("step3p5", "vllm"), ("llama", "vllm")]
)
def test_a_cast_keeps_the_tight_tolerance(tmp_path, case, layout):
    source = variant(case, tmp_path / "source", finer, torch_dtype="float32")
    if layout == "hf":
        convert(source, tmp_path / "engine")
        source = tmp_path / "engine"
    convert(source, tmp_path / "out", to=layout, dtype="bfloat16")
    report = verify(tmp_path / "out", tokens=16)
    assert (report.verdict, report.tolerance) == ("pass", 1e-4)
    (tmp_path / "out/weightsmith.json").unlink()
    options = {"source": source, "layout": layout, "tokens": 16}
    assert verify(tmp_path / "out", dtype="bf16", **options).verdict == "pass"
    assert {finding.fault for finding in verify(tmp_path / "out", **options).findings} == {"narrowed"}


@pytest.mark.parametrize("kind", ["recorded", "states"])
def test_a_golden_of_the_uncast_source_needs_that_source(tmp_path, workshop, kind):
    out, golden = tmp_path / "out", workshop.golden("plamo2", kind)
    convert(source_of("plamo2"), out, dtype="bfloat16")
    assert verify(out, golden=golden).verdict == "pass"
    (out / "weightsmith.json").unlink()
    assert verify(out, golden=golden, layout="vllm", dtype="bfloat16").verdict == "inconclusive"
    record_golden(source_of("plamo2"), tmp_path / "cast", dtype="bfloat16", tokens=16)
    assert verify(out, golden=tmp_path / "cast", layout="vllm").verdict == "pass"


def test_a_cast_that_the_recipe_has_no_part_in_is_no_alarm_either(tmp_path):
    source = variant("qwen2", tmp_path / "source", finer, torch_dtype="float32")
    save_file({"input_ids": IDS, "logits": logits_of(source)}, tmp_path / "golden")
    convert(source, tmp_path / "out", dtype="bfloat16")
    assert verify(tmp_path / "out", golden=tmp_path / "golden").verdict == "pass"


@pytest.mark.usefixtures("verdict_only")
@pytest.mark.parametrize("form", ["logits", "widened", "logprobs"])
def test_a_bfloat16_golden_gets_the_tolerance_of_its_precision(tmp_path, workshop, form):
    logits = logits_of(source_of("qwen2"), torch.bfloat16)
    values = {"logits": logits, "widened": logits.float(), "logprobs": logits.float().log_softmax(-1)}[form]
    save_file({"input_ids": IDS, form.replace("widened", "logits"): values}, tmp_path / "golden")

    def verdict(factor):
        folder = workshop.copy("qwen2", lambda t: t["model.layers.1.mlp.down_proj.weight"].mul_(factor))
        report = verify(folder, golden=tmp_path / "golden", layout="vllm")
        assert "weaker" in report.warnings[0]
        assert 1e-2 < report.tolerance < 5e-2
        return report.verdict

    assert [verdict(1), verdict(1.06), verdict(2)] == ["pass", "inconclusive", "fail"]


@pytest.mark.usefixtures("verdict_only")
def test_a_last_state_taken_after_the_final_norm_is_only_a_warning(tmp_path):
    expected = load_file(GOLDEN / "llama/expected.safetensors")
    save_file(expected | {"hidden.1": expected["hidden.1"] * 3}, tmp_path / "golden")
    report = verify(source_of("llama"), golden=tmp_path / "golden")
    assert (report.verdict, "final norm" in report.warnings[0]) == ("pass", True)
    rewrite(tmp_path / "golden", lambda t: t["hidden.0"].mul_(2.5))
    assert verify(source_of("llama"), golden=tmp_path / "golden").verdict == "fail"


@pytest.mark.usefixtures("verdict_only")
def test_a_last_state_that_differs_only_where_no_logits_vouch_for_it_fails(tmp_path):
    expected = load_file(GOLDEN / "llama/expected.safetensors")
    expected["logits"][:, 5] = -torch.inf
    expected["hidden.1"][:, 5] *= 3
    save_file(expected, tmp_path / "golden")
    assert verify(source_of("llama"), golden=tmp_path / "golden").verdict == "fail"


def test_a_model_that_amplifies_rounding_passes_a_golden_with_other_rounding(tmp_path, monkeypatch):
    sizes = {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 32, "head_dim": 16, "rope_scaling": None}
    (tmp_path / "config.json").write_text(json.dumps(config_of(source_of("llama")) | sizes))
    synth(tmp_path / "config.json", tmp_path / "source", dtype="float32")
    rewrite(
        tmp_path / "source/model.safetensors", lambda t: [t[n].mul_(2.5) for n in t if "q_proj" in n or "k_proj" in n]
    )
    record_golden(tmp_path / "source", tmp_path / "golden", oracle="transformers")
    monkeypatch.setattr(blocks, "silu", lambda x: (x.double() * x.double().sigmoid()).float())  # As another processor.
    report = verify(tmp_path / "source", golden=tmp_path / "golden")
    assert (report.verdict, report.relative_error > report.tolerance) == ("pass", True)
    assert "amplifies" in report.warnings[-1]
    tokens = torch.randint(sizes["hidden_size"], (1, 256), generator=torch.Generator().manual_seed(0))
    logits = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "source")(tokens).logits.detach()
    save_file({"input_ids": tokens, "logits": logits}, tmp_path / "engine")
    report = verify(tmp_path / "source", golden=tmp_path / "engine")
    assert (report.verdict, "amplifies" in report.reason) == ("inconclusive", True)


def test_other_equations_are_not_taken_for_amplified_rounding(tmp_path, monkeypatch):
    record_golden(source_of("llama"), tmp_path / "golden", oracle="transformers", tokens=16)
    silu = torch.nn.functional.silu
    monkeypatch.setattr(blocks, "silu", lambda x, **options: silu(x) * 1.0005)
    report = verify(source_of("llama"), golden=tmp_path / "golden")
    assert (report.verdict, "from layer 0, mlp on" in report.reason) == ("inconclusive", True)


@pytest.mark.parametrize(("nudge", "verdict"), [(0, "pass"), (1e-6, "fail")])
def test_gains_near_zero_survive_a_format_that_adds_one(tmp_path, nudge, verdict):
    def shrink(by):
        return lambda t: t.update(
            {n: v.float() * 1e-4 + by for n, v in t.items() if n.endswith("input_layernorm.weight")}
        )

    sources = [shutil.copytree(source_of("gguf/gemma3"), tmp_path / name) for name in ("written", "judged")]
    for source, by in zip(sources, (nudge, 0), strict=True):
        rewrite(source / "model.safetensors", shrink(by))
    out = convert(sources[0], tmp_path / "model.gguf").out
    assert verify(out, source=sources[1], weights_only=True).verdict == verdict
