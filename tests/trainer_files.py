"""Saves a state dict as sharded trainers do, in one process, apart from the code under test.

torch itself cuts and pickles FSDP's pieces, on a process group that does nothing. ZeRO's layout follows DeepSpeed
0.20, whose own `zero_to_fp32` reads these files.
"""

import contextlib
import json
import math
from collections import OrderedDict

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import Shard, distribute_tensor
from torch.testing._internal.distributed.fake_pg import FakeStore


@contextlib.contextmanager
def as_rank(rank, mesh_shape):
    dist.init_process_group("fake", rank=rank, world_size=math.prod(mesh_shape), store=FakeStore())
    try:
        yield init_device_mesh("cpu", mesh_shape)
    finally:
        dist.destroy_process_group()


def save_fsdp(folder, state, mesh_shape, placements=lambda name, tensor: [Shard(0)], config=None, ranks=None):
    """As verl. `placements` gives None for a tensor that stays whole."""
    folder.mkdir(parents=True, exist_ok=True)
    count = math.prod(mesh_shape)
    for rank in range(count) if ranks is None else ranks:
        with as_rank(rank, mesh_shape) as mesh:
            own = OrderedDict()
            for name, tensor in state.items():
                placed = placements(name, tensor)
                own[name] = distribute_tensor(tensor, mesh, placed, src_data_rank=None) if placed else tensor
            torch.save(own, folder / f"model_world_size_{count}_rank_{rank}.pt")
    (folder / "fsdp_config.json").write_text(json.dumps({"FSDP_version": 2, "world_size": count}))
    if config:
        (folder / "huggingface").mkdir(exist_ok=True)
        (folder / "huggingface/config.json").write_text(json.dumps(config))
    return folder


def save_zero(run, state, stage, ranks, *, frozen=(), buffers=(), aliases=None, config=None, **options):
    """`state` is in float32, without the `aliases`. Options: `step`, `align`, `exclude_frozen`, `moments`."""
    step, aliases, excluded = options.get("step", 2), aliases or {}, options.get("exclude_frozen")
    (folder := run / f"global_step{step}").mkdir(parents=True, exist_ok=True)
    (run / "latest").write_text(folder.name)
    if config:
        (run / "config.json").write_text(json.dumps(config))
    trained = [name for name in state if name not in (*frozen, *buffers)]
    groups = [[name for name in trained if (state[name].ndim > 1) == decays] for decays in (True, False)]
    groups = [{name: state[name] for name in group} for group in groups if group]
    for rank in range(ranks):
        own = _stage_3(groups, rank, ranks) if stage == 3 else _flat(groups, rank, ranks, options.get("align", 1))
        flats = own.get("fp32_flat_groups") or own["single_partition_of_fp32_groups"]
        moments = {"exp_avg": torch.zeros_like(flats[0])} if options.get("moments", True) else {}
        inner = {"state": {0: {"step": torch.tensor(float(step)), **moments}}, "param_groups": [{}]}
        own |= {"zero_stage": stage, "optimizer_state_dict" if stage == 3 else "base_optimizer_state": inner}
        torch.save({"optimizer_state_dict": own}, folder / f"bf16_zero_pp_rank_{rank}_mp_rank_00_optim_states.pt")
        if rank and stage < 3:
            continue
        empty = torch.zeros(0, dtype=torch.bfloat16)
        module = {name: empty if stage == 3 else state[name].bfloat16() for name in state if name not in buffers}
        module |= {alias: module[owner] for alias, owner in aliases.items()} | {name: state[name] for name in buffers}
        parts = {name: _share(state[name], rank, ranks) if stage == 3 else state[name] for name in frozen}
        listed = stage > 1 and not excluded
        model = {
            "module": {name: tensor for name, tensor in module.items() if not (excluded and name in frozen)},
            "buffer_names": list(buffers),
            "param_shapes": [OrderedDict((name, tensor.shape) for name, tensor in group.items()) for group in groups],
            "frozen_param_shapes": {name: state[name].shape for name in frozen} if listed else None,
            "frozen_param_fragments": {name: part.bfloat16() for name, part in parts.items()} if listed else None,
            "shared_params": {} if rank else aliases,
            "global_steps": step,
            "mp_world_size": 1,
        }
        torch.save(model, folder / f"{f'zero_pp_rank_{rank}_' * (stage == 3)}mp_rank_00_model_states.pt")
    return folder


def _share(tensor, rank, ranks):
    size = -(-tensor.numel() // ranks)
    own = tensor.flatten()[rank * size : (rank + 1) * size]
    return torch.nn.functional.pad(own, (0, size - len(own)), value=99)


def _stage_3(groups, rank, ranks):
    """The first group is cut in two, as `sub_group_size` does."""
    shares = [[_share(tensor, rank, ranks) for tensor in group.values()] for group in groups]
    flats = [torch.cat(part) for part in (shares[0][:1], shares[0][1:], *shares[1:]) if part]
    return {"fp32_flat_groups": flats, "partition_count": ranks}


def _flat(groups, rank, ranks, align):
    flats, paddings = [], []
    for group in groups:
        gaps = [-tensor.numel() % align for tensor in group.values()][:-1] + [0]  # noqa: RUF005
        pieces = zip(group.values(), gaps, strict=True)
        whole = torch.cat([torch.nn.functional.pad(tensor.flatten(), (0, gap), value=99) for tensor, gap in pieces])
        size = -(-len(whole) // (2 * ranks)) * 2
        flats.append(whole[rank * size : (rank + 1) * size].clone())
        paddings.append(gaps)
    stated = {"param_alignment_paddings": paddings} if align > 1 else {}
    return {"single_partition_of_fp32_groups": flats, "partition_count": [ranks] * len(groups), **stated}
