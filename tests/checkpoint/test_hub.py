"""The real hub client against a small hub on loopback."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from huggingface_hub import constants, snapshot_download

from weightsmith.checkpoint.opening import open_checkpoint
from weightsmith.support.errors import InputError

COMMITS = {"main": "a" * 40, "v1": "b" * 40}
REFUSAL = {"X-Error-Message": "Invalid credentials in Authorization header", "Retry-After": "0"}


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        path = unquote(urlsplit(self.path).path)
        if "/acme/tiny" not in path:
            return self.reply(404, b"", {"X-Error-Code": "RepoNotFound"})
        if self.server.refusals:
            return self.reply(self.server.refusals.pop(), b"", REFUSAL)
        if "/tree/" in path:
            tree = [{"type": "file", "path": name, "size": 1, "oid": "0"} for name in self.server.files]
            return self.reply(200, json.dumps(tree).encode(), {})
        if path.startswith("/api/"):
            revision, name = path.partition("/revision/")[2] or "main", None
        else:
            revision, _, name = path.partition("/resolve/")[2].partition("/")
        if self.server.is_mirror and name is None and revision != "main":
            return self.reply(404, b"", {})
        commit = COMMITS.get(revision, revision)
        if commit not in COMMITS.values():
            return self.reply(404, b"", {"X-Error-Code": "RevisionNotFound"})
        files = {**self.server.files, "config.json": json.dumps({"commit": commit}).encode()}
        if name is None:
            info = {"id": "acme/tiny", "sha": commit, "siblings": [{"rfilename": name} for name in files]}
            return self.reply(200, json.dumps(info).encode(), {})
        data = files[name]
        headers = {"X-Repo-Commit": commit, "ETag": hashlib.sha1(data).hexdigest()}
        if wanted := self.headers["range"]:
            first, last = map(int, wanted.removeprefix("bytes=").split("-"))
            return self.reply(206, data[first : last + 1], {"Content-Range": f"bytes {first}-{last}/{len(data)}"})
        if self.command == "GET":
            self.server.downloaded.add(name)
        return self.reply(200, data, headers)

    do_HEAD = do_GET

    def reply(self, status, data, headers):
        self.send_response(status)
        for key, value in {**headers, "Content-Length": len(data)}.items():
            self.send_header(key, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(data)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def hub(tmp_path, save, monkeypatch):
    index = {}
    save("a.safetensors", 0, 1, index=index)
    save("b.safetensors", 2, 3, index=index)
    server = ThreadingHTTPServer(("127.0.0.1", 0), Hub)
    server.files = {path.name: path.read_bytes() for path in tmp_path.iterdir()}
    server.files |= dict.fromkeys(["tokenizer.json", "pytorch_model.bin", "onnx/model.onnx"], b"{}")
    server.downloaded, server.refusals, server.is_mirror = set(), [], False
    endpoint = f"http://127.0.0.1:{server.server_port}"
    for name, value in {
        "ENDPOINT": endpoint,
        "HUGGINGFACE_CO_URL_TEMPLATE": endpoint + "/{repo_id}/resolve/{revision}/{filename}",
        "HF_HUB_CACHE": str(tmp_path / "cache"),
        "HF_HUB_OFFLINE": False,
        "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
        "HF_HUB_DISABLE_TELEMETRY": True,
    }.items():
        monkeypatch.setattr(constants, name, value)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


def test_only_the_needed_files_are_fetched(hub, holds):
    checkpoint = open_checkpoint("acme/tiny", revision="v1")
    assert holds(checkpoint) == f"acme/tiny is read at commit {COMMITS['v1']}. Ignored files: onnx/, pytorch_model.bin."
    assert (checkpoint.location, checkpoint.revision) == ("acme/tiny", COMMITS["v1"])
    assert checkpoint.config.values["commit"] == COMMITS["v1"]
    assert list(checkpoint.side_files) == ["tokenizer.json"]
    assert checkpoint.side_files["tokenizer.json"].read() == (checkpoint.folder / "tokenizer.json").read_bytes()
    assert hub.downloaded == {"config.json", *hub.files} - {"pytorch_model.bin", "onnx/model.onnx"}


def test_headers_only_downloads_no_weights(hub, holds):
    holds(open_checkpoint("acme/tiny", headers_only=True))
    assert hub.downloaded == {"config.json", "model.safetensors.index.json"}
    hub.files = {"pytorch_model.bin": b"{}"}
    with pytest.raises(InputError, match="only pickled weights"):
        open_checkpoint("acme/tiny", headers_only=True)


def test_the_cache_serves_when_offline(hub, holds, monkeypatch):
    open_checkpoint("acme/tiny")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    checkpoint = open_checkpoint("acme/tiny")
    assert "cached" in holds(checkpoint) and checkpoint.revision == COMMITS["main"]


@pytest.mark.parametrize("status", [401, 429, 503])
def test_a_hub_that_refuses_is_asked_again_and_the_cache_never_stands_in(hub, status):
    hub.refusals += [status] * 3
    assert open_checkpoint("acme/tiny").revision == COMMITS["main"]
    hub.refusals += [status] * 4
    with pytest.raises(InputError, match=rf"{status}.*HF_HUB_OFFLINE=1"):
        open_checkpoint("acme/tiny")


@pytest.mark.parametrize("settings", ["*.json", "*.index.json"])
def test_a_part_of_a_model_serves_offline(hub, holds, monkeypatch, settings):
    snapshot_download("acme/tiny", allow_patterns=["*.safetensors", settings])
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert ("tokenizer.json" in holds(open_checkpoint("acme/tiny"))) == (settings != "*.json")
    with pytest.raises(InputError, match="no copy in the hub's cache"):
        open_checkpoint("acme/tiny", revision="v1")


def test_a_commit_on_a_mirror_that_knows_only_branches(hub, holds):
    hub.is_mirror = True
    holds(open_checkpoint("acme/tiny", revision=COMMITS["main"]))
    with pytest.raises(InputError, match="has no revision"):
        open_checkpoint("acme/tiny", revision=COMMITS["v1"])
    hub.is_mirror = False
    open_checkpoint("acme/tiny", revision="v1")
    hub.is_mirror = True
    assert open_checkpoint("acme/tiny", revision=COMMITS["v1"]).config.values["commit"] == COMMITS["v1"]


def test_a_hub_id_as_the_config_brings_its_tokenizer_and_no_weights(hub, tmp_path):
    found = open_checkpoint(tmp_path, config="acme/tiny")
    assert found.config.values["commit"] == COMMITS["main"] and hub.downloaded == {"config.json", "tokenizer.json"}
    again = open_checkpoint(tmp_path, config=found.config.given_as.resolve())
    assert again.side_files == found.side_files and list(found.side_files) == ["tokenizer.json"]


def test_a_runs_folder_on_the_hub(hub):
    run = Path(__file__).parents[1] / "training/cases/verl-fsdp2/source"
    hub.files = {f"global_step_5/actor/{f.relative_to(run)}": f.read_bytes() for f in run.rglob("*.*")}
    found = open_checkpoint("acme/tiny")
    assert (found.location, found.training.kind, found.config.architecture) == (
        "acme/tiny",
        "fsdp-ranks",
        "Qwen3ForCausalLM",
    )
    assert not [name for name in hub.downloaded if "optim" in name]


def test_a_mistyped_path_or_revision(hub, tmp_path, monkeypatch):
    (tmp_path / "models/llama").mkdir(parents=True)
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=r"no such file or folder here.*Did you mean models/llama"):
        open_checkpoint("models/lama")
    with pytest.raises(InputError, match="no revision 'v9'"):
        open_checkpoint("acme/tiny", revision="v9")


def test_a_gguf_file_in_a_repo_is_fetched_alone_or_only_by_its_header(hub):
    data = (Path(__file__).parents[2] / "golden/gguf/llama/bf16.gguf").read_bytes()
    hub.files |= {"small/model.gguf": data, "other.gguf": data}
    for headers_only in (True, False):
        found = open_checkpoint("acme/tiny/small/model.gguf", headers_only=headers_only)
        assert (found.location, found.revision) == ("acme/tiny/small/model.gguf", COMMITS["main"])
        assert found.optional_config is None and found.tensors["output_norm.weight"].read().shape == (96,)
        assert hub.downloaded - {"config.json"} == (set() if headers_only else {"small/model.gguf"})
    with pytest.raises(InputError, match=r"has no file q4\.gguf\. Its GGUF files are: other\.gguf, small/model\.gguf"):
        open_checkpoint("acme/tiny/q4.gguf")
