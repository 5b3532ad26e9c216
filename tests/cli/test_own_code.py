"""A folder with modelling code of its own, which leaves a mark whenever it is imported."""

import json
import shutil
import sys

import pytest
import torch
from folder_tools import rewrite, save, write_recipe
from safetensors.torch import save_file

CODE = """
import pathlib

import torch
from transformers import PretrainedConfig, PreTrainedModel
from transformers.modeling_outputs import CausalLMOutput

pathlib.Path(MARK).touch()


class SummerConfig(PretrainedConfig):
    model_type = "summer"


class Summer(PreTrainedModel):
    config_class = SummerConfig

    def __init__(self, config):
        super().__init__(config)
        width = config.hidden_size
        self.embed = torch.nn.Embedding(config.vocab_size, width)
        self.layers = torch.nn.ModuleList(torch.nn.Sequential(torch.nn.Linear(width, width, False)) for _ in "ab")
        self.head = torch.nn.Linear(width, config.vocab_size, False)
        self.post_init()

    def get_input_embeddings(self):
        return self.embed

    def forward(self, input_ids, **_):
        x = self.embed(input_ids)
        for layer in self.layers:
            x = x + layer(x.cumsum(1)).tanh()
        return CausalLMOutput(logits=self.head(x))
"""
CONFIG = {"architectures": ["Summer"], "model_type": "summer", "vocab_size": 40, "hidden_size": 12}
CONFIG["auto_map"] = {"AutoConfig": "summer.SummerConfig", "AutoModelForCausalLM": "summer.Summer"}
SHAPES = {
    "embed.weight": (40, 12),
    "layers.0.0.weight": (12, 12),
    "layers.1.0.weight": (12, 12),
    "head.weight": (40, 12),
}
COMMANDS = {
    "verify": "verify source --golden expected.safetensors",
    "golden record": "golden record source recorded.safetensors",
    "convert": "convert source out --to hf --verify",
    "convert with a golden": "convert source out --to hf --verify --golden expected.safetensors",
    "check": "check release.yaml",
}


@pytest.fixture(autouse=True)
def mark(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for home in ("dynamic_module_utils", "utils", "utils.hub"):
        monkeypatch.setattr(f"transformers.{home}.HF_MODULES_CACHE", str(tmp_path / "modules"))
    monkeypatch.setattr(sys, "path", list(sys.path))
    torch.manual_seed(0)
    weights, tokens = {name: 0.3 * torch.randn(shape) for name, shape in SHAPES.items()}, torch.randperm(40)[None]
    (save(tmp_path / "source", weights, CONFIG) / "summer.py").write_text(
        CODE.replace("MARK", repr(str(tmp_path / "ran")))
    )
    x = weights["embed.weight"][tokens]
    for layer in range(2):
        x = x + (x.cumsum(1) @ weights[f"layers.{layer}.0.weight"].T).tanh()
    save_file({"input_ids": tokens, "logits": x @ weights["head.weight"].T}, "expected.safetensors")
    release({"source": "source", "to": "hf", "golden": "expected.safetensors"})
    yield tmp_path / "ran"
    for name in [name for name in sys.modules if name.startswith("transformers_modules")]:
        del sys.modules[name]


def release(case, **top):
    with open("release.yaml", "w") as file:
        json.dump({"format": 1, **top, "cases": [case]}, file)


@pytest.mark.parametrize("command", COMMANDS)
def test_it_runs_with_the_flag_and_never_without(run, mark, command):
    words = COMMANDS[command].split()
    code, out, error = run(*words)
    assert code == 2 and "--trust-remote-code" in out + error and not mark.exists()
    code, out, error = run(*words, "--trust-remote-code", *(["--overwrite"] if words[0] == "convert" else []))
    assert code == 0 and mark.exists(), out + error


def test_a_fault_is_named(run, tmp_path):
    assert run(*COMMANDS["golden record"].split(), "--trust-remote-code")[0] == 0
    rewrite(tmp_path / "source/model.safetensors", lambda t: t["layers.1.0.weight"].neg_())
    for golden in ("recorded.safetensors", "expected.safetensors"):
        release({"converted": "source", "golden": golden})
        code, out, _ = run("check", "release.yaml", "--trust-remote-code")
        assert code == 1 and "layers.1.0.weight" in out


def test_each_folder_runs_its_own_code_whatever_it_is_called(run, tmp_path):
    code = shutil.copytree(tmp_path / "source", tmp_path / "other/source") / "summer.py"
    code.write_text(code.read_text().replace("tanh", "sinh"))
    options = ("--golden", "expected.safetensors", "--trust-remote-code")
    assert [run("verify", folder, *options)[0] for folder in ("source", "other/source", "source")] == [0, 1, 0]


def test_a_binding_serves_it_too(run, tmp_path):
    rules = [{"from": name, "shape": list(shape), "to": f"net.{name}"} for name, shape in SHAPES.items()]
    binding = "lambda binding: binding.move('', 'net.')"
    (tmp_path / "plugin.py").write_text(f"def register(registry): registry.add_layout('Summer', 'mine', {binding})")
    options = ("--recipe", write_recipe(tmp_path / "recipe.yaml", rules), "--plugin", "plugin.py")
    assert run("convert", "source", "out", *options, "--verify", "--trust-remote-code")[0] == 0


@pytest.mark.parametrize("key", ["trust_remote_code", "trust-remote-code"])
def test_a_list_cannot_turn_it_on(run, mark, key):
    for case, top in (({key: True}, {}), ({}, {key: True})):
        release({"source": "source", "to": "hf", **case}, **top)
        code, _, error = run("check", "release.yaml")
        assert code == 2 and key in error and not mark.exists()


def test_commands_without_the_flag_run_none_of_it(run, mark):
    for command in ("inspect source", "recipe draft source source", "convert source out --to hf", "diff source out"):
        assert run(*command.split())[0] == 0
    assert not mark.exists()
