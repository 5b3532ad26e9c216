import json
import random

import pytest
from safetensors import SafetensorError, deserialize

from weightsmith.checkpoint import limits
from weightsmith.checkpoint.containers import headers
from weightsmith.checkpoint.opening import open_checkpoint
from weightsmith.support.errors import InputError


def entry(begin, end, shape=None, dtype="U8"):
    return {"dtype": dtype, "shape": [end - begin] if shape is None else shape, "data_offsets": [begin, end]}


def packed(header, data=b"abcd"):
    text = (header if isinstance(header, str) else json.dumps(header)).encode()
    return len(text).to_bytes(8, "little") + text + data


@pytest.fixture
def opened(tmp_path):
    def write_and_open(data):
        (tmp_path / "model.safetensors").write_bytes(data)
        return open_checkpoint(tmp_path)

    return write_and_open


@pytest.mark.parametrize("metadata", [{}, {"__metadata__": None}, {"__metadata__": {}}])
def test_metadata_may_be_absent_empty_or_null(opened, metadata):
    tensors = opened(packed({**metadata, "b": entry(1, 4), "none": entry(1, 1), "a": entry(0, 1, [])})).tensors
    assert {name: t.read().tolist() for name, t in tensors.items()} == {"a": 97, "none": [], "b": [98, 99, 100]}


BROKEN = {
    "Git LFS pointer.*git lfs pull": b"version https://git-lfs.github.com/spec/v1\noid sha256:4d\nsize 12\n",
    "empty": b"",
    "web page": b"<!DOCTYPE html><html>",
    "GGUF": b"GGUF\3\0\0\0\0\0",
    "expected at least 8 bytes, found 3": b"abc",
    "expected at least 72 bytes, found 20": packed({"abc": entry(0, 10)})[:20],
    "expected 72 bytes, found 70": packed({"a": entry(0, 4)})[:-2],
    "accounts for": packed({"a": entry(0, 3)}),
    "b overlaps a by 1": packed({"a": entry(0, 3), "b": entry(2, 4)}),
    "gap of 1 bytes between a and b": packed({"a": entry(0, 1), "b": entry(2, 4)}),
    "16 bytes, but has 4": packed({"a": entry(0, 4, dtype="F32")}),
    "dtype 'F4'": packed({"a": entry(0, 4, dtype="F4")}),
    "a: Expected `int` >= 0": packed({"a": entry(0, 4, [-2, -2])}),
    "length <= 32": packed({"a": entry(0, 4, [4] + [1] * 40)}),
    "not a JSON object": packed("[]"),
    "no tensors": packed({}, b""),
    "'a' is duplicated": packed(f'{{"a": {json.dumps(entry(0, 4))}, "a": {json.dumps(entry(0, 4, [2, 2]))}}}'),
    "limit of 100,000,000": (1 << 40).to_bytes(8, "little") + b"{}",
    "limit of 1,024": packed({"a" * 2000: entry(0, 4)}),
}


@pytest.mark.parametrize("cause", BROKEN)
def test_a_broken_file_is_refused_by_its_cause(opened, cause):
    with pytest.raises(InputError, match=cause):
        opened(BROKEN[cause])


def test_the_tensor_limit_counts_across_shards(tmp_path, save, monkeypatch):
    assert headers.MAX_TENSORS == limits.MAX_TENSORS
    monkeypatch.setattr(headers, "MAX_TENSORS", 3)
    save("a.safetensors", 0, 1)
    save("b.safetensors", 2, 3)
    with pytest.raises(InputError, match=r"b.safetensors: 4 tensors so far, past the limit of 3"):
        open_checkpoint(tmp_path)


def test_damaged_headers_are_judged_as_the_library_judges_them(opened, save):
    clean = save("model.safetensors").read_bytes()
    rng = random.Random(0)
    accepted = 0
    for _ in range(600):
        data = bytearray(clean)
        data[rng.randrange(8 + clean[0] + 256 * clean[1])] = rng.choice(b'0123456789-,:"[]{}e.\xff\0')
        try:
            expected = {name: bytes(tensor["data"]) for name, tensor in deserialize(bytes(data))}
        except SafetensorError:
            with pytest.raises(InputError, match=r"model\.safetensors"):
                opened(data)
        else:
            accepted += 1
            assert {name: t.read().tobytes() for name, t in opened(data).tensors.items()} == expected
    assert 0 < accepted < 300
