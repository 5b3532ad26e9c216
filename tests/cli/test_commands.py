import json
import os
import shutil
import subprocess
import sys

import pytest
from folder_tools import GOLDEN, rewrite, source_of

import weightsmith
from weightsmith.cli.app import main

LLAMA, EXPECTED = source_of("llama"), GOLDEN / "llama/expected.safetensors"


@pytest.fixture
def run(capsys):
    def run(*arguments):
        with pytest.raises(SystemExit) as caught:
            main([str(argument) for argument in arguments])
        return caught.value.code, *capsys.readouterr()

    return run


def test_convert_verify_ends_with_the_serve_command(run, tmp_path):
    code, out, _ = run("convert", LLAMA, tmp_path / "out", "--verify", "--tokens", "16")
    assert code == 0 and "PASS" in out
    assert out.splitlines()[-1].startswith(f"  vllm serve {tmp_path / 'out'} --load-format sharded_state")


def test_verify_exits_0_then_1_and_its_json_keeps_the_contract(run, tmp_path):
    out, name = tmp_path / "out", "model.layers.1.mlp.gate_up_proj.weight"
    assert json.loads(run("convert", LLAMA, out, "--json")[1])["tensors"] == 22
    code, text, _ = run("verify", out, "--golden", EXPECTED, "--json")
    report = json.loads(text)
    assert (code, report["verdict"], report["first_divergence"], report["suspects"]) == (0, "pass", None, [])
    assert report["relative_error"] < report["tolerance"] <= 1e-4
    assert {"warnings", "oracle", "unexercised"} <= report.keys()

    assert run("golden", "record", LLAMA, tmp_path / "g.safetensors", "--tokens", "5,6,7,8")[0] == 0
    rewrite(out / "model-rank-0-part-0.safetensors", lambda t: t.update({name: t[name].roll(176, 0)}))
    code, text, _ = run(
        "verify", out, "--golden", tmp_path / "g.safetensors", "--json", "--html", tmp_path / "r/a.html"
    )
    report = json.loads(text)
    assert (code, report["first_divergence"]) == (1, {"layer": 1, "block": "mlp"})
    assert (report["suspects"][0]["tensor"], report["suspects"][0]["confirmed"]) == (name, True)
    assert name in (tmp_path / "r/a.html").read_text()


def test_check_writes_its_reports(run, tmp_path):
    shutil.copytree(GOLDEN / "qwen2", tmp_path / "cases/qwen2")
    assert run("check", tmp_path / "cases", "--junit", tmp_path / "j.xml", "--markdown", tmp_path / "s.md")[0] == 0
    assert "qwen2" in (tmp_path / "j.xml").read_text() and "qwen2" in (tmp_path / "s.md").read_text()


@pytest.mark.parametrize(
    ("arguments", "code", "text"),
    [
        (["convert", LLAMA, "--dry-run"], 0, "model.layers.{0-1}.self_attn.qkv_proj.weight"),
        (["inspect", LLAMA], 0, "q_proj"),
        (["diff", LLAMA, LLAMA], 0, ""),
        (["diff", LLAMA, source_of("qwen2")], 1, "lm_head.weight"),
        (["recipe", "list"], 0, "hf <-> vllm-mtp"),
        (["recipe", "show", "qwen2-vllm", "--pieces"], 0, "gate_up_proj"),
        (["recipe", "lint", "llama-vllm"], 0, ""),
        (["recipe", "draft", LLAMA], 0, "format: 2"),
    ],
)
def test_each_command_speaks_text_and_json(run, arguments, code, text):
    found = run(*arguments)
    assert found[0] == code and text in found[1]
    assert isinstance(json.loads(run(*arguments, "--json")[1]), dict)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["convert", LLAMA], "OUT is missing"),
        (["convert", LLAMA, "--dry-run", "--to", "gguf"], "has the layouts hf, torchtitan, vllm"),
        (["convert", LLAMA, "--dry-run", "--dtype", "int8"], "unknown dtype"),
        (["convert", LLAMA, "--dry-run", "--tp", "0"], "--tp"),
        (["convert", LLAMA, "--dry-run", "--max-shard-size", "big"], "such as 5GB"),
        (["convert", LLAMA, "--dry-run", "--dequantize"], "needs a quantization_config"),
        (["convert", LLAMA, "--dry-run", "--recipe", "qwen2-vllm"], "covers Qwen2ForCausalLM"),
        (["convert", LLAMA, EXPECTED / "out"], "Not a directory"),
        (["convert", "./no/such/\x1b[2Jfolder", "--dry-run"], "\\x1b[2Jfolder"),
        (["convert", LLAMA, "--tp", "abc"], "--tp"),
        (["verify", LLAMA, "--tokens", "a,b"], "--tokens"),
        (["synth", "/no/config.json", "out"], "/no/config.json"),
    ],
)
def test_bad_input_exits_2_with_a_message(run, arguments, message):
    code, out, error = run(*arguments, "--json")
    assert code == 2 and message in error and "unexpected" not in error and "error" in json.loads(out)


def test_a_crash_is_not_reported_as_a_mismatch(run, monkeypatch):
    monkeypatch.setattr(weightsmith, "diff", lambda *_, **__: 1 / 0)
    code, _, error = run("diff", LLAMA, LLAMA)
    assert code == 2 and "unexpected ZeroDivisionError" in error


def test_a_reader_that_leaves_early_does_not_change_the_exit_code():
    reading, writing = os.pipe()
    os.close(reading)
    command = [sys.executable, "-m", "weightsmith", "convert", source_of("llama"), "--dry-run"]
    done = subprocess.run(command, stdout=writing, stderr=subprocess.PIPE)
    os.close(writing)
    assert done.returncode == 0 and b"Error" not in done.stderr


def imported_by(*arguments):
    command = [sys.executable, "-X", "importtime", "-m", "weightsmith", *map(str, arguments)]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
    return {line.rpartition("|")[2].strip().partition(".")[0] for line in lines}


def test_heavy_libraries_load_only_when_needed(tmp_path):
    assert not imported_by("--help") & {"numpy", "rich", "torch"}
    assert "numpy" not in imported_by("convert", source_of("llama"), tmp_path / "moved")
    converting = imported_by("convert", source_of("plamo2"), tmp_path / "out", "--dtype", "bfloat16", "--tp", "2")
    assert "numpy" in converting and not converting & {"torch", "huggingface_hub", "transformers"}


def test_every_public_name_is_there():
    assert all(getattr(weightsmith, name) for name in weightsmith.__all__)
