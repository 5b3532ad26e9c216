"""Writes a damaged copy of a checkpoint, linking to the files that stay the same."""

import json
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

from weightsmith.checkpoint.comparing import unequal
from weightsmith.checkpoint.config import CONFIG_NAME
from weightsmith.checkpoint.contents import Checkpoint
from weightsmith.checkpoint.tensors import Array
from weightsmith.gate.faults.specimen import Damage
from weightsmith.support.errors import InputError

_INDEX_NAME = "model.safetensors.index.json"


def plant(checkpoint: Checkpoint, damage: Damage, out: Path) -> tuple[str, ...]:
    """Fills the empty folder `out` and returns the names that really changed, which may be none.

    The copy has no manifest, so nothing but computation can give the fault away.
    """
    changed: set[str] = set()
    index: dict[str, str] = {}
    for rank, tensors in enumerate(checkpoint.ranks):
        shards: dict[str, list[str]] = {}
        for name, tensor in tensors.items():
            shards.setdefault(tensor.store.path, []).append(name)
        next(iter(shards.values())).extend(damage.tensors.keys() - tensors.keys())
        for part, (path, names) in enumerate(shards.items()):
            file = f"model-rank-{rank}-part-{part}" if checkpoint.rank_files else f"model-{part}"
            shard = out / f"{file}.safetensors"
            changed |= _write_shard(checkpoint, rank, names, damage, Path(path), shard)
            index |= {name: shard.name for name in names if damage.tensors.get(name, True)}
    if not checkpoint.rank_files:
        (out / _INDEX_NAME).write_text(json.dumps({"metadata": {}, "weight_map": index}))

    for name, original in {**checkpoint.side_files, CONFIG_NAME: checkpoint.config.path}.items():
        (out / name).parent.mkdir(parents=True, exist_ok=True)
        if name not in damage.files:
            (out / name).symlink_to(original.resolve())
            continue
        if (content := damage.files[name]) is not None:
            (out / name).write_bytes(content)
        if content != original.read_bytes():
            changed.add(name)
    return tuple(sorted(changed))


def _write_shard(
    checkpoint: Checkpoint, rank: int, names: list[str], damage: Damage, original: Path, shard: Path
) -> set[str]:
    if original.suffix != ".safetensors":
        raise InputError(f"{original}: faults can be planted only in safetensors files. Convert it first.")
    stored = checkpoint.ranks[rank]
    if damage.tensors.keys().isdisjoint(names):
        shard.symlink_to(original.resolve())
        return set()
    changed, arrays = set(), {}
    for name in names:
        if name not in damage.tensors:
            arrays[name] = stored[name].read()
            continue
        if (edit := damage.tensors[name]) is not None:
            arrays[name] = np.array(edit(rank), order="C")
        if edit is None or name not in stored or not _same_values(arrays[name], stored[name].read()):
            changed.add(name)
    save_file(arrays, shard, metadata={"format": "pt"})
    return changed


def _same_values(first: Array, second: Array) -> bool:
    """A cast that loses nothing is no fault, so dtypes are not compared."""
    return first.shape == second.shape and not unequal(first, second).any()
