import json
import os
import shutil
import subprocess
import sys
from functools import partial

import pytest
import torch
from folder_tools import GOLDEN, rewrite, snapshot, source_of, variant

import weightsmith
from weightsmith.reports.files import report_writer

LLAMA, EXPECTED = source_of("llama"), GOLDEN / "llama/expected.safetensors"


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
    assert run("verify", LLAMA, "--golden", EXPECTED, "--html", tmp_path / "r/a.html")[0] == 0
    assert "<title>PASS" in (tmp_path / "r/a.html").read_text()


def test_check_writes_its_reports(run, tmp_path):
    shutil.copytree(GOLDEN / "qwen2", tmp_path / "cases/qwen2")
    (tmp_path / "s.md").touch()  # As a CI runner leaves its summary file.
    assert run("check", tmp_path / "cases", "--junit", tmp_path / "j.xml", "--markdown", tmp_path / "s.md")[0] == 0
    for path in (tmp_path / "j.xml", tmp_path / "s.md"):
        text = path.read_text()
        report_writer(path)(partial(text.replace, "qwen2", "second"))
        assert "qwen2" in text and "second" in path.read_text()
    with pytest.raises(weightsmith.InputError, match="not such a report"):
        report_writer(tmp_path / "j.xml")(lambda: text)


@pytest.mark.parametrize("command", ["verify --html", "check --html", "check --junit", "check --markdown"])
@pytest.mark.parametrize("name", ["page.html", "link", "absent/../page.html"])
def test_a_report_replaces_nothing_but_a_report(run, tmp_path, command, name):
    (tmp_path / "page.html").write_text("<!doctype html><title>Mine</title>")
    (tmp_path / "link").symlink_to("page.html")
    code, _, error = run(*command.split(), tmp_path / name, LLAMA)
    assert code == 2 and "not replaced" in error and "Mine" in (tmp_path / "page.html").read_text()


def test_an_old_output_gives_way_only_to_one_that_passes(run, tmp_path):
    out, recipe, left = tmp_path / "out", tmp_path / "wrong.yaml", tmp_path / ".out.partial/new"
    old = snapshot(weightsmith.convert(LLAMA, out, tp=2).out)
    recipe.write_text(run("recipe", "show", "llama-vllm")[1].replace("[H, I],", "[H, I], ops: [scale: 2],"))
    command = ("convert", LLAMA, out, "--overwrite", "--verify", "--tokens", "8", "--json")
    code, text, error = run(*command, "--recipe", recipe)
    result = json.loads(text)
    assert (code, result["folder"], result["left_in"], result["serve"]) == (1, str(out), str(left), None)
    assert snapshot(out) == old and f"left in {left}" in error and (left / "config.json").exists()
    code, _, error = run(*command, "--tokens", "1,2,999999")
    assert code == 2 and snapshot(out) == old and f"left in {left}" in error
    code, text, _ = run(*command, "--resume")
    assert (code, json.loads(text)["reused"]) == (0, 22) and ".partial" not in text
    assert snapshot(out) == snapshot(weightsmith.convert(LLAMA, tmp_path / "fresh").out)


def test_convert_passes_on_what_is_allowed(run, tmp_path, monkeypatch):
    def verify(folder, allow, **options):
        raise weightsmith.InputError(f"allowed {allow}")

    monkeypatch.setattr("weightsmith.judging.verify", verify)
    assert "allowed ['a', 'b']" in run("convert", LLAMA, tmp_path / "out", "--verify", "--allow=a", "--allow=b")[2]


def test_a_plugin_inside_out_is_not_replaced(run, tmp_path):
    plugin = weightsmith.convert(LLAMA, tmp_path / "out").out / "modeling_mine.py"
    plugin.touch()
    code, _, error = run("convert", LLAMA, tmp_path / "out", "--overwrite", "--verify", "--plugin", plugin)
    assert code == 2 and "holds the input" in error and plugin.exists()


def test_no_name_forges_a_line(run, tmp_path):
    names = {name: torch.ones(1) for name in ("a\nforged", "b\rforged", "::stop-commands::x", "c##[error]")}
    source = variant("llama", tmp_path / "s\nforged", lambda tensors: tensors.update(names))
    (source / "stray\nforged").touch()
    out = tmp_path / "o\nforged"
    for arguments in (
        ["inspect", source],
        ["diff", source, LLAMA],
        ["convert", source, out],
        ["convert", source, out, "--to", "hf", "--dry-run"],
        ["convert", source, out, "--to", "hf"],
        ["inspect", out, "--origin", "a\nforged"],
        ["inspect", out, "--origin", "z\nforged"],
        ["synth", source, out, "--overwrite"],
        ["recipe", "draft", source],
    ):
        text = "\n".join(run(*arguments)[1:])
        assert "\\nforged" in text and "##[" not in text, arguments
        assert not [line for line in text.splitlines() if line.lstrip().startswith(("forged", "::"))], arguments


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
        (["convert", LLAMA, "--dry-run", "--to", "onnx"], "hf, consolidated, gguf"),
        (["convert", LLAMA, "--dry-run", "--dtype", "int8"], "unknown dtype"),
        (["convert", LLAMA, "--dry-run", "--tp", "0"], "--tp"),
        (["convert", LLAMA, "--dry-run", "--max-shard-size", "big"], "such as 5GB"),
        (["convert", LLAMA, "--dry-run", "--dequantize"], "needs a quantization_config"),
        (["convert", LLAMA, "--dry-run", "--recipe", "qwen2-vllm"], "covers Qwen2ForCausalLM"),
        (["convert", LLAMA, EXPECTED / "out"], "Not a directory"),
        (["convert", "./no/such/\x1b[2Jfolder", "--dry-run"], "\\x1b[2Jfolder"),
        (["convert", LLAMA, "--dry-run", "--allow", "a"], "add --verify"),
        (["convert", LLAMA, "--tp", "abc"], "--tp"),
        (["verify", LLAMA, "--tokens", "a,b"], "--tokens"),
        (["convert", LLAMA, "--dry-run", "--dtype", "q8_0"], "--quantize"),
        (["merge", LLAMA, "out"], "--base BASE"),
        (["verify", LLAMA, "--html", EXPECTED / "page"], "is a file"),
        (["check", EXPECTED], "weightsmith verify"),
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


def test_two_folders_to_verify_get_the_right_command(run):
    code, _, error = run("verify", LLAMA, LLAMA)
    assert code == 2 and "verify COPY --source SRC" in error
