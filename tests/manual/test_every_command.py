import pytest

from manual.pages import PAGES, ROOT, blocks_in, blocks_of
from manual.shell import follow, run
from weightsmith.cli.examples import EXAMPLES

TUTORIALS = ("docs/adding-a-model.md", "docs/porting-to-hf.md")
"""test_tutorials.py follows these, and then looks at what they made."""
IN_HELP = dict.fromkeys(line for purposes in EXAMPLES.values() for lines in purposes.values() for line in lines)


@pytest.mark.parametrize("page", PAGES)
def test_a_pages_commands_work(page):
    blocks = blocks_of(page)
    assert [block.text for block in blocks if block.hides_commands] == [], "commands belong in a ```sh block"
    if page not in TUTORIALS:
        follow(blocks)


@pytest.mark.parametrize("line", IN_HELP)
def test_an_example_in_help_works(line):
    run(f"weightsmith {line}")


@pytest.mark.parametrize(
    ("page", "complaint"),
    [
        ("```sh\nweightsmith convert my-model new --to onnx\n```", "onnx"),
        ("```sh\nweightsmith inspect my-model  # exits 1\n```", "inspect"),
        ("```sh\nweightsmith inspect my-model\n```\n```text\nwhat it never prints\n```", "last command printed"),
        ("- In a list:\n  ```sh\n  ollama run my-model\n  ```", "nothing runs this"),
        ("```sh\nmake believe\n```", "no `make believe`"),
    ],
)
def test_a_wrong_page_is_noticed(page, complaint):
    with pytest.raises(AssertionError, match=complaint):
        follow(blocks_in(page))


@pytest.mark.parametrize("page", ["    weightsmith inspect x", "```\nmake test\n```", "```bash\nls\n```"])
def test_a_command_outside_an_sh_block_is_noticed(page):
    assert blocks_in(page)[0].hides_commands


def test_the_demo_ends_by_naming_the_planted_fault(tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT)
    output = run(f"python examples/demo.py '{tmp_path}/a demo'")
    assert output.count("\nPASS") == 5
    assert "model.layers.1.mlp.gate_up_proj.weight: the two halves are swapped" in output.rpartition("\n$ ")[2]
