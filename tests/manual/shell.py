"""Runs a documented line in the current folder."""

import contextlib
import io
import os
import re
import runpy
import shlex
import shutil
import site
import subprocess
import sys
import venv
from pathlib import Path
from unittest import mock

import pytest

from manual.elsewhere import DOCS_CHECK, targets_for
from manual.pages import ROOT
from manual.stand_ins import HUB_IDS, provide
from weightsmith.cli.app import main

IS_DOCS_CHECK = bool(os.environ.get("WEIGHTSMITH_DOCS_CHECK"))
"""Set by `make docs-check`, which may use the network and take minutes."""
_PLAIN_TOOLS = ("sed", "cp", "mv", "rm", "mkdir", "ls", "cat")
_RENAMED = {"NAME-vllm": "llama-vllm"}


def follow(blocks):
    output = ""
    for block in blocks:
        for line in block.commands:
            output = run(line)
        if block.language == "text":
            assert _without_figures(block.text) in _without_figures(output), f"the last command printed:\n{output}"


def _without_figures(text):
    text = re.sub(r"(?<=logits: )(no difference|error .*\))", "", text)
    return re.sub(r"noise [-0-9.e]+, |(error|error is) ([0-9][-0-9.e]*[0-9]|0)|The same in .*", "", text)


def run(line):
    """Returns what it printed on stdout."""
    words = [_RENAMED.get(word, word) for word in shlex.split(line, comments=True)]
    if targets := targets_for(line):
        for target in targets:
            assert re.search(rf"^{target}:", (ROOT / "Makefile").read_text(), re.M), f"{line}: no `make {target}`"
        if words[0] == "make" or targets != [DOCS_CHECK] or not IS_DOCS_CHECK:
            return ""
    written = words[3:4] if words[1:2] in (["convert"], ["synth"]) else []
    for word in words[1:]:
        if word not in written and not (IS_DOCS_CHECK and word in HUB_IDS):
            provide(word)
    if written == ["OUT"]:  # Each use of the placeholder is another folder.
        shutil.rmtree("OUT", ignore_errors=True)
    if words[0] in _PLAIN_TOOLS:
        return subprocess.check_output(line, shell=True, text=True)
    program = "pip" if "pip" in words[:3] else "venv" if "venv" in words[:3] else words[0]
    assert program in _PROGRAMS, f"{line}: nothing runs this. Give it a target in tests/manual/elsewhere.py."
    expected = re.search(r"# exits (\d)", line)
    return _PROGRAMS[program](words, int(expected[1]) if expected else 0)


def _weightsmith(words, expected):
    words, redirect = (words[:-2], words[-1]) if words[-2] == ">" else (words, None)
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err), pytest.raises(SystemExit) as stop:
        main(words[1:])
    assert (stop.value.code or 0) == expected, f"{shlex.join(words)}\n{out.getvalue()}{err.getvalue()}"
    if redirect:
        Path(redirect).write_text(out.getvalue(), "utf-8")
    return out.getvalue()


def _python(words, expected):
    path, out = [str(Path(words[1]).parent.absolute()), *sys.path], io.StringIO()
    with mock.patch.multiple(sys, path=path, argv=words[1:]), contextlib.redirect_stdout(out):
        runpy.run_path(words[1], run_name="__main__")
    sys.modules.pop("model", None)  # Two examples have a module of this name.
    return out.getvalue()


def _hf(words, expected):
    """Publishes nothing: the hub's own command line reads the words, and its client is a mock."""
    from huggingface_hub.cli.hf import app

    assert words[1] == "upload"
    with mock.patch("huggingface_hub.cli.upload.get_hf_api") as client:
        app(words[1:], standalone_mode=False)
    (call,) = [call for call in client.return_value.method_calls if call[0].startswith("upload_")]
    return call.kwargs


def _pip(words, expected):
    """From the repository, into a new environment that also sees this one's libraries, so that torch is not fetched."""
    home = Path("pip-environment").absolute()
    venv.create(home, with_pip=True, clear=True)
    (next(home.glob("lib/*/site-packages")) / "outer.pth").write_text("\n".join(site.getsitepackages()))
    asked = [re.sub(r"git\+https://\S+", f"git+{ROOT.as_uri()}", word) for word in words[words.index("install") :]]
    subprocess.run([home / "bin/pip", *asked, "--quiet"], cwd=ROOT, check=True)
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    return subprocess.check_output([home / "bin/weightsmith", "recipe", "list"], text=True, env=environment)


def _venv(words, expected):
    return subprocess.check_output([sys.executable, *words[1:]], text=True)


_PROGRAMS = {"weightsmith": _weightsmith, "python": _python, "hf": _hf, "pip": _pip, "venv": _venv}
