import json
from pathlib import Path

from weightsmith import convert
from weightsmith.gate.api import check

CASES = Path(__file__).parents[2] / "golden/gguf"
QUANTISED = {"converted": CASES / "llama-256/Q4_K_M.gguf"}


def checked(folder, *cases, **options):
    (folder / "release.yaml").write_text(json.dumps({"format": 1, "cases": cases}, default=str))
    return check(folder / "release.yaml", **options).cases


def test_a_list_makes_files_and_judges_those_of_others(tmp_path):
    cases = checked(
        tmp_path,
        {"source": CASES / "llama/source", "to": "gguf", "dtype": "float16"},
        {"name": "no source", "golden": CASES / "llama-256/expected.safetensors"} | QUANTISED,
        {"source": CASES / "gemma3/source", "converted": CASES / "llama/bf16.gguf"},
    )
    assert [case.status for case in cases] == ["pass", "error", "fail"]


def test_every_fault_that_is_planted_in_a_quantised_file_is_caught(tmp_path):
    (case,) = checked(tmp_path, {"source": CASES / "llama-256/source"} | QUANTISED, mutate=True)
    assert (case.status, len(case.mutants)) == ("pass", 8)


def test_a_folder_is_held_to_the_vocabulary_of_the_file_that_it_came_from(tmp_path):
    source = CASES / "llama/bf16.gguf"
    path = Path(convert(source, tmp_path / "back", to="hf").out) / "tokenizer.json"
    (tmp_path / "back/weightsmith.json").unlink()
    tokenizer = json.loads(path.read_bytes())
    del tokenizer["model"]["merges"][3]
    path.write_text(json.dumps(tokenizer))
    (case,) = checked(tmp_path, {"source": source, "converted": path.parent})
    assert case.reports[0].findings[0].key == "tokenizer.ggml.merges"
