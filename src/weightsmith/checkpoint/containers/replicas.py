"""Holds the copies that ranks keep of a tensor to each other. Copies that differ show files of different steps."""

import os

from msgspec import Struct

from weightsmith.checkpoint.containers.container import MIXED_SAVES
from weightsmith.checkpoint.tensors import StoredTensor, read_bytes
from weightsmith.support.errors import InputError

_PIECE_BYTES = 1 << 20
_OWN_TO_A_RANK = ("running_mean", "running_var", "num_batches_tracked")
"""Batch norms count on each rank. The first rank's serve, as in a full state dict."""


class Replica(Struct, frozen=True):
    tensor: StoredTensor
    checksum: tuple[int, ...] | None


def require_equal(original: Replica, copy: Replica) -> None:
    """Equal checksums save reading. Files that have none are compared by their first MiB."""
    one, other = original.tensor, copy.tensor
    if one.name.rpartition(".")[2] in _OWN_TO_A_RANK:
        return
    if (one.dtype, one.shape) == (other.dtype, other.shape):
        if original.checksum and original.checksum == copy.checksum:
            return
        # A view that repeats its elements can claim any size.
        most = os.path.getsize(one.store.path) if original.checksum and copy.checksum else _PIECE_BYTES
        if begin_alike(one, other, most):
            return
    raise InputError(
        f"{one.store.path} and {other.store.path}: should hold the same {one.name}, but their copies differ. "
        f"{MIXED_SAVES}"
    )


def begin_alike(one: StoredTensor, other: StoredTensor, size: int = _PIECE_BYTES) -> bool:
    """Whether they have one dtype and shape, and the same first `size` bytes."""
    starts = range(0, min(one.nbytes, size), _PIECE_BYTES)
    is_same_kind = (one.dtype, one.shape) == (other.dtype, other.shape)
    return is_same_kind and all(_piece(one, at) == _piece(other, at) for at in starts)


def _piece(tensor: StoredTensor, offset: int) -> bytearray:
    return read_bytes(tensor, offset, min(_PIECE_BYTES, tensor.nbytes - offset))
