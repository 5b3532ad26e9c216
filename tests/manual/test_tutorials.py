"""What the tutorials and the CI page make, beyond their commands' exit codes."""

import runpy
import shutil
from textwrap import indent
from xml.etree import ElementTree

import pytest
import torch
import yaml
from safetensors.torch import load_file, save_file

import weightsmith
from manual.pages import ROOT, blocks_of, texts_of
from manual.shell import follow, run
from manual.stand_ins import provide, tiny_gpt2


@pytest.mark.parametrize("published", [True, False])
def test_the_tutorial(tmp_path, published):
    model = tiny_gpt2(tmp_path / "openai-community/gpt2", published)  # a folder goes before a hub id
    follow(blocks_of("docs/adding-a-model.md"))

    converted, x = load_file(tmp_path / "gpt2-linear/model.safetensors"), torch.randn(5, 48)
    k = torch.nn.functional.linear(x, converted["h.1.attn.k_proj.weight"], converted["h.1.attn.k_proj.bias"])
    torch.testing.assert_close(k, model.transformer.h[1].attn.c_attn(x)[:, 48:96])


def test_the_port_of_research_code():
    from transformers import AutoModelForCausalLM

    follow(blocks_of("docs/porting-to-hf.md"))
    net, tokens = runpy.run_path("examples/research/model.py")["Net"]().eval(), torch.randint(200, (2, 9))
    net.load_state_dict(torch.load("checkpoint.pt")["model"])
    found = AutoModelForCausalLM.from_pretrained("ported")(tokens).logits
    torch.testing.assert_close(found, net(tokens)[0], atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("page", "folder"),
    [("adding-a-model.md", "gpt2"), ("porting-to-hf.md", "research"), ("new-equations.md", "new_equations")],
)
def test_a_tutorials_excerpts_are_from_its_example_files(page, folder):
    files = "".join(file.read_text() for file in (ROOT / "examples" / folder).glob("*.*"))
    for excerpt in texts_of(f"docs/{page}", "yaml") + texts_of(f"docs/{page}", "python"):
        shown = any(indent(excerpt, " " * depth) in files for depth in range(0, 14, 2))
        assert shown or "LlamaForCausalLM" in excerpt, excerpt


def test_the_tutorials_binding_for_a_bundled_family(tmp_path):
    (tmp_path / "plugin.py").write_text(texts_of("docs/adding-a-model.md", "python")[-1])
    case = ROOT / "golden/llama"
    tensors = load_file(case / "source/model.safetensors")
    for at in ("model.layers.0.mlp", "model.layers.1.mlp"):
        parts = [tensors.pop(f"{at}.{part}_proj.weight") for part in ("up", "gate")]
        tensors[f"{at}.up_gate.weight"] = torch.cat(parts)
    save_file(tensors, tmp_path / "model.safetensors")
    shutil.copy(case / "source/config.json", tmp_path)
    options = {"layout": "fused", "plugin": tmp_path / "plugin.py"}
    assert weightsmith.verify(tmp_path, golden=case / "expected.safetensors", **options).verdict == "pass"


def test_the_ci_job_passes_and_then_fails_on_a_planted_fault(tmp_path):
    release, *_, workflow = texts_of("docs/ci.md", "yaml")
    (tmp_path / "release.yaml").write_text(release)
    shutil.copytree(ROOT / "golden/llama/source", tmp_path / "checkpoints/chat")
    run("weightsmith convert checkpoints/chat dist/chat")
    run(texts_of("docs/ci.md", "sh")[0])
    steps = yaml.safe_load(workflow)["jobs"]["gate"]["steps"]
    [command] = [step["run"] for step in steps if step.get("run", "").startswith("weightsmith")]
    command = command.replace("$GITHUB_STEP_SUMMARY", "summary.md")

    assert "3 cases: 3 passed" in run(command)
    runpy.run_path(str(ROOT / "examples/plant_fault.py"))["swap_gate_and_up"](tmp_path / "dist/chat", 1)
    run(f"{command}  # exits 1")
    [failure] = ElementTree.parse(tmp_path / "weights.xml").iter("failure")
    assert failure.get("message").startswith("model.layers.1.mlp.gate_up_proj.weight")
    assert "Confirmed" in (tmp_path / "summary.md").read_text("utf-8")


def test_the_list_of_what_trainers_saved(tmp_path):
    (tmp_path / "release.yaml").write_text(listed := texts_of("docs/ci.md", "yaml")[1])
    for word in listed.split():
        provide(word)
    cases = weightsmith.check("release.yaml").cases
    assert [(case.status, case.error) for case in cases] == [("pass", None)] * 3
    assert [case.reports[0].weights_only for case in cases] == [False, True, False]


def test_the_python_example(tmp_path, capsys):
    for name in ("my-model", "model-Q4_K_M.gguf", "release.yaml"):
        provide(name)
    exec(texts_of("docs/commands.md", "python")[0], {})
    first, second = capsys.readouterr().out.splitlines()
    assert first.startswith("pass vllm serve half") and second == "pass []"
    assert "<title>PASS" in (tmp_path / "report.html").read_text("utf-8")
    assert ElementTree.parse("weights.xml").getroot().get("tests") == "1"
