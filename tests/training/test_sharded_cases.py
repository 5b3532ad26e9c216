"""The sharded checkpoints that verl, Trainer and DeepSpeed wrote, from end to end."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import transformers
from folder_tools import assert_same_bits, config_of, load, rewrite
from safetensors.torch import load_file

from weightsmith import convert, diff, inspect, verify
from weightsmith.support.errors import InputError

CASES = Path(__file__).with_name("cases")
EXACT = ["verl-fsdp1-tied", "verl-fsdp2", "verl-hsdp", "verl-old-torch", "trainer-fsdp2", "zero2", "zero3"]


def config_for(case):
    return CASES / case / "expected/config.json" if case == "trainer-fsdp2" else None


@pytest.mark.parametrize("case", EXACT)
def test_each_becomes_what_save_pretrained_wrote(tmp_path, case):
    source, expected = CASES / case / "source", CASES / case / "expected"
    out = convert(source, tmp_path / "out", to="hf", config=config_for(case)).out
    assert_same_bits(load(out), load(expected))
    assert config_of(out) == config_of(expected)
    assert not list(out.glob("*.py"))
    assert verify(out, device="cpu").verdict == "pass"
    assert verify(expected, source=source, device="cpu").verdict == "pass"
    golden = load_file(CASES / case / "logits.safetensors")
    with torch.no_grad():
        model = transformers.AutoModelForCausalLM.from_pretrained(out, dtype=torch.float32)
        logits = model(golden["input_ids"].view(1, -1)).logits
    torch.testing.assert_close(logits.view_as(golden["logits"]), golden["logits"], atol=1e-4, rtol=0)
    assert (
        inspect(source).to_json()["training"]["kind"] == json.loads((CASES / case / "about.json").read_text())["kind"]
    )


def test_a_lora_run_is_merged(tmp_path):
    case = CASES / "verl-lora"
    out = convert(case / "source", tmp_path / "out", to="hf").out
    torch.testing.assert_close(load(out), load(case / "expected"), atol=2**-8, rtol=2**-7)
    assert verify(out, device="cpu").verdict == "pass"
    assert "kind          lora: PEFT adapter of rank 4, alpha 12, in FSDP" in inspect(case / "source").render()


def test_an_adapter_is_inspected_without_its_base():
    assert inspect(CASES / "lora-plain/source").training.kind == "lora"


@pytest.mark.parametrize("case", ["verl-hsdp", "zero3"])
def test_a_planted_fault_is_named(tmp_path, case):
    name, copy = "model.layers.1.self_attn.o_proj.weight", shutil.copytree(CASES / case / "expected", tmp_path / "copy")
    rewrite(copy / "model.safetensors", lambda tensors: tensors.update({name: torch.cat(tensors[name].chunk(2)[::-1])}))
    report = verify(copy, source=CASES / case / "source", device="cpu")
    assert (report.verdict, report.suspects[0]["tensor"]) == ("fail", name)


@pytest.mark.parametrize(("to", "out"), [("vllm", "out"), ("mlx", "out"), ("gguf", "out.gguf")])
def test_they_go_straight_to_an_engine(tmp_path, to, out):
    case = CASES / "zero2"
    sources = case / "source", case / "expected"
    straight, in_two_steps = (convert(each, tmp_path / f"{each.name}-{out}", to=to).out for each in sources)
    assert [each for each in diff(straight, in_two_steps).differences if each.tensor != "general.name"] == []
    assert verify(straight, device="cpu").verdict == "pass"


@pytest.mark.parametrize("to", ["hf", "vllm"])
def test_frozen_weights_that_were_left_out(tmp_path, to):
    with pytest.raises(InputError, match=r"(?s)(?=.*frozen)(?=.*embed_tokens)"):
        convert(CASES / "zero3-frozen-left-out/source", tmp_path / "out", to=to)
    assert not list(tmp_path.iterdir())


def test_zeros_16_bit_copy_is_read_from_its_file(tmp_path):
    case = CASES / "zero2"
    found = load(convert(case / "source/global_step2/mp_rank_00_model_states.pt", tmp_path / "out", to="hf").out)
    del found["lm_head.weight"]
    assert_same_bits(found, {name: tensor.bfloat16() for name, tensor in load(case / "expected").items()})


def test_diff_reads_them():
    found = diff(CASES / "zero3/source", CASES / "zero3/expected")
    assert [(each.tensor, each.kind) for each in found.differences] == [("lm_head.weight", "only_in_a")]


def test_moving_pieces_imports_neither_torch_nor_numpy(tmp_path):
    code = "import sys, weightsmith as w; w.convert(*sys.argv[1:], to='hf'); print({'torch', 'numpy'} & {*sys.modules})"
    ran = subprocess.run(
        [sys.executable, "-c", code, CASES / "verl-hsdp/source", tmp_path / "out"], capture_output=True
    )
    assert ran.stdout == b"set()\n", ran.stderr
