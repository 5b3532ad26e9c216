"""The commands and the Python functions are one interface."""

import inspect
import json
from pathlib import Path

import pytest
import torch
from folder_tools import GOLDEN, load, source_of, variant
from huggingface_hub.utils import filter_repo_objects
from manual.shell import run as run_line
from typer.main import get_command

import weightsmith
from weightsmith.cli.app import _app

LLAMA, WITH_TOKENIZER = source_of("llama"), GOLDEN / "gguf/llama/source"
EXPECTED = GOLDEN / "llama/expected.safetensors"
FUNCTIONS = {
    "golden record": "record_golden",
    "recipe list": "list_recipes",
    "recipe show": "show_recipe",
    "recipe lint": "lint_recipe",
    "recipe draft": "draft_recipe",
    "recipe schema": "recipe_schema",
}
OF_PRINTING = {"as_json", "pieces"}
OF_PYTHON = {"progress", "approve"}


def commands(command, name=""):
    yield name.strip(), command
    for word, each in getattr(command, "commands", {}).items():
        yield from commands(each, f"{name} {word}")


COMMANDS = dict(commands(get_command(_app(""))))
LEAVES = [name for name, command in COMMANDS.items() if not hasattr(command, "commands")]


@pytest.mark.parametrize("name", LEAVES)
def test_a_function_takes_exactly_its_commands_options(name):
    parameters = inspect.signature(getattr(weightsmith, FUNCTIONS.get(name, name))).parameters.values()
    keywords = {each.name for each in parameters if each.kind is each.KEYWORD_ONLY}
    options = {each.name for each in COMMANDS[name].params if each.param_type_name == "option"}
    assert options - OF_PRINTING == keywords - OF_PYTHON
    assert len(COMMANDS[name].params) - len(options) == len(parameters) - len(keywords)


@pytest.mark.parametrize("name", [name for name in LEAVES if name not in ("recipe list", "recipe schema")])
def test_a_command_passes_on_each_option(name, run, monkeypatch):
    given = {}

    def function(*arguments, **options):
        given.update(options)
        raise weightsmith.InputError("enough")

    monkeypatch.setattr(weightsmith, FUNCTIONS.get(name, name), function)
    words, expected = name.split(), {}
    for number, each in enumerate(COMMANDS[name].params, 2):
        if each.param_type_name == "argument":
            words.append("x")
        elif each.name not in OF_PRINTING:
            words += [each.opts[0]] if each.is_flag else [each.opts[0], number]
            expected[each.name] = "True" if each.is_flag else str(number)
    assert "enough" in run(*words)[2]
    assert {key: str(given[key]).strip("[']").removesuffix(".0") for key in expected} == expected


@pytest.mark.parametrize("name", COMMANDS)
def test_help_ends_with_examples(name, run):
    code, text, _ = run(*name.split(), "--help")
    examples = [line.strip() for line in text.partition("Examples:")[2].splitlines() if line.strip()]
    assert code == 0 and examples[-1].startswith(f"weightsmith {name}")
    assert all(line.startswith(("# ", "weightsmith ")) for line in examples)


def test_torchs_dtypes_serve_everywhere(tmp_path):
    source = weightsmith.synth(LLAMA, tmp_path / "source", dtype=torch.float32).out
    out = weightsmith.convert(source, tmp_path / "out", to="hf", dtype=torch.float16).out
    assert {tensor.dtype for tensor in load(source).values()} == {torch.float32}
    assert {tensor.dtype for tensor in load(out).values()} == {torch.float16}
    (out / "weightsmith.json").unlink()
    golden = weightsmith.record_golden(source, tmp_path / "golden", dtype=torch.float16, to="hf", tokens=8).file
    assert weightsmith.verify(out, golden=golden, dtype=torch.float16).verdict == "pass"
    with pytest.raises(weightsmith.InputError, match=r"unknown dtype 'torch.int8'"):
        weightsmith.convert(source, dry_run=True, dtype=torch.int8)


def test_a_verified_conversion_holds_its_report(tmp_path):
    done = weightsmith.convert(LLAMA, tmp_path / "out", to="hf", verify=True, weights_only=True, html=tmp_path / "page")
    assert isinstance(done, weightsmith.Conversion) and done.report.weights_only and done.exit_code == 0
    assert "no forward pass ran" in (tmp_path / "page").read_text("utf-8")
    data = json.loads(json.dumps(done.to_json()))
    assert (data["verdict"], data["source"], data["upload"]) == ("pass", str(LLAMA), done.upload)
    assert weightsmith.convert(LLAMA, tmp_path / "unverified").report is None


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weights_only": True}, "add --verify"),
        ({"html": "page"}, "add --verify"),
        ({"verify": True, "html": "out/page"}, "beside it"),
        ({"verify": True, "weights_only": True, "golden": EXPECTED}, "take a forward pass"),
        ({"verify": True, "device": "abacus"}, "abacus"),
        ({"verify": True, "weights_only": True, "tokens": 8}, "takes no input"),
    ],
)
def test_what_would_stop_the_verification_stops_the_conversion(tmp_path, monkeypatch, options, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(weightsmith.InputError, match=message):
        weightsmith.convert(LLAMA, "out", **options)
    assert not list(tmp_path.iterdir())


def test_an_output_that_could_not_be_judged_is_owned_up_to(run, tmp_path):
    code, out, error = run("convert", LLAMA, tmp_path / "out", "--to", "hf", "--verify", "--tokens", "1,2,999999")
    assert code == 2 and "Converted" in error and "written, but not verified" in error and "hf upload" not in out


@pytest.mark.parametrize(
    ("out", "options"),
    [("my out", {"to": "hf"}), ("-out", {"to": "mlx"}), ("m.gguf", {}), ("m[1].gguf", {"max_shard_size": "200KB"})],
)
def test_the_hubs_own_command_would_upload_the_output_and_nothing_else(tmp_path, monkeypatch, out, options):
    monkeypatch.chdir(tmp_path)
    Path("private.gguf").touch()
    done = weightsmith.convert(WITH_TOKENIZER, out, **options)
    call = run_line(done.upload)
    if "folder_path" not in call:
        assert (call["path_or_fileobj"], call["path_in_repo"]) == (out, out)
        return
    names = [path.name for path in Path(call["folder_path"]).iterdir()]
    sent = set(filter_repo_objects(names, allow_patterns=call["allow_patterns"]))
    assert call["path_in_repo"] == "." and set(done.files) <= sent and "private.gguf" not in sent


def test_only_what_is_fit_to_publish_gets_an_upload_line(run, tmp_path):
    assert "hf upload OWNER/NAME" in run("convert", LLAMA, tmp_path / "hf", "--to", "hf")[1]
    assert "upload" not in run("convert", LLAMA, tmp_path / "vllm")[1].replace(str(tmp_path), "")
    assert weightsmith.convert(LLAMA, tmp_path / "dry", to="hf", dry_run=True).upload is None
    other = variant("llama", tmp_path / "other", lambda tensors: tensors["model.norm.weight"].neg_())
    done = weightsmith.convert(other, tmp_path / "wrong", to="hf", verify=True, golden=EXPECTED)
    assert (done.exit_code, done.upload) == (1, None)
