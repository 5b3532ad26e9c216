"""A new file format is a container, a writer and perhaps an encoding, and touches nothing else."""

import json

import pytest

from weightsmith import InputError, convert, inspect
from weightsmith.checkpoint import dtypes
from weightsmith.checkpoint.config import Config
from weightsmith.checkpoint.containers import selection
from weightsmith.checkpoint.containers.container import Opened
from weightsmith.checkpoint.ranks import Rank
from weightsmith.checkpoint.side_files import SideFile
from weightsmith.checkpoint.tensors import MemoryStore, StoredTensor
from weightsmith.checkpoint.writers.catalogue import WRITERS
from weightsmith.checkpoint.writers.writer import FileLayout
from weightsmith.conversion import jobs

HEAD_BYTES = 256


def head(config, headers):
    return json.dumps([config, headers]).encode().ljust(HEAD_BYTES)


class Toy:
    """A JSON head that holds the config too, and then the tensors."""

    ranked = False

    def claims(self, names, location):
        return list(filter(self.takes, names))

    def takes(self, name):
        return name.endswith(".toy")

    def open(self, folder, files):
        ((store, _),) = folder.stores(files)
        store.read_into(0, memoryview(text := bytearray(HEAD_BYTES)))
        (config, headers), table, start = json.loads(text), {}, HEAD_BYTES
        for name, dtype, shape in headers:
            table[name] = StoredTensor(name, dtype, tuple(shape), store, start)
            start += table[name].nbytes
        made = {"vocab.txt": SideFile(MemoryStore(store.path, b"a\nb\n"), 4)}
        return Opened({Rank(): table}, files, config=Config.of(config, folder.path / files[0]), side_files=made)

    def lay_out(self, ranks, config, most):
        offsets, end = {}, HEAD_BYTES
        for header in ranks[Rank()]:
            offsets[header.name], end = end, end + header.nbytes
        described = [[header.name, header.dtype, header.shape] for header in ranks[Rank()]]
        return [FileLayout("model.toy", head(config.raw, described), end, offsets)]


@pytest.fixture
def toy_format(monkeypatch):
    monkeypatch.setattr(selection, "CONTAINERS", [*selection.CONTAINERS, Toy()])
    monkeypatch.setitem(WRITERS, "toy", Toy())
    monkeypatch.setitem(dtypes.ENCODINGS, "Q8_0", dtypes.Encoding("Q8_0", "q8_0", nbytes=34, elements=32))
    monkeypatch.setattr(jobs, "PIECE_BYTES", 100)


def test_blocks_of_codes_pass_through_a_format_of_its_own(tmp_path, toy_format):
    first, second = bytes(range(136)), bytes(range(100, 168))
    (tmp_path / "in").mkdir()
    source = tmp_path / "in/source.toy"
    source.write_bytes(head({"width": 64}, [["a", "Q8_0", [2, 64]], ["b", "Q8_0", [1, 64]]]) + first + second)
    rule = "{from: {b: [1, width], a: [2, width]}, concat: 0, to: both}"
    (tmp_path / "r.yaml").write_text(f"format: 2\nfrom: hf\nto: mine\nfiles: toy\nrules: [{rule}]")
    out = convert(source, tmp_path / "out", recipe=tmp_path / "r.yaml").out
    assert (out / "model.toy").read_bytes() == head({"width": 64}, [["both", "Q8_0", [3, 64]]]) + second + first
    assert (out / "vocab.txt").read_bytes() == b"a\nb\n"
    found = inspect(out, digests=True)
    assert (found.exit_code, found.elements, found.nbytes) == (0, 192, 204)


@pytest.mark.parametrize(
    ("files", "steps", "message"),
    [
        ("indexed", "to: b", "safetensors cannot hold"),
        ("toy", "split: 1, to: {b: 16, c: 48}", "whole rows"),
        ("toy", "ops: [rearrange: r c -> c r]", "whole rows"),
        ("toy", "ops: [pad: [2, 64]]", "whole rows"),
    ],
)
def test_blocks_of_codes_are_never_cut_or_mislabelled(tmp_path, toy_format, files, steps, message):
    (tmp_path / "in").mkdir()
    (tmp_path / "in/source.toy").write_bytes(head({}, [["a", "Q8_0", [1, 64]]]) + bytes(68))
    rule = f"{{from: a, shape: [1, 64], {steps}}}"
    (tmp_path / "r.yaml").write_text(f"format: 2\nfrom: hf\nto: mine\nfiles: {files}\nrules: [{rule}]")
    with pytest.raises(InputError, match=message):
        convert(tmp_path / "in/source.toy", tmp_path / "out", recipe=tmp_path / "r.yaml")
    assert not (tmp_path / "out").exists()
