"""Whose results count, for each kind of golden, cast and source. A wrong choice here is a false pass."""

import shutil

import pytest
import torch
import transformers
from folder_tools import config_of, load, rewrite, save, source_of, variant
from safetensors.torch import load_file, save_file

from weightsmith import convert, record_golden, verify
from weightsmith.reference.decoder import Defaults
from weightsmith.reference.families import qwen

CASE, DOWN, EMBEDDING = "qwen2", "model.layers.1.mlp.down_proj.weight", "model.embed_tokens.weight"


def off_the_grid(tensors):
    """Float32 values, so that a cast rounds them."""
    torch.manual_seed(0)
    tensors.update({name: t.float() * (1 + torch.randn(t.shape) / 100) for name, t in sorted(tensors.items())})


@pytest.fixture(scope="module")
def goldens(tmp_path_factory):
    """The true source, with our golden, and logits in float32 and in bfloat16 from transformers."""
    root = tmp_path_factory.mktemp("hearing")
    source, ids = variant(CASE, root / "source", off_the_grid), torch.arange(3, 27)[None]
    (source / "generation_config.json").write_text('{"eos_token_id": [2, 7]}')
    record_golden(source, root / "ours", tokens=ids[0].tolist())
    for name, dtype in (("logits", torch.float32), ("narrow", torch.bfloat16)):
        logits = transformers.AutoModelForCausalLM.from_pretrained(source, dtype=dtype)(ids).logits
        save_file({"input_ids": ids, "logits": logits.detach().float()}, root / name)
    return root


def converted(goldens, tmp_path, source_state, dtype):
    source = shutil.copytree(goldens / "source", tmp_path / "source")
    if "wrong" in source_state:
        rewrite(source / "model.safetensors", lambda t: t[DOWN].neg_())
    out = convert(source, tmp_path / "out", dtype=dtype).out
    if "gone" in source_state:
        shutil.rmtree(source)
    return out


@pytest.mark.usefixtures("verdict_only")
@pytest.mark.parametrize("golden", ["ours", "logits"])
@pytest.mark.parametrize(
    ("dtype", "source", "folder", "verdict"),
    [
        (None, "right", "right", "pass"),
        (None, "right gone", "right", "pass"),
        (None, "wrong", "as its source", "fail"),
        (None, "right", "wrong", "fail"),
        ("bfloat16", "right", "right", "pass"),
        ("bfloat16", "right gone", "right", "inconclusive"),
        ("bfloat16", "wrong", "as its source", "fail"),
        ("bfloat16", "wrong gone", "as its source", "fail"),
        ("bfloat16", "right", "wrong", "fail"),
        ("bfloat16", "right gone", "wrong", "fail"),
        *((dtype, source, "lost a file", "fail") for dtype in (None, "bfloat16") for source in ("right", "right gone")),
    ],
)
def test_the_verdict(goldens, tmp_path, golden, dtype, source, folder, verdict):
    out = converted(goldens, tmp_path, source, dtype)
    if folder == "wrong":
        rewrite(next(out.glob("*.safetensors")), lambda t: t[DOWN].neg_())
    if folder == "lost a file":
        (out / "generation_config.json").unlink()
    assert verify(out, golden=goldens / golden).verdict == verdict


@pytest.mark.parametrize(
    ("golden", "removed", "named", "faults"),
    [
        ("logits", "out/weightsmith.json", False, []),
        ("logits", "out/weightsmith.json", True, ["unknown"]),
        ("logits", "source/model.safetensors", False, ["edited"]),
        ("logits", None, False, ["unknown"]),
        ("narrow", None, False, ["unknown"]),
    ],
)
def test_a_row_that_logits_miss_is_found_by_the_source_or_the_manifest(
    goldens, tmp_path, golden, removed, named, faults
):
    out = converted(goldens, tmp_path, "right", None)
    assert 100 not in load_file(goldens / golden)["input_ids"] and EMBEDDING in load(out)
    rewrite(next(out.glob("*.safetensors")), lambda t: t[EMBEDDING][100].neg_())
    if removed:
        (tmp_path / removed).unlink()
    report = verify(out, golden=goldens / golden, source=tmp_path / "source" if named else None, layout="vllm")
    assert (report.exit_code, [finding.fault for finding in report.findings]) == (len(faults), faults)


def test_a_golden_cast_for_another_layout_is_bridged_by_the_source(tmp_path):
    """`vllm` keeps PLaMo 2's norms in float32, where an export rounds them."""
    source = variant("plamo2", tmp_path / "source", off_the_grid)
    record_golden(source, tmp_path / "golden", dtype="bfloat16", tokens=12)
    assert (
        verify(convert(source, tmp_path / "out", to="hf", dtype="bfloat16").out, golden=tmp_path / "golden").verdict
        == "pass"
    )


def test_a_key_that_switches_weights_off_is_named_with_them(workshop):
    source = variant("llama", workshop.root / "biased", with_biases, attention_bias=True)
    record_golden(source, workshop.root / "biased.golden", tokens=12)
    report = verify(source_of("llama"), golden=workshop.root / "biased.golden")
    assert {finding.fault for finding in report.findings} == {"config", "missing"}


def with_biases(tensors):
    for name in [name for name in tensors if "self_attn" in name]:
        tensors[name.replace("weight", "bias")] = tensors[name][:, 0].clone()


def test_null_is_not_absent(tmp_path):
    config = config_of(source_of("llama")) | {"architectures": ["MistralForCausalLM"], "model_type": "mistral"}
    source = save(tmp_path / "source", load(source_of("llama")), config)
    folder = save(tmp_path / "folder", load(source), config | {"sliding_window": None})
    (finding,) = verify(folder, source=source, tokens=4).findings
    assert (finding.key, finding.confirmed) == ("sliding_window", True)


def test_a_default_of_ours_that_has_changed_since_the_recording_is_not_the_folders_fault(tmp_path, monkeypatch):
    config = {key: value for key, value in config_of(source_of("qwen2")).items() if key != "max_position_embeddings"}
    source = save(tmp_path / "source", load(source_of("qwen2")), config)
    record_golden(source, tmp_path / "golden", tokens=4, oracle="reference")
    monkeypatch.setattr(qwen, "Defaults", lambda **given: Defaults(**given | {"positions": 999}))
    assert verify(source, golden=tmp_path / "golden").verdict == "pass"
