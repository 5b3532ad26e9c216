import importlib
from pathlib import Path

BENCHMARKS = Path(__file__).parents[2] / "benchmarks"
SCRIPTS = {
    "crashing": "raise SystemExit(3)",
    "in_parts": """import sys, harness
PARTS = {"slow": 3, "fast": 1, "huge": 9}
if __name__ == "__main__":
    harness.judge(sys.argv[1], PARTS[sys.argv[1]], 2)
""",
}


def test_every_row_is_reported_after_a_crash_and_a_miss(tmp_path, monkeypatch, capsys):
    for name, text in SCRIPTS.items():
        (tmp_path / f"{name}.py").write_text(text)
    monkeypatch.syspath_prepend(BENCHMARKS)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(BENCHMARKS))
    driver = importlib.import_module("run")
    monkeypatch.setattr(driver, "HERE", tmp_path)
    monkeypatch.setattr(driver, "SECTIONS", {name: name for name in SCRIPTS})
    monkeypatch.setattr(driver, "NOT_QUICK", {"in_parts.huge"})
    assert driver.main(["--quick"]) == 1
    rows, summary = capsys.readouterr().out.split("3 parts were run")
    assert "fast: 1.00 x (at most 2: met)" in rows and "huge" not in rows
    assert "crashing: ended with exit code 3" in summary and "in_parts.slow: slow: 3.00" in summary
    assert driver.main(["in_parts.fast"]) == 0
    assert driver.main(["in_parts.huge", "--quick"]) == 1
