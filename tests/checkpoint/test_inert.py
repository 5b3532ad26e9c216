"""Our pickle machine beside Python's and torch's own readers, and on pickles that are made to do harm."""

import argparse
import enum
import pickle
import runpy
import tracemalloc
import zipfile
from collections import OrderedDict, defaultdict
from pathlib import Path

import pytest
import torch

from weightsmith.checkpoint.containers.inert import Record, brief, load_pickle, load_saved
from weightsmith.checkpoint.opening import open_checkpoint
from weightsmith.support.errors import InputError

FUZZER = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/fuzz_pickles.py"))


@pytest.mark.parametrize("protocol", range(1, 6))
def test_plain_data_is_what_python_reads(tmp_path, protocol):
    shared = [1.5, None, True]
    numbers = [0, 255, 256, 65536, -1, 2**31, -(2**70)]
    value = {
        "é\ud800": numbers,
        3: (shared, shared, (), (1,)),
        "od": OrderedDict(a=1),
        "many": [*map(str, range(2000))],
    }
    (tmp_path / "p").write_bytes(pickle.dumps(value, protocol))
    found = load_pickle(tmp_path / "p").value
    assert found == value and found[3][0] is found[3][1]


@pytest.mark.parametrize("protocol", [2, 4])
def test_other_objects_become_records(tmp_path, protocol):
    value = argparse.Namespace(kind=enum.STRICT, dtype=torch.bfloat16, counts=defaultdict(int, a=2))
    torch.save(value, tmp_path / "p.pt", pickle_protocol=protocol)
    found = load_saved(tmp_path / "p.pt").value
    assert (type(found), found.module, found.name) == (Record, "argparse", "Namespace")
    assert (found.fields["dtype"].name, found.fields["dtype"].args) == ("bfloat16", None)
    assert found.fields["counts"].entries == {"a": 2} and found.fields["kind"].args


def test_an_ordered_dict_of_python_2(tmp_path):
    (tmp_path / "p").write_bytes(data := b"\x80\x02ccollections\nOrderedDict\nq\x01]q\x02](U\x01aq\x03K\x01ea\x85R.")
    assert load_pickle(tmp_path / "p").value == pickle.loads(data) == {"a": 1}


def test_signs_that_torch_has_not_applied_yet(tmp_path):
    values = torch.randn(3, 2, dtype=torch.complex64)
    state = {"conjugate": values.conj(), "negated": values.clone().conj().imag}
    assert state["conjugate"].is_conj() and state["negated"].is_neg()
    torch.save(state, tmp_path / "a.pt")
    found = open_checkpoint(tmp_path).tensors
    assert {name: found[name].read().tolist() for name in state} == {name: t.tolist() for name, t in state.items()}


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [(b"K\x03K\x01\x86", b"K\x04K\x01\x86", "needs 28 bytes"), (b"QK\x00", b"QJ\xff\xff\xff\xff", "damaged")],
)
def test_a_view_must_lie_in_its_storage(tmp_path, old, new, cause):
    torch.save({"w": torch.zeros(2, 3)}, tmp_path / "a.pt")
    with zipfile.ZipFile(tmp_path / "a.pt") as saved, zipfile.ZipFile(tmp_path / "b.pt", "w") as changed:
        for name in saved.namelist():
            changed.writestr(name, saved.read(name).replace(old, new))
    with pytest.raises(InputError, match=cause):
        open_checkpoint(tmp_path / "b.pt")
    (tmp_path / "a.pt").write_bytes((tmp_path / "a.pt").read_bytes().replace(b"K\x03K\x01\x86", b"K\x01K\x02\x86"))
    with pytest.raises(InputError, match="checksum"):
        open_checkpoint(tmp_path / "a.pt")


def test_no_bomb_goes_off(tmp_path):
    tracemalloc.start()
    for bomb in FUZZER["bombs"](tmp_path / "canary"):
        with zipfile.ZipFile(tmp_path / "a.pt", "w") as archive:
            archive.writestr("a/data.pkl", b"\x80\x04}\x8c\x01w" + bomb + b"s.")
        with pytest.raises(InputError):
            assert len(brief(load_saved(tmp_path / "a.pt").value)) < 1000
            open_checkpoint(tmp_path / "a.pt")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20 << 20 and not (tmp_path / "canary").exists()


def test_a_short_run_of_the_fuzzer(tmp_path):
    cases = [FUZZER["CASES"] / name for name in ("verl-old-torch", "zero2", "zero3", "trainer-fsdp2")]
    outcomes = FUZZER["fuzz"](tmp_path, 0, lambda tried: tried < 200, cases)
    assert outcomes["opened"] > 20 and outcomes["refused"] > 20
