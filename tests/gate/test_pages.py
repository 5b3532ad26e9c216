"""Runs the commands of the tutorials and of the CI page, as the pages have them."""

import re
import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from textwrap import indent
from xml.etree import ElementTree

import pytest
import torch
import yaml
from safetensors.torch import load_file, save_file

import weightsmith
from weightsmith.cli.app import main

ROOT = Path(__file__).parents[2]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / "docs" / page).read_text("utf-8"), re.S | re.M)


@pytest.fixture
def shell(tmp_path, monkeypatch, capsys):
    """Runs a line in `tmp_path`, weightsmith in process, and returns its output. `# exits N` is checked."""
    monkeypatch.chdir(tmp_path)

    def run(line):
        words, expected = shlex.split(line, comments=True), re.search(r"# exits (\d)", line)
        if words[0] == "python":
            monkeypatch.syspath_prepend(Path(words[1]).parent.absolute())
            runpy.run_path(words[1], run_name="__main__")
            sys.modules.pop("model", None)
            return ""
        if words[0] != "weightsmith":
            return subprocess.check_output(line, shell=True, text=True)
        redirect = words[-1] if words[-2] == ">" else None
        monkeypatch.setattr(sys, "argv", words[:-2] if redirect else words)
        with pytest.raises(SystemExit) as stop:
            main()
        out, err = capsys.readouterr()
        assert (stop.value.code or 0) == (int(expected[1]) if expected else 0), (line, out, err)
        if redirect:
            Path(redirect).write_text(out)
        return out

    return run


def follow(page, shell):
    """Runs a page's commands, and finds each output that it shows in the command's own, apart from the numbers."""

    def worded(text):
        return re.sub(r"(error|error is|noise) [0-9][-0-9.e]*[0-9]|(error|error is|noise) 0|The same in .*", "", text)

    output = ""
    for kind, text in re.findall(r"^```(sh|text)\n(.*?)^```", (ROOT / "docs" / page).read_text("utf-8"), re.S | re.M):
        if kind == "sh":
            *_, output = [shell(line) for line in text.replace("\\\n", "").splitlines()]
        else:
            assert worded(text) in worded(output)


def tiny_gpt2(folder, published):
    from transformers import GPT2Config, GPT2LMHeadModel

    torch.manual_seed(0)
    sizes = {"n_embd": 48, "n_head": 3, "n_layer": 2, "n_positions": 40, "vocab_size": 101}
    model = GPT2LMHeadModel(GPT2Config(**sizes, bos_token_id=100, eos_token_id=100))
    for parameter in model.parameters():  # biases start at zero, which would hide a fault in them
        parameter.data += 0.1 * torch.randn_like(parameter)
    model.save_pretrained(folder)
    if published:
        tensors = {name: value.clone() for name, value in model.transformer.state_dict().items()}
        tensors |= {f"h.{i}.attn.bias": torch.ones(1, 1, 40, 40).tril() for i in range(2)}
        save_file(tensors, folder / "model.safetensors", metadata={"format": "pt"})
    return model


@pytest.mark.parametrize("published", [True, False])
def test_the_tutorial(tmp_path, shell, published):
    model = tiny_gpt2(tmp_path / "openai-community/gpt2", published)  # a folder goes before a hub id
    shutil.copytree(ROOT / "examples/gpt2", tmp_path / "examples/gpt2")
    follow("adding-a-model.md", shell)

    converted, x = load_file(tmp_path / "gpt2-linear/model.safetensors"), torch.randn(5, 48)
    k = torch.nn.functional.linear(x, converted["h.1.attn.k_proj.weight"], converted["h.1.attn.k_proj.bias"])
    torch.testing.assert_close(k, model.transformer.h[1].attn.c_attn(x)[:, 48:96])


def test_the_port_of_research_code(tmp_path, shell):
    from transformers import AutoModelForCausalLM

    shutil.copytree(ROOT / "examples/research", tmp_path / "examples/research")
    follow("porting-to-hf.md", shell)
    net, tokens = runpy.run_path("examples/research/model.py")["Net"]().eval(), torch.randint(200, (2, 9))
    net.load_state_dict(torch.load("checkpoint.pt")["model"])
    found = AutoModelForCausalLM.from_pretrained("ported")(tokens).logits
    torch.testing.assert_close(found, net(tokens)[0], atol=1e-4, rtol=0)


def test_the_model_with_new_equations(tmp_path, shell):
    shutil.copytree(ROOT / "examples/new_equations", tmp_path / "examples/new_equations")
    follow("new-equations.md", shell)


@pytest.mark.parametrize(
    ("page", "folder"),
    [("adding-a-model.md", "gpt2"), ("porting-to-hf.md", "research"), ("new-equations.md", "new_equations")],
)
def test_a_tutorials_excerpts_are_from_its_example_files(page, folder):
    files = "".join(file.read_text() for file in (ROOT / "examples" / folder).glob("*.*"))
    for excerpt in blocks(page, "yaml") + blocks(page, "python"):
        shown = any(indent(excerpt, " " * depth) in files for depth in range(0, 14, 2))
        assert shown or "LlamaForCausalLM" in excerpt, excerpt


def test_the_tutorials_binding_for_a_bundled_family(tmp_path):
    (tmp_path / "plugin.py").write_text(blocks("adding-a-model.md", "python")[-1])
    case = ROOT / "golden/llama"
    tensors = load_file(case / "source/model.safetensors")
    for at in ("model.layers.0.mlp", "model.layers.1.mlp"):
        parts = [tensors.pop(f"{at}.{part}_proj.weight") for part in ("up", "gate")]
        tensors[f"{at}.up_gate.weight"] = torch.cat(parts)
    save_file(tensors, tmp_path / "model.safetensors")
    shutil.copy(case / "source/config.json", tmp_path)
    options = {"layout": "fused", "plugin": tmp_path / "plugin.py"}
    assert weightsmith.verify(tmp_path, golden=case / "expected.safetensors", **options).verdict == "pass"


def test_the_ci_job_passes_and_then_fails_on_a_planted_fault(tmp_path, shell):
    release, workflow = blocks("ci.md", "yaml")
    (tmp_path / "release.yaml").write_text(release)
    shutil.copytree(ROOT / "golden/llama/source", tmp_path / "checkpoints/chat")
    shell("weightsmith convert checkpoints/chat dist/chat")
    shell(re.search("weightsmith golden record .*", (ROOT / "docs/ci.md").read_text("utf-8"))[0])
    steps = yaml.safe_load(workflow)["jobs"]["gate"]["steps"]
    [command] = [step["run"] for step in steps if step.get("run", "").startswith("weightsmith")]
    command = command.replace("$GITHUB_STEP_SUMMARY", "summary.md")

    assert "3 cases: 3 passed" in shell(command)
    runpy.run_path(str(ROOT / "examples/plant_fault.py"))["swap_gate_and_up"](tmp_path / "dist/chat", 1)
    shell(f"{command}  # exits 1")
    [failure] = ElementTree.parse(tmp_path / "weights.xml").iter("failure")
    assert failure.get("message").startswith("model.layers.1.mlp.gate_up_proj.weight")
    assert "Confirmed" in (tmp_path / "summary.md").read_text("utf-8")
