"""Faults for a file that holds its own settings. Each overwrites some bytes, so any type of tensor can take it."""

import struct
from pathlib import Path

import numpy as np

from weightsmith.checkpoint.dtypes import ENCODINGS
from weightsmith.checkpoint.tensors import Array, StoredTensor
from weightsmith.gate.faults.kinds import Plantable
from weightsmith.gate.faults.specimen import Damage, Patch, Specimen, require

_MATRICES, _HEADER_BYTES = r"^blk\..*(attn_[qv]|attn_qkv|attn_output|ffn_(up|down)(_exps)?)\.weight", 64 << 20


def _rows(tensor: StoredTensor) -> Array:
    """Bytes, as [rows, bytes of a row]."""
    data = np.empty(tensor.nbytes, np.uint8)
    tensor.read_into(0, data.data)
    return data.reshape(-1, ENCODINGS[tensor.dtype].size_of(tensor.shape[-1:]))


def _holding(tensor: StoredTensor, data: Array) -> Damage:
    return Damage(patches=(Patch(tensor.name, tensor.store.path, tensor.start, data.tobytes()),))


def _one(specimen: Specimen, pattern: str = _MATRICES) -> StoredTensor:
    return specimen.checkpoint.tensors[specimen.choose(specimen.names(pattern))]


def _rows_swapped(specimen: Specimen) -> Damage:
    rows = _rows(tensor := _one(specimen))
    pair = specimen.random.sample(range(tensor.shape[-2]), 2)
    rows[pair] = rows[pair[::-1]]
    return _holding(tensor, rows)


def _block_zeroed(specimen: Specimen) -> Damage:
    rows, encoding = _rows(tensor := _one(specimen)), ENCODINGS[tensor.dtype]
    rows[specimen.random.randrange(len(rows)), : encoding.size_of([max(32, encoding.elements)])] = 0
    return _holding(tensor, rows)


def _not_finite(specimen: Specimen) -> Damage:
    rows = _rows(tensor := _one(specimen))
    rows[specimen.random.randrange(len(rows))] = 0xFF
    return _holding(tensor, rows)


def _permutation_missed(specimen: Specimen) -> Damage:
    rows, heads = _rows(tensor := _one(specimen, r"attn_q\.weight")), _key(specimen, "attention.head_count")
    count = specimen.checkpoint.metadata[heads].value
    require(isinstance(count, int))
    return _holding(tensor, rows.reshape(count, -1, 2, rows.shape[1]).swapaxes(1, 2))


def _exchanged(specimen: Specimen) -> Damage:
    gate = _one(specimen, r"ffn_gate(_exps)?\.weight")
    up = specimen.checkpoint.tensors[gate.name.replace("gate", "up")]
    require(gate.dtype == up.dtype)
    return _holding(gate, _rows(up)) | _holding(up, _rows(gate))


def _offset_missed(specimen: Specimen) -> Damage:
    tensor = _one(specimen, r"attn_norm\.weight")
    return _holding(tensor, tensor.read() - 1)


def _key(specimen: Specimen, ending: str) -> str:
    return specimen.choose([key for key in specimen.checkpoint.metadata if key.endswith(f".{ending}")])


def _doubled(ending: str) -> Plantable:
    def damage(specimen: Specimen) -> Damage:
        key, path = _key(specimen, ending), specimen.checkpoint.weight_files[0]
        entry, name = specimen.checkpoint.metadata[key], struct.pack("<Q", len(key)) + key.encode()
        with Path(path).open("rb") as file:
            place = file.read(_HEADER_BYTES).find(name)
        require(entry.type == "f32" and place > 0)
        return Damage(patches=(Patch(key, str(path), place + len(name) + 4, struct.pack("<f", 2 * entry.value)),))

    return Plantable("config: keys", f"{ending} doubled", damage)


IN_PLACE_FAULTS = (
    Plantable("one row", "two rows swapped", _rows_swapped),
    Plantable("interleaving", "the RoPE permutation undone in one layer", _permutation_missed),
    Plantable("bad rename", "gate and up exchanged", _exchanged),
    Plantable("one row", "a block zeroed", _block_zeroed),
    Plantable("one row", "a row that is not finite", _not_finite),
    Plantable("norm offset", "a norm too low by 1", _offset_missed),
    *map(_doubled, ("rope.freq_base", "attention.layer_norm_rms_epsilon", "expert_weights_scale")),
)
