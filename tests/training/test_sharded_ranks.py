"""FSDP and ZeRO in other sizes and variants than the cases have, and the folders that must be refused."""

import os
import pickle
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from folder_tools import assert_same_bits, load
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard
from torch.distributed.tensor.placement_types import _StridedShard
from trainer_files import as_rank, save_fsdp, save_zero

from weightsmith import convert
from weightsmith.checkpoint.opening import open_checkpoint
from weightsmith.support.errors import InputError

CASES = Path(__file__).with_name("cases")
SHAPES = {"a.weight": (13, 7), "b.weight": (3, 5), "experts": (2, 9, 4), "c.bias": (1,), "d.bias": (11,), "e": (6, 6)}


def weights(seed=0):
    generator = torch.Generator().manual_seed(seed)
    return {name: torch.randn(shape, generator=generator) for name, shape in SHAPES.items()}


def read(folder):
    """Through stores that have been sent to a worker."""
    tensors = pickle.loads(pickle.dumps(open_checkpoint(folder).tensors))
    return {name: torch.from_numpy(tensor.read()) for name, tensor in tensors.items()}


def refused(folder, cause):
    out = folder.parent / "out"
    with pytest.raises(InputError, match=cause):
        convert(folder, out, to="hf")
    assert not list(folder.parent.glob("*out*"))


def last_axis(name, tensor):
    return [Shard(tensor.ndim - 1)]


def hybrid(name, tensor):
    return None if name == "e" else [Replicate(), Shard(0)]


@pytest.mark.parametrize(
    ("mesh", "placements"),
    [
        ((1,), last_axis),
        ((4,), last_axis),
        ((11,), lambda name, tensor: [Shard(0)]),
        ((2, 3), hybrid),
        ((3, 2), lambda name, tensor: [Shard(tensor.ndim - 1), Shard(0)]),
    ],
)
def test_fsdp_pieces_are_joined(tmp_path, mesh, placements):
    assert_same_bits(read(save_fsdp(tmp_path, weights(), mesh, placements)), weights())


def test_accelerates_rank_files(tmp_path):
    run = save_fsdp(tmp_path / "run", weights(), (3,))
    (run / "fsdp_config.json").unlink()
    for file in list(run.iterdir()):
        file.rename(run / f"pytorch_model_fsdp_0_rank{file.stem[-1]}.bin")
    assert_same_bits(read(run), weights())
    (run / "pytorch_model_fsdp_0_rank2.bin").unlink()
    refused(run, "A rank is missing")


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda run: (run / "model_world_size_4_rank_3.pt").unlink(), "rank 3 of 4 is missing"),
        (lambda run: save_fsdp(run, weights(), (2,)), "different saves: model_world_size_2"),
        (lambda run: (run / "fsdp_config.json").write_text('{"world_size": 8}'), "world_size is 8"),
        (lambda run: save_fsdp(run, weights() | {"e": torch.eye(6)}, (2, 2), hybrid, ranks=[1]), "same e, but"),
        (lambda run: save_fsdp(run, weights(1) | {"e": weights()["e"]}, (2, 2), hybrid, ranks=[3]), "same a.weight"),
        (lambda run: save_fsdp(run, {"e": weights()["e"]}, (2, 2), hybrid, ranks=[2]), "do not both hold a.weight"),
        (lambda run: save_fsdp(run, weights(), (4,), ranks=[1]), r"\(Shard\(0\)\), and the first rank as"),
    ],
)
def test_fsdp_folders_that_are_not_one_step(tmp_path, damage, cause):
    damage(run := save_fsdp(tmp_path / "run", weights(), (2, 2), hybrid))
    refused(run, cause)


def test_one_ranks_file_in_place_of_anothers(tmp_path):
    run = save_fsdp(tmp_path / "run", weights(), (3,))
    refused(run / "model_world_size_3_rank_0.pt", "Give its folder")
    shutil.copy(run / "model_world_size_3_rank_0.pt", run / "model_world_size_3_rank_1.pt")
    refused(run, "hold the same piece of a.weight")


@pytest.mark.parametrize("placement", [Partial(), _StridedShard(0, split_factor=2), None])
def test_placements_that_cannot_be_joined(tmp_path, placement):
    from torch.distributed._shard.sharded_tensor import Shard as Piece
    from torch.distributed._shard.sharded_tensor import ShardedTensor, ShardMetadata

    (run := tmp_path / "run").mkdir()
    with as_rank(0, (1,)) as mesh:
        if placement:
            tensor = DTensor.from_local(torch.eye(4), mesh, [placement])
        else:
            piece = Piece(torch.eye(4), ShardMetadata([0, 0], [4, 4], "rank:0/cpu"))
            tensor = ShardedTensor._init_from_local_shards([piece], 4, 4)
        torch.save({"w": tensor}, run / "model_world_size_1_rank_0.pt")
    refused(run, f"w is (placed as|a) {type(placement or tensor).__name__}")


@pytest.mark.parametrize(("stage", "ranks", "align"), [(1, 1, 1), (1, 3, 8), (2, 11, 1), (3, 1, 1), (3, 12, 1)])
def test_zero_groups_are_joined(tmp_path, stage, ranks, align):
    state = weights() | {"count": torch.tensor([3, 4])}
    state["b.weight"] = state["b.weight"].bfloat16().float()
    kinds = {"frozen": ["b.weight"], "buffers": ["e", "count"], "aliases": {"head": "a.weight", "again": "b.weight"}}
    save_zero(tmp_path, state, stage, ranks, align=align, **kinds)
    assert_same_bits(read(tmp_path), state | {"head": state["a.weight"], "again": state["b.weight"]})


def edited(file, edit):
    state = torch.load(file)
    edit(state.get("optimizer_state_dict", state))
    torch.save(state, file)


def master(rank):
    return f"bf16_zero_pp_rank_{rank}_mp_rank_00_optim_states.pt"


def test_the_bfloat16_optimizer_states_no_stage(tmp_path):
    for file in save_zero(tmp_path, weights(), 1, 2).glob("*optim*"):
        edited(file, lambda state: state.pop("zero_stage"))
    assert_same_bits(read(tmp_path), weights())


@pytest.mark.parametrize(
    ("stage", "name", "other", "cause"),
    [
        (2, master(2), None, "rank 2 of 3 is missing"),
        (3, master(0), None, "rank 0 of 3 is missing"),
        (3, "zero_pp_rank_2_mp_rank_00_model_states.pt", None, "rank 2 of 3 is missing"),
        (2, "mp_rank_00_model_states.pt", None, "lacks the file that names the weights"),
        (3, master(1), {"step": 3}, "in its step: 3, against 2"),
        (3, "zero_pp_rank_1_mp_rank_00_model_states.pt", {"step": 3}, "in its step: 3, against 2"),
        (2, master(1), {}, "rank_1.*not those that mp_rank_00_model_states.pt was rounded from"),
        (2, master(1), {"ranks": 4}, "in its ranks: 4, against 3"),
        (2, master(3), {"ranks": 4}, "saved by 3 ranks, but has bf16_zero_pp_rank_3"),
        (3, master(1), {"frozen": ["e"]}, "values on each rank, and rank 1 holds"),
        (2, "mp_rank_00_model_states.pt", {"frozen": ["e"]}, "parameters of group 0 take"),
        (2, "zero_pp_rank_0_mp_rank_00_model_states.pt", {"stage": 3}, "mixes the files of different saves"),
    ],
)
def test_zero_folders_that_are_not_one_step(tmp_path, stage, name, other, cause):
    step = save_zero(tmp_path / "run", weights(), stage, 3)
    if other is None:
        (step / name).unlink()
    else:
        shutil.copy(save_zero(tmp_path / "more", weights(1), **{"stage": stage, "ranks": 3, **other}) / name, step)
    refused(tmp_path / "run", cause)


def test_fragments_are_listed_in_another_order_with_round_robin_gradients(tmp_path):
    listed = [{"e": SimpleNamespace(start=0, numel=36)}, {}]
    edited(save_zero(tmp_path, weights(), 2, 2) / master(0), lambda state: state.update(param_slice_mappings=listed))
    assert_same_bits(read(tmp_path), weights())


def test_zero_files_under_each_others_names(tmp_path):
    step = shutil.copytree(CASES / "zero2/source", tmp_path / "run") / "global_step2"
    for old, new in [(0, 9), (1, 0), (9, 1)]:
        (step / master(old)).rename(step / master(new))
    refused(step.parent, "holds another part of")


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("mp_rank_01_model_states.pt", "tensor or pipeline"),
        ("bf16_zero_pp_rank_0_mp_rank_01_optim_states.pt", "tensor or pipeline"),
        ("layer_0_expert_1_mp_rank_00_model_states.pt", "expert"),
        ("expp_rank_0_mp_rank_00_optim_states.pt", "expert"),
        ("layer_01-model_00-model_states.pt", "pipeline"),
    ],
)
def test_zero_with_other_parallelism(tmp_path, name, cause):
    (save_zero(tmp_path / "run", weights(), 2, 2) / name).touch()
    refused(tmp_path / "run", f"{name}: shows that the run used {cause} parallelism")


def test_left_out_weights_of_a_model_that_nothing_describes(tmp_path):
    save_zero(tmp_path / "run", weights(), 3, 2, exclude_frozen=True)
    refused(tmp_path / "run", "exclude_frozen_parameters, and there is no config.json")
    assert_same_bits(load(convert(tmp_path / "run", tmp_path / "out", to="hf", from_layout="hf").out), weights())


def test_the_optimizers_moments_are_never_read(tmp_path, monkeypatch):
    from weightsmith.checkpoint.containers.saved_tensors import SavedTensor

    asked, stored = [], SavedTensor.stored
    monkeypatch.setattr(SavedTensor, "stored", lambda self, name: asked.append(name) or stored(self, name))
    run = shutil.copytree(CASES / "verl-fsdp2/source", tmp_path / "run")
    for file in (*run.glob("optim_*"), *run.glob("extra_*")):
        file.write_bytes(b"")
    names = {name for source in (run, CASES / "zero2/source") for name in open_checkpoint(source).tensors}
    assert set(asked) - names == {"step", "group 0", "group 1"}


def test_verls_schedulers_show_a_node_that_missed_a_save(tmp_path):
    run = shutil.copytree(CASES / "verl-fsdp2/source", tmp_path / "run")
    for rank, step in enumerate((900, 800)):
        torch.save({"lr_scheduler": {"last_epoch": step}}, run / f"extra_state_world_size_2_rank_{rank}.pt")
    refused(run, r"rank_1\.pt: is of step 800, and .*rank_0\.pt of step 900")
    (run / "extra_state_world_size_2_rank_1.pt").write_bytes(b"cut")
    assert not convert(run, tmp_path / "out", to="hf").warnings


@pytest.mark.parametrize(
    ("case", "file"), [("verl-fsdp2", "model_world_size_2_rank_1.pt"), ("megatron-qwen2-new", "*/__1_0.distcp")]
)
def test_a_file_from_hours_before_the_others_gets_a_warning(tmp_path, case, file):
    run = shutil.copytree(CASES / case / "source", tmp_path / "run", copy_function=shutil.copyfile)
    assert not open_checkpoint(run).warnings
    (old,) = run.glob(file)
    os.utime(old, (0, old.stat().st_mtime - 7200))
    (warning,) = convert(run, tmp_path / "out", to="hf").warnings
    assert f"120 minutes after {old.name}" in warning


def test_a_megatron_checkpoint_that_lost_its_hidden_file(tmp_path):
    run = shutil.copytree(CASES / "megatron-qwen3-tp2/source", tmp_path / "run", ignore=shutil.ignore_patterns(".*"))
    refused(run, r"need the hidden file \.metadata")


def test_left_out_frozen_weights_are_named_on_the_way_to_an_engine(tmp_path):
    with pytest.raises(InputError, match="Frozen weights were left out"):
        convert(CASES / "zero3-frozen-left-out/source", tmp_path / "out", to="vllm")


@pytest.mark.parametrize(
    ("case", "files"), [("zero3", "*/*optim_states.pt"), ("meta-llama3", "*.pth"), ("titan-llama3", "*.distcp")]
)
def test_one_ranks_file_under_anothers_name_gets_a_warning(tmp_path, case, files):
    run = shutil.copytree(CASES / case / "source", tmp_path / "run", copy_function=shutil.copyfile)
    assert "a copy" not in "".join(open_checkpoint(run).warnings)
    shutil.copyfile(*sorted(run.glob(files), key=os.path.getsize, reverse=True))
    assert "seems to be a copy" in open_checkpoint(run).warnings[0]
