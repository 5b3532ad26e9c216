import re
from pathlib import Path

import pytest

SOURCE = Path(__file__).parents[1] / "src/weightsmith"
CONVERTING = ["checkpoint", "recipe", "plan", "conversion"]
VERIFYING = ["checkpoint", "reference", "verification", "reports"]
ALLOWED = {name: set(chain[: place + 1]) for chain in (CONVERTING, VERIFYING) for place, name in enumerate(chain)}
ALLOWED |= {"authoring": {"authoring", *CONVERTING}, "gate": {"gate", *CONVERTING, *VERIFYING}}


@pytest.mark.parametrize("package", ALLOWED)
def test_imports_point_one_way(package):
    text = "".join(file.read_text() for file in (SOURCE / package).rglob("*.py"))
    imported = set(re.findall(r"^\s*(?:from|import) weightsmith\.(\w+)", text, re.MULTILINE))
    assert package in imported and imported & {*ALLOWED, "cli"} <= ALLOWED[package]


def test_only_the_family_files_name_a_model():
    names = re.compile(
        r"""["'][^"'\n]*(llama(?! ?3)|mistral|qwen|plamo|mimo|step3p5|alice)[^"'\n]*["']""", re.IGNORECASE
    )
    core = [file for file in SOURCE.rglob("*.py") if "families" not in file.parts]
    assert not {file.name: found for file in core if (found := names.findall(file.read_text()))}
