"""Layouts and families that are not bundled: plugins, and transformers as a stand-in."""

import subprocess
import sys

import pytest
import torch
import transformers
from folder_tools import GOLDEN, rewrite, source_of, variant

from weightsmith import verify
from weightsmith.support.errors import InputError
from weightsmith.verification.record import record_golden

PLUGIN = """
def mine(binding):
    binding.store("mlp.up_gate.weight", "mlp.up_proj.weight", "mlp.gate_proj.weight")

def register(registry):
    registry.add_layout("Qwen2ForCausalLM", "mine", mine)
"""
EXPECTED = GOLDEN / "qwen2/expected.safetensors"


def fused(folder, *order):
    def edit(tensors):
        for at in ("model.layers.0.mlp.", "model.layers.1.mlp."):
            tensors[f"{at}up_gate.weight"] = torch.cat([tensors.pop(f"{at}{part}_proj.weight") for part in order])

    return variant("qwen2", folder, edit)


def test_a_binding_from_a_file_gets_the_whole_diagnosis(tmp_path):
    (tmp_path / "mine.py").write_text(PLUGIN)
    options = {"golden": EXPECTED, "layout": "mine", "plugin": tmp_path / "mine.py"}
    assert verify(fused(tmp_path / "right", "up", "gate"), **options).verdict == "pass"
    report = verify(fused(tmp_path / "wrong", "gate", "up"), **options)
    assert report.suspects[0] == {
        "tensor": "model.layers.0.mlp.up_gate.weight",
        "fault": "parts_swapped",
        "confirmed": True,
    }
    assert "mine.py" in report.reference


def test_a_binding_from_an_entry_point(tmp_path, monkeypatch):
    (tmp_path / "my_layouts.py").write_text(PLUGIN)
    (info := tmp_path / "my_layouts-1.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: my-layouts\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[weightsmith.plugins]\nmine = my_layouts:register\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert verify(fused(tmp_path / "right", "up", "gate"), golden=EXPECTED, layout="mine").verdict == "pass"


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("x = 1", "must define a function register"),
        ("def register(:", "SyntaxError"),
        (PLUGIN.replace("binding.store", "binding.stor"), r"mine\.py:3: AttributeError"),
    ],
)
def test_a_broken_plugin_is_bad_input(tmp_path, code, message):
    (tmp_path / "mine.py").write_text(code)
    with pytest.raises(InputError, match=message):
        verify(source_of("qwen2"), golden=EXPECTED, layout="mine", plugin=tmp_path / "mine.py")


def test_an_unbundled_family_runs_through_transformers(tmp_path):
    torch.manual_seed(0)
    config = transformers.GPT2Config(
        n_embd=32, n_layer=2, n_head=2, n_positions=40, vocab_size=64, initializer_range=0.2
    )
    transformers.GPT2LMHeadModel(config).save_pretrained(folder := tmp_path / "model")
    golden = tmp_path / "golden"
    assert record_golden(folder, golden).tokens == 40
    report = verify(folder, golden=golden)
    assert (report.verdict, report.reference[:12]) == ("pass", "transformers")
    name = "transformer.h.1.attn.c_proj.weight"
    rewrite(folder / "model.safetensors", lambda t: t.update({name: t[name].T.contiguous()}))
    report = verify(folder, golden=golden)
    assert report.suspects == [{"tensor": name, "fault": "transposed", "confirmed": True}]
    assert report.first_divergence == (1, "attention")
    rewrite(folder / "model.safetensors", lambda t: t.pop(name))
    assert verify(folder, golden=golden).suspects[0] == {"tensor": name, "fault": "missing", "confirmed": False}


def test_a_checkpoints_own_code_is_not_run_unasked(tmp_path):
    auto_map = {"AutoConfig": "code.Config", "AutoModelForCausalLM": "code.Model"}
    folder = variant("llama", tmp_path, architectures=["Novel"], model_type="novel", auto_map=auto_map)
    (folder / "code.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    with pytest.raises(InputError, match=r"cannot judge.*--trust-remote-code"):
        record_golden(folder, tmp_path / "golden")
    assert not (tmp_path / "ran").exists()


def test_verifying_with_a_golden_does_not_import_transformers(workshop):
    code = "import sys; from weightsmith import verify; "
    code += "print(verify(sys.argv[1], golden=sys.argv[2]).verdict, 'transformers' in sys.modules)"
    command = [sys.executable, "-c", code, source_of("llama"), workshop.golden("llama")]
    assert subprocess.run(command, capture_output=True, text=True).stdout == "pass False\n"
