"""Writes a damaged copy of a checkpoint, linking to the files that stay the same."""

import json
import shutil
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from safetensors import safe_open
from safetensors.numpy import save_file

from weightsmith.checkpoint.comparing import unequal
from weightsmith.checkpoint.config import CONFIG_NAME
from weightsmith.checkpoint.containers.rank_files import rank_file_name
from weightsmith.checkpoint.contents import Checkpoint
from weightsmith.checkpoint.ranks import Rank
from weightsmith.checkpoint.tensors import Array, StoredTensor
from weightsmith.checkpoint.writers.safetensors import INDEX_NAME
from weightsmith.gate.faults.specimen import Damage
from weightsmith.support.errors import InputError
from weightsmith.support.portable import link_or_copy


def plant(checkpoint: Checkpoint, damage: Damage, out: Path) -> tuple[str, ...]:
    """Fills the empty folder `out` and returns the names that really changed, if any, followed by those akin to them.

    The copy has no manifest, so nothing but computation can give the fault away.
    """
    if checkpoint.metadata:
        return _patch(checkpoint, damage, out)
    changed: set[str] = set()
    index: dict[str, str] = {}
    for rank, stored in checkpoint.ranks.items():
        for part, (original, names) in enumerate(_shards(checkpoint, rank, damage).items()):
            file = f"model-{part}.safetensors"
            if checkpoint.rank_files:
                file = rank_file_name(rank, checkpoint.parallelism.pp > 1, part)
            changed |= _write_shard(stored, rank, names, damage, Path(original), out / file)
            index |= {name: file for name in names if damage.holds(name, rank)}
    originals = {name: file.read() for name, file in checkpoint.side_files.items()}
    originals[CONFIG_NAME] = checkpoint.config.text
    if not checkpoint.rank_files:
        originals[INDEX_NAME] = json.dumps({"metadata": {}, "weight_map": index}).encode()
    for name, content in {**originals, **damage.files}.items():
        if content is not None:
            (out / name).parent.mkdir(parents=True, exist_ok=True)
            (out / name).write_bytes(content)
        if content != originals.get(name):
            changed.add(name)
    return (*sorted(changed), *sorted(set(damage.akin) - changed)) if changed else ()


def _patch(checkpoint: Checkpoint, damage: Damage, out: Path) -> tuple[str, ...]:
    changed: set[str] = set()
    for original in checkpoint.weight_files:
        with open(shutil.copyfile(original, out / original.name), "r+b") as file:
            for patch in (patch for patch in damage.patches if original.samefile(patch.path)):
                file.seek(patch.offset)
                changed.update([patch.name] if file.read(len(patch.data)) != patch.data else ())
                file.seek(patch.offset)
                file.write(patch.data)
    return tuple(sorted(changed))


def _shards(checkpoint: Checkpoint, rank: Rank, damage: Damage) -> dict[str, list[str]]:
    """The names in each of a rank's files. New ones join the first file, in the first stage unless they are moved."""
    shards: dict[str, list[str]] = {}
    for name, tensor in checkpoint.ranks[rank].items():
        shards.setdefault(tensor.store.path, []).append(name)
    arriving = {name: 0 for name in damage.tensors if name not in checkpoint.tensors} | dict(damage.stages)
    next(iter(shards.values())).extend(name for name, stage in arriving.items() if stage == rank.stage)
    return shards


def _write_shard(
    stored: Mapping[str, StoredTensor], rank: Rank, names: list[str], damage: Damage, original: Path, shard: Path
) -> set[str]:
    if original.suffix != ".safetensors":
        raise InputError(f"{original}: faults can be planted only in safetensors files. Convert it first.")
    if damage.tensors.keys().isdisjoint(names):
        link_or_copy(original.resolve(), shard)
        return set()
    changed, arrays = set(), {}
    for name in names:
        if name not in damage.tensors:
            arrays[name] = stored[name].read()
            continue
        if (edit := damage.tensors[name]) and damage.holds(name, rank):
            arrays[name] = np.array(edit(rank.tensor), order="C")
        if name not in arrays or name not in stored or not _same_values(arrays[name], stored[name].read()):
            changed.add(name)
    with safe_open(original, "numpy") as file:  # MLX marks its own files here.
        save_file(arrays, shard, metadata={"format": (file.metadata() or {}).get("format", "pt")})
    return changed


def _same_values(first: Array, second: Array) -> bool:
    """A cast that loses nothing is no fault, so dtypes are not compared."""
    return first.shape == second.shape and not unequal(first, second).any()
