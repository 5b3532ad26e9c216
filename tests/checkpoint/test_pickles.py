import argparse
import json
import pickle
import random
import signal
import zipfile
from collections import OrderedDict
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.distributed.checkpoint as dcp
from folder_tools import assert_same_bits, load
from torch.distributed.checkpoint.filesystem import SerializationFormat
from torch.distributed.checkpoint.metadata import ChunkStorageMetadata, MetadataIndex, TensorProperties
from torch.distributed.checkpoint.planner import SavePlan, TensorWriteData, WriteItem, WriteItemType

from weightsmith import convert
from weightsmith.checkpoint.opening import open_checkpoint
from weightsmith.checkpoint.tensors import FileStore
from weightsmith.support.errors import InputError

pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is")


class Touches:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


@pytest.fixture
def state():
    base = torch.randn(6, 5, 4, generator=torch.Generator().manual_seed(0))
    return {
        "whole": base,
        "tied": base,
        "rows": base[2:4],
        "turned": base.permute(2, 0, 1)[1:, ::2],
        "expanded": base[0, 0].expand(3, 4),
        "scalar": base[1, 1, 1],
        "half": torch.nn.Parameter(base.bfloat16()),
        "codes": base.to(torch.float8_e4m3fn).transpose(0, 1),
        "nothing": torch.zeros(0, 3),
    }


def same(checkpoint, state):
    """Whole tensors and arbitrary byte ranges, through stores that have been sent to a worker."""
    assert checkpoint.tensors.keys() == state.keys()
    rng = random.Random(0)
    for name, value in state.items():
        tensor = pickle.loads(pickle.dumps(checkpoint.tensors[name]))
        data = value.detach().contiguous().view(-1).view(torch.uint8).numpy().tobytes()
        assert (tensor.shape, tensor.read().tobytes()) == (value.shape, data)
        assert f"torch.{tensor.read().dtype}" == str(value.dtype)
        for _ in range(20):
            start, stop = sorted(rng.randint(0, len(data)) for _ in "ab")
            buffer = bytearray(stop - start)
            tensor.read_into(start, memoryview(buffer))
            assert buffer == data[start:stop]


@pytest.mark.parametrize("name", ["pytorch_model.bin", "last.pt", "consolidated.00.pth"])
def test_shared_storage_and_views_are_read_in_place(tmp_path, state, name):
    torch.save(state, tmp_path / name)
    checkpoint = open_checkpoint(tmp_path)
    same(checkpoint, state)
    assert isinstance(checkpoint.tensors["rows"].store, FileStore)


def test_the_format_before_zip_archives(tmp_path, state):
    del state["codes"]
    torch.save(state, tmp_path / "old.bin", _use_new_zipfile_serialization=False)
    same(open_checkpoint(tmp_path), state)


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_an_archive_that_was_packed_again(tmp_path, state, method):
    torch.save(state, tmp_path / "a.pt")
    with zipfile.ZipFile(tmp_path / "a.pt") as old, zipfile.ZipFile(tmp_path / "b.pt", "w", method) as new:
        for name in reversed(old.namelist()):
            new.writestr(name, old.read(name))
    same(open_checkpoint(tmp_path / "b.pt"), state)


@pytest.mark.parametrize("archive", [True, False])
@pytest.mark.parametrize("protocol", [3, 4, 5])
def test_later_pickle_protocols(tmp_path, state, protocol, archive):
    if not archive:
        del state["codes"]
    state = OrderedDict(state, **{"long" * 99: state["rows"], "torch": state["half"]})
    others = {"seed": b"\xff" * 300, "seen": {1, 2}, "frozen": frozenset("a"), "text": "x" * 70_000, "big": 1 << 80}
    write = partial(torch.save, f=tmp_path / "a.pt", pickle_protocol=protocol, _use_new_zipfile_serialization=archive)
    write(state | (others if protocol > 3 else {"seed": b"1"}))
    checkpoint = open_checkpoint(tmp_path)
    same(checkpoint, state)
    assert isinstance(checkpoint.tensors["rows"].store, FileStore) and "seed" in checkpoint.notes[0]
    write(state | {"hook": Touches(tmp_path / "ran")})
    with pytest.raises(InputError, match="only weights are loaded"):
        open_checkpoint(tmp_path)
    assert not (tmp_path / "ran").exists()


def test_an_archive_saved_without_checksums(tmp_path, state, request):
    request.addfinalizer(partial(torch.serialization.set_crc32_options, True))
    torch.serialization.set_crc32_options(False)
    torch.save(state, tmp_path / "a.pt")
    assert zipfile.ZipFile(tmp_path / "a.pt").testzip()
    same(open_checkpoint(tmp_path), state)


def test_fnuz_floats_are_read_and_written(tmp_path, state):
    codes = {"a": state["whole"].to(torch.float8_e4m3fnuz), "b": state["whole"].to(torch.float8_e5m2fnuz)}
    torch.save(codes, tmp_path / "a.pt")
    out = convert(tmp_path / "a.pt", tmp_path / "out", to="hf").out
    assert_same_bits(load(out), codes)
    for name, tensor in open_checkpoint(out).tensors.items():
        assert tensor.read().astype("float32").tolist() == codes[name].float().tolist()


def test_indexed_shards(tmp_path, state):
    for name in state:
        torch.save({name: state[name]}, tmp_path / f"{name}.bin")
    index = {"weight_map": {name: f"{name}.bin" for name in state}}
    (tmp_path / "pytorch_model.bin.index.json").write_text(json.dumps(index))
    same(open_checkpoint(tmp_path), state)


def test_a_trainers_dict_is_flattened(tmp_path, state):
    w = state["whole"]
    torch.save({"model": {"w": w}, "optimizer": {"state": {0: [w]}, "lr": 0.1}, "step": 7}, tmp_path / "a.pt")
    checkpoint = open_checkpoint(tmp_path)
    same(checkpoint, {"model.w": w, "optimizer.state.0.0": w})
    assert checkpoint.notes == ("Ignored in a.pt, as they are not tensors: optimizer.*, step.",)


def test_code_in_a_pickle_is_refused_and_never_run(tmp_path, state):
    torch.save({**state, "hook": Touches(tmp_path / "ran")}, tmp_path / "a.pt")
    (tmp_path / ".metadata").write_bytes(pickle.dumps(Touches(tmp_path / "ran")))
    with pytest.raises(InputError, match=r"a.pt: .*only weights are loaded"):
        open_checkpoint(tmp_path / "a.pt")
    with pytest.raises(InputError, match=r"\.metadata: .*not torch.distributed.checkpoint metadata"):
        open_checkpoint(tmp_path)
    assert not (tmp_path / "ran").exists()


def test_broken_pickles(tmp_path, state):
    file = tmp_path / "a.pt"
    loop = {}
    loop["again"] = loop
    for content, cause in [(state["whole"], "dict"), (loop, "nesting"), ({"s": torch.eye(2).to_sparse()}, "a.pt")]:
        torch.save(content, file)
        with pytest.raises(InputError, match=cause):
            open_checkpoint(file)
    torch.save(state, file)
    for data, cause in [(file.read_bytes()[:-99], "truncated"), (b"text", "damaged"), (b"", "empty")]:
        file.write_bytes(data)
        with pytest.raises(InputError, match=cause):
            open_checkpoint(file)


@pytest.mark.parametrize("collectives", [True, False])
@pytest.mark.parametrize("form", SerializationFormat)
def test_a_distributed_checkpoint_from_one_process(tmp_path, state, form, collectives):
    if form is SerializationFormat.SAFETENSORS:  # It takes neither views nor shared storage.
        state = {name: tensor.detach().contiguous().clone() for name, tensor in state.items()}
    writer = dcp.FileSystemWriter(tmp_path, serialization_format=form, sync_files=False)
    dcp.save({**state, "train_state": {"step": 3}}, storage_writer=writer, no_dist=True, use_collectives=collectives)
    checkpoint = open_checkpoint(tmp_path)
    same(checkpoint, state)
    metadata = ".metadata" if collectives else "__0.metadata"
    assert checkpoint.notes == (f"Ignored in {metadata}, as they are not tensors: train_state.*.",)


def save_chunks(folder, tensor, boxes, writer=None, rank=None):
    """Drive torch's planner and writer as one rank per box would; or as `rank` does when it saves on its own."""

    class Planner(dcp.DefaultSavePlanner):
        def resolve_data(self, item):
            chunk = item.tensor_data.chunk
            return tensor[tuple(slice(o, o + s) for o, s in zip(chunk.offsets, chunk.sizes, strict=True))].clone()

    plans = []
    for corner, sizes in boxes:
        chunk = ChunkStorageMetadata(torch.Size(corner), torch.Size(sizes))
        data = TensorWriteData(chunk, TensorProperties(tensor.dtype), tensor.shape)
        plans.append(SavePlan([WriteItem(MetadataIndex("w", corner), WriteItemType.SHARD, tensor_data=data)]))
    plans, metadata = dcp.default_planner.create_default_global_save_plan(plans)
    writer = writer or dcp.FileSystemWriter(folder, sync_files=False)
    writer.set_up_storage_writer(True, rank=rank, use_collectives=rank is None)
    plans = [writer.prepare_local_plan(plan) for plan in plans]
    results = [writer.write_data(plan, Planner()).wait() for plan in writer.prepare_global_plan(plans)]
    writer.finish(metadata, results)


GRID = [((r, c, 0), (rows, columns, 4)) for r, rows in [(0, 4), (4, 2), (6, 0)] for c, columns in [(0, 3), (3, 2)]]


@pytest.mark.parametrize("form", SerializationFormat)
def test_chunks_from_several_ranks(tmp_path, state, form):
    save_chunks(tmp_path, state["whole"], GRID, dcp.FileSystemWriter(tmp_path, serialization_format=form))
    same(open_checkpoint(tmp_path), {"w": state["whole"]})


@pytest.mark.filterwarnings("ignore:Detected an existing checkpoint")
def test_ranks_that_saved_on_their_own(tmp_path, state):
    for rank, box in enumerate([*GRID, GRID[0]]):
        save_chunks(tmp_path, state["whole"], [box], rank=rank)
    same(open_checkpoint(tmp_path), {"w": state["whole"]})
    (tmp_path / "__6.metadata").unlink()
    with pytest.raises(InputError, match="metadata for rank 6"):
        open_checkpoint(tmp_path)


def test_safetensors_shards_that_were_not_consolidated(tmp_path, state):
    def opened():
        return open_checkpoint(tmp_path).tensors

    save_chunks(tmp_path, state["whole"], GRID, dcp.HuggingFaceStorageWriter(str(tmp_path), save_distributed=True))
    assert opened()["w"].read().tolist() == state["whole"].tolist()
    min(tmp_path.iterdir()).unlink()
    with pytest.raises(InputError, match="chunks of w do not cover"):
        opened()


@pytest.mark.parametrize("boxes", [GRID[1:], [GRID[0], ((1, 0, 0), (4, 2, 4)), *GRID[2:]]])
def test_chunks_must_cover_the_tensor_once(tmp_path, state, boxes):
    save_chunks(tmp_path, state["whole"], boxes)
    with pytest.raises(InputError, match="chunks of w do not cover"):
        open_checkpoint(tmp_path)


def test_a_damaged_distributed_checkpoint(tmp_path, state):
    save_chunks(tmp_path, state["whole"], GRID)
    data = tmp_path / "__1_0.distcp"
    data.write_bytes((tmp_path / "__0_0.distcp").read_bytes())
    with pytest.raises(InputError, match=r"__1_0.distcp: w"):
        open_checkpoint(tmp_path).tensors["w"].read()
    for damage, cause in [
        (lambda: data.write_bytes(b"PK"), "__1_0.distcp: truncated: expected .* found 2"),
        (data.unlink, "missing data files: __1_0.distcp"),
        ((tmp_path / ".metadata").unlink, "need the hidden file .metadata"),
    ]:
        damage()
        with pytest.raises(InputError, match=cause):
            open_checkpoint(tmp_path)


@pytest.mark.parametrize("protocol", [2, 4])
def test_settings_beside_the_weights_are_ignored_unless_they_hold_one(tmp_path, state, protocol):
    file, loop = tmp_path / "a.pt", []
    args = argparse.Namespace(out=Path("runs"), signal=signal.SIGTERM, loss=np.float32(1), loop=loop)
    loop += [args, loop]
    torch.save({**state, "args": args}, file, pickle_protocol=protocol)
    checkpoint = open_checkpoint(file)
    same(checkpoint, state)
    assert checkpoint.notes == ("Ignored in a.pt, as they are not tensors: args.",)
    for held, name in [
        (argparse.Namespace(inner={"w": [state["whole"]]}), "argparse.Namespace"),
        (torch.nn.Linear(2, 2), "torch.nn.modules.linear.Linear"),
        (np.ones(3), "numpy"),
    ]:
        torch.save({**state, "held": held}, file, pickle_protocol=protocol)
        with pytest.raises(InputError, match=f"needs {name}"):
            open_checkpoint(file)
