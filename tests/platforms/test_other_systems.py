"""The jobs with Linux's own calls hidden. Expected bytes come from the same job with those calls in place."""

import ast
import errno
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from folder_tools import GOLDEN, snapshot, source_of
from platforms import like_windows

import weightsmith
from weightsmith import InputError, check, convert, record_golden, verify
from weightsmith.support import portable

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the imitation reads /proc")
TESTS = Path(__file__).parents[1]


@pytest.fixture
def as_on_windows(monkeypatch):
    from transformers import AutoTokenizer, LlamaForCausalLM  # noqa: F401  Libraries go by the system's name.

    return lambda: like_windows.imitate(monkeypatch)


def stop(stage, done, total):
    if done > total // 2:
        raise KeyboardInterrupt


@pytest.mark.parametrize(
    ("name", "options"), [("out", {"to": "hf"}), ("out", {"tp": 2}), ("out/model.gguf", {"to": "gguf"})]
)
def test_convert_resume_overwrite_and_verify(tmp_path, as_on_windows, name, options):
    source, out = source_of("gguf/llama"), tmp_path / "there" / name
    convert(source, tmp_path / "here" / name, **options)
    expected = snapshot(tmp_path / "here/out")
    as_on_windows()
    (tmp_path / "there/out").mkdir(parents=True)
    with pytest.raises(KeyboardInterrupt):
        convert(source, out, progress=stop, **options)
    assert convert(source, out, resume=True, fsync=True, **options).reused
    assert snapshot(tmp_path / "there/out") == expected
    convert(source, out, overwrite=True, dtype="float32", **options)
    assert snapshot(tmp_path / "there/out") != expected
    assert convert(source, out, overwrite=True, verify=True, **options).report.verdict == "pass"
    assert snapshot(tmp_path / "there/out") == expected
    assert not list(tmp_path.rglob("*.partial"))


def test_goldens_and_the_gate(tmp_path, as_on_windows):
    as_on_windows()
    for _ in range(2):  # The second takes the place of one that has just been read.
        record_golden(source_of("llama"), tmp_path / "golden", tokens=8)
        assert verify(source_of("llama"), golden=tmp_path / "golden").verdict == "pass"
    assert {case.status for case in check(GOLDEN / "qwen2").cases} == {"pass"}


def test_a_second_run_is_kept_out(tmp_path, as_on_windows):
    refusals = []

    def intrude(*_):
        if not refusals:
            with pytest.raises(InputError, match="another run is writing it") as refusal:
                convert(source_of("llama"), tmp_path / "out")
            refusals.append(refusal)

    as_on_windows()
    convert(source_of("llama"), tmp_path / "out", progress=intrude)
    assert refusals and os.listdir(tmp_path) == ["out"]


KILLED_THEN_RESUMED = """
import os, sys, pytest
from platforms import like_windows
like_windows.imitate(pytest.MonkeyPatch())
from weightsmith.cli.app import main
from weightsmith.conversion import staging
if "--resume" not in sys.argv:
    staging.Staging.publish = lambda *_: os.kill(os.getpid(), 9)
main(sys.argv[1:])
"""


def test_a_killed_run_is_resumed_from_a_console_that_knows_only_ascii(tmp_path):
    out, path = tmp_path / "modèle 模型", os.pathsep.join([str(TESTS), *sys.path])
    strict = ["-X", "warn_default_encoding", "-W", "error::EncodingWarning"]
    command = [sys.executable, *strict, "-c", KILLED_THEN_RESUMED, "convert", source_of("llama"), out]
    environment = os.environ | {"PYTHONPATH": path, "PYTHONIOENCODING": "ascii"}
    assert subprocess.run(command, env=environment).returncode == -signal.SIGKILL
    resumed = subprocess.run([*command, "--resume"], env=environment, capture_output=True, text=True)
    assert resumed.returncode == 0, resumed.stderr
    assert snapshot(out) == snapshot(convert(source_of("llama"), tmp_path / "plain").out)


def test_only_the_portable_modules_name_what_a_system_may_lack():
    allowed = {"support/portable.py", "support/cores.py", "conversion/locking.py", "reference/read_ahead.py"}
    attributes = {*like_windows.ABSENT_CALLS, "CDLL", "symlink", "symlink_to", "st_blocks", "SIGKILL"}
    words = attributes | {*like_windows.ABSENT_MODULES}
    root, named = Path(weightsmith.__file__).parent, set()
    for file in root.rglob("*.py"):
        text = file.read_text("utf-8")
        for node in ast.walk(ast.parse(text)) if words.intersection(re.findall(r"\w+", text)) else ():
            modules = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
            modules += [node.module] if isinstance(node, ast.ImportFrom) else []
            if set(modules) & {*like_windows.ABSENT_MODULES} or getattr(node, "attr", None) in attributes:
                named.add(file.relative_to(root).as_posix())
    assert named == allowed


@pytest.mark.parametrize(("answer", "plain_syncs"), [(None, 0), (errno.ENOTSUP, 1)])
def test_the_drives_cache_is_flushed_where_the_system_can(tmp_path, monkeypatch, answer, plain_syncs):
    import fcntl

    asked, synced = [], []

    def control(descriptor, command):
        asked.append(command)
        if answer:
            raise OSError(answer, "as on a network share")

    monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", control)
    monkeypatch.setattr(os, "fsync", synced.append)
    portable.sync(tmp_path)
    assert (asked, len(synced)) == ([51], plain_syncs)
