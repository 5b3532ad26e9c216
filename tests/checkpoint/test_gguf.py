"""Our GGUF parser against the gguf package, on files that it wrote, and on damaged ones."""

import struct
from pathlib import Path

import gguf
import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from weightsmith.checkpoint.containers import gguf_header
from weightsmith.checkpoint.dtypes import ENCODINGS
from weightsmith.checkpoint.metadata import Entry
from weightsmith.checkpoint.opening import open_checkpoint
from weightsmith.checkpoint.tensors import MemoryStore
from weightsmith.support.errors import InputError

CASES = Path(__file__).parents[2] / "golden/gguf"


def written(path, **options):
    writer = gguf.GGUFWriter(path, "toy", **options)
    writer.add_int8("toy.i8", -3)
    writer.add_uint64("toy.u64", 2**63)
    writer.add_float64("toy.f64", 0.1)
    writer.add_array("toy.words", ["a", "", "é"])
    writer.add_array("toy.flags", [True, False])
    for name in "abc":
        writer.add_tensor(name, np.arange(6, dtype=np.float32).reshape(2, 3) + ord(name))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def text(words):
    return struct.pack("<Q", len(words)) + words


def key(name, kind, data):
    return text(name) + struct.pack("<I", kind) + data


def tensor(name, sizes=(8,), kind=0, offset=0):
    return text(name) + struct.pack(f"<I{len(sizes)}QIQ", len(sizes), *sizes, kind, offset)


def made(keys=(), tensors=(tensor(b"a"),), data=32, version=3, counts=None):  # noqa: B008
    head = b"GGUF" + struct.pack("<IQQ", version, *(counts or (len(tensors), len(keys)))) + b"".join([*keys, *tensors])
    return head + bytes(-len(head) % 32 + data)


@pytest.mark.parametrize("path", sorted(CASES.glob("*/*.gguf")), ids=lambda path: path.parent.name)
def test_a_file_reads_as_the_gguf_package_reads_it(path, monkeypatch):
    monkeypatch.setattr(gguf_header, "_FIRST_READ", 7)  # So that strings straddle the reads.
    ours, theirs = open_checkpoint(path), gguf.GGUFReader(path)
    fields = {name: field.contents() for name, field in theirs.fields.items() if not name.startswith("GGUF.")}
    assert {name: entry.value for name, entry in ours.metadata.items()} == fields
    assert [(t.name, t.dtype, t.shape, t.start, t.nbytes) for t in ours.tensors.values()] == [
        (t.name, t.tensor_type.name, tuple(t.shape[::-1]), t.data_offset, t.n_bytes) for t in theirs.tensors
    ]


def test_block_sizes_are_those_of_the_gguf_package():
    theirs = {kind.name: sizes for kind, sizes in gguf.GGML_QUANT_SIZES.items()}
    del theirs["Q8_1"]  # It still counts two float32 scales, where ggml has two float16. No file holds this type.
    assert {name: (ENCODINGS[name].elements, ENCODINGS[name].nbytes) for name in theirs} == theirs


def test_a_file_takes_nothing_from_its_folder(tmp_path):
    for name in ("config.json", "tokenizer.json"):
        (tmp_path / name).write_text("{}")
    for source in (written(tmp_path / "m.gguf"), tmp_path):
        found = open_checkpoint(source)
        assert (found.location, found.own_layout) == (str(tmp_path / "m.gguf"), "gguf")
        assert (found.optional_config, found.side_files, found.manifest) == (None, {}, None)
    assert found.metadata["toy.i8"] == Entry("i8", -3)
    assert found.metadata["toy.words"] == Entry("string[]", ["a", "", "é"])
    written(tmp_path / "other.gguf")
    with pytest.raises(InputError, match=r"several GGUF files: m\.gguf, other\.gguf"):
        open_checkpoint(tmp_path)


@pytest.mark.parametrize("small_first", [False, True])
def test_a_split_file_opens_by_any_part_or_by_its_folder(tmp_path, small_first):
    written(tmp_path / "m.gguf", split_max_tensors=1, small_first_shard=small_first)
    parts = sorted(tmp_path.iterdir())
    for source in (*parts, tmp_path):
        found = open_checkpoint(source)
        assert found.weight_files == tuple(parts)
        assert [t.read()[0, 0] for t in found.tensors.values()] == [97, 98, 99]
        assert "toy.u64" in found.metadata
    with pytest.raises(InputError, match=f"Did you mean {parts[0]}"):
        open_checkpoint(tmp_path / "m.gguf")


def test_parts_that_are_missing_swapped_or_renamed_are_refused(tmp_path):
    written(tmp_path / "m.gguf", split_max_tensors=1)
    first, second, third = sorted(tmp_path.iterdir())
    second.rename(tmp_path / "alone.gguf")
    with pytest.raises(InputError, match=f"Missing: {second.name}"):
        open_checkpoint(first)
    with pytest.raises(InputError, match=r"split\.count 1; found 1 and 3"):
        open_checkpoint(tmp_path / "alone.gguf")
    second.write_bytes(third.read_bytes())
    with pytest.raises(InputError, match=r"expected split\.no 1"):
        open_checkpoint(first)


ALIGNMENT = b"general.alignment"
DAMAGE = {
    "is empty": b"",
    "Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\n",
    "not a GGUF file": b"PK\x03\x04" + bytes(60),
    "format that came before": b"tjgg" + bytes(60),
    "version 2 or 3, found 1": made(version=1),
    "version 2 or 3, found 4": made(version=4),
    "big-endian": made(version=3 << 24),
    "tensors, past the limit": made(counts=(2**60, 0)),
    "keys, past the limit": made(counts=(0, 2**60)),
    "items of metadata": made([key(b"k", 9, struct.pack("<IQ", 8, 2**40))]),
    "truncated or damaged": made([key(b"k", 8, struct.pack("<Q", 2**62))]),
    "array of arrays": made([key(b"k", 9, struct.pack("<IQ", 9, 1))]),
    "unknown value type 13": made([key(b"k", 13, b"")]),
    "key k appears twice": made([key(b"k", 0, b"1")] * 2),
    "which is not text": made([key(b"\xff\n", 0, b"1")]),
    "power of two, found u32 0": made([key(ALIGNMENT, 4, bytes(4))]),
    "power of two, found u32 24": made([key(ALIGNMENT, 4, struct.pack("<I", 24))]),
    "power of two, found string": made([key(ALIGNMENT, 8, text(b"32"))]),
    "tensor a appears twice": made(tensors=[tensor(b"a"), tensor(b"a", offset=32)], data=64),
    "b overlaps a": made(tensors=[tensor(b"a"), tensor(b"b", offset=16)], data=64),
    "b does not follow a": made(tensors=[tensor(b"a"), tensor(b"b", offset=64)], data=96),
    "has 5 axes": made(tensors=[tensor(b"a", (1,) * 5)]),
    "impossible shape": made(tensors=[tensor(b"a", (2**40, 2**40, 0))]),
    "unknown ggml type 4": made(tensors=[tensor(b"a", kind=4)]),
    "rows of Q8_0 come in 32s": made(tensors=[tensor(b"a", (16, 2), kind=8)]),
    "truncated: expected 96 bytes, found 95": made(data=31),
    "holds no tensors": made(tensors=()),
}


@pytest.mark.parametrize("message", DAMAGE)
def test_a_damaged_file_is_refused_with_its_cause(tmp_path, message):
    (tmp_path / "m.gguf").write_bytes(DAMAGE[message])
    with pytest.raises(InputError, match=rf"m\.gguf: .*{message}"):
        open_checkpoint(tmp_path / "m.gguf")


def test_a_huge_length_in_a_huge_file_is_refused_without_reading_it(tmp_path):
    with (tmp_path / "m.gguf").open("wb") as file:
        file.write(made([key(b"k", 8, struct.pack("<Q", 2**33))]))
        file.truncate(2**34)
    with pytest.raises(InputError, match="bytes of GGUF header, past the limit"):
        open_checkpoint(tmp_path / "m.gguf")


def test_bytes_after_the_last_tensor_are_noted(tmp_path):
    (tmp_path / "m.gguf").write_bytes(made(data=40))
    assert open_checkpoint(tmp_path / "m.gguf").notes == ("Ignored in m.gguf: 8 bytes after the last tensor.",)


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    return written(tmp_path_factory.mktemp("gguf") / "m.gguf").read_bytes()


def parsed(data):
    return gguf_header.read_header(MemoryStore("m.gguf", bytes(data)), len(data))


def test_a_file_cut_anywhere_before_its_last_value_is_refused(sound):
    for size in range(len(sound) - 8):  # The last tensor has 8 bytes of padding.
        with pytest.raises(InputError):
            parsed(sound[:size])


NUMBERS = st.sampled_from([0, 1, 8, 9, 31, 2**31, 2**32 - 1, 2**63, 2**64 - 1]).map(lambda n: struct.pack("<Q", n))
EDITS = st.tuples(st.integers(0, 400), st.integers(0, 8), st.binary(max_size=8) | NUMBERS, st.booleans())


@settings(max_examples=500, deadline=None, database=None, suppress_health_check=list(HealthCheck))
@given(st.lists(EDITS, min_size=1, max_size=4))
def test_any_edit_is_refused_or_leaves_tensors_inside_the_file(sound, edits):
    data = bytearray(sound)
    for at, removed, inserted, in_place in edits:
        data[at : at + (len(inserted) if in_place else removed)] = inserted
    try:
        tensors = parsed(data).tensors.values()
    except InputError as error:
        assert str(error).startswith("m.gguf: ") and str(error).isprintable()
        return
    ends = [0, *(edge for each in tensors for edge in (each.start, each.start + each.nbytes)), len(data)]
    assert ends == sorted(ends)
