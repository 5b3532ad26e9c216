"""Finds the matrices that a copy holds bit for bit, at the speed of reading. Those need no fingerprint.

Both sides are read through their bindings, in the copy's own dtype.
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from weightsmith.checkpoint.descriptors import keeping_files_open
from weightsmith.checkpoint.dtypes import FLOATS, ITEMSIZE
from weightsmith.checkpoint.tensors import StoredTensor
from weightsmith.reference.codecs.ggml import DecodedStore
from weightsmith.reference.computed import is_computed
from weightsmith.reference.storage import Storage, torch_dtype
from weightsmith.reference.stored import Stored
from weightsmith.reference.subject import Subject
from weightsmith.reference.weight import Weight
from weightsmith.support.cores import thread_count
from weightsmith.support.errors import InputError
from weightsmith.support.progress import Progress

_PIECE_BYTES = 1 << 20
"""Small enough that both sides are still in the processor's cache when they are compared."""
_BATCH_BYTES = 64 << 20
_FIRST_NOT_FINITE = {"BF16": 0x7F80, "F16": 0x7C00, "F32": 0x7F800000, "F8_E4M3": 0x7F, "U8": None}
"""As bits, without the sign."""
_STAGE = "comparing"


@dataclass(frozen=True)
class _Holder:
    """One expert of a weight, with no more than it takes to read it on another machine."""

    ranks: Sequence[Mapping[str, StoredTensor]]
    stored: Stored
    weight: Weight


@dataclass(frozen=True)
class _Match:
    owner: str
    expert: int
    dtype: str
    sides: tuple[_Holder, _Holder]

    @property
    def nbytes(self) -> int:
        return self.sides[0].weight.rows * self.sides[0].weight.columns * ITEMSIZE[self.dtype]


@dataclass(frozen=True)
class Identity:
    same: frozenset[str]
    """Weights, with the components of those that are quantised."""
    different: frozenset[str]


def compare_bits(copy: Subject, source: Subject, progress: Progress, ray: str | None = None) -> Identity:
    """Neither set has a weight that takes arithmetic to read."""
    planned = {weight.name: _matches(copy, source, weight) for weight in copy.weights if len(weight.shape) > 1}
    batches = list(_batches([match for matches in planned.values() for match in matches]))
    different: set[str] = set()
    progress(_STAGE, 0, len(batches))
    for done, owners in enumerate(_on_ray(ray, batches) if ray else _on_threads(batches), 1):
        different.update(owners)
        progress(_STAGE, done, len(batches))
    same = {name for name, matches in planned.items() if matches} - different
    same |= {match.sides[0].weight.name for name in same for match in planned[name]}
    return Identity(frozenset(same), frozenset(different))


def _matches(copy: Subject, source: Subject, weight: Weight) -> list[_Match]:
    if weight.name not in source.binding.stored or weight.name in copy.unreadable:
        return []
    ours, theirs = (each.reader.quantized.get(weight.name) for each in (copy, source))
    rounding = source.reader.rounding
    if ours and theirs and ours.scheme == theirs.scheme and not (rounding and rounding.dequantized):
        pairs = list(zip(ours.components, theirs.components, strict=False))
        pairs = pairs if len(ours.components) == len(theirs.components) else []
    else:
        pairs = [] if ours or theirs else [(weight, source.model.weights[weight.name])]
    found = [_match(copy, source, weight.name, pair, expert) for pair in pairs for expert in range(weight.copies)]
    return [match for match in found if match] if all(found) else []


def _match(copy: Subject, source: Subject, owner: str, pair: tuple[Weight, Weight], expert: int) -> _Match | None:
    ours, theirs = _side(copy, pair[0], expert), _side(source, pair[1], expert)
    if not ours or not theirs or len({(each.name, each.shape, each.copies) for each in pair}) > 1:
        return None
    (dtype, *mixed), original = _dtypes(ours), _dtypes(theirs)
    rounding = source.reader.rounding
    cast = None if rounding is None or rounding.spares(pair[1]) else rounding.dtype
    is_widened = dtype == "F32" and set(original) <= {*FLOATS} - {"F64"}
    as_meant = dtype == cast and "F64" not in original if cast else original == [dtype] or is_widened
    return (
        _Match(owner, expert, dtype, (ours, theirs)) if as_meant and not mixed and dtype in _FIRST_NOT_FINITE else None
    )


def _side(subject: Subject, weight: Weight, expert: int) -> _Holder | None:
    stored = subject.binding.stored[weight.name]
    name = stored.name_of(expert)
    ranks = [{name: table[name]} for table in subject.reader.storage.ranks if name in table]
    is_made = stored.arithmetic or stored.arrange not in (None, torch.t) or name in subject.binding.assemblies
    is_made = is_made or any(is_computed(each[name]) or isinstance(each[name].store, DecodedStore) for each in ranks)
    whole = len(ranks) == len(subject.reader.storage.ranks)
    return _Holder(ranks, stored, weight) if whole and not is_made and weight.name not in subject.unpacked else None


def _dtypes(side: _Holder) -> list[str]:
    return sorted({tensor.dtype for table in side.ranks for tensor in table.values()})


def _batches(matches: Sequence[_Match]) -> Iterator[Sequence[_Match]]:
    first = size = 0
    for count, match in enumerate(matches, 1):
        size += match.nbytes
        if size >= _BATCH_BYTES or count == len(matches):
            yield matches[first:count]
            first, size = count, 0


def _differing(batch: Sequence[_Match]) -> Collection[str]:
    with keeping_files_open():
        return {match.owner for match in batch if not _is_same(match)}


def _is_same(match: _Match) -> bool:
    """A weight that is not finite is left to the other checks, which say on which side."""
    weight = match.sides[0].weight
    height = min(weight.rows, max(1, _PIECE_BYTES // (weight.columns * ITEMSIZE[match.dtype])))
    storages = [Storage(side.ranks, torch.device("cpu")) for side in match.sides]
    buffers = torch.empty(2, height, weight.columns, dtype=torch_dtype(match.dtype))
    for start in range(0, weight.rows, height):
        pieces = buffers[:, : weight.rows - start]
        for storage, side, piece in zip(storages, match.sides, pieces, strict=True):
            storage.fill(piece, side.stored, side.weight, match.expert, start)
        ours, theirs = (_bits(piece) for piece in pieces)
        word = np.dtype("u8") if ours.nbytes % 8 == 0 else ours.dtype  # Wide words compare in half the time.
        if not np.array_equal(ours.view(word), theirs.view(word)):
            return False
        if not _is_finite(ours, _FIRST_NOT_FINITE[match.dtype]):
            return False
    return True


def _bits(values: Tensor) -> np.ndarray:
    return values.view(-1).view(torch.uint8).numpy().view(f"u{values.itemsize}")


def _is_finite(bits: np.ndarray, limit: int | None) -> bool:
    """The greatest positive number shows among signed integers, and the greatest negative one among unsigned."""
    sign = 1 << (8 * bits.itemsize - 1)
    return limit is None or (int(bits.view(f"i{bits.itemsize}").max()) < limit and int(bits.max()) < sign + limit)


def _on_threads(batches: Sequence[Sequence[_Match]]) -> Iterator[Collection[str]]:
    if len(batches) <= 1:
        yield from map(_differing, batches)
        return
    before, pool = torch.get_num_threads(), ThreadPoolExecutor(thread_count())
    torch.set_num_threads(1)  # Its own threads would spin on the cores that these need.
    try:
        yield from pool.map(_differing, batches)
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(before)


def _on_ray(address: str, batches: Sequence[Sequence[_Match]]) -> Iterator[Collection[str]]:
    from weightsmith.support.ray_connection import connected

    with connected(address) as ray:
        task: Callable[..., object] = ray.remote(_differing).remote
        pending = [task(batch) for batch in batches]
        try:
            while pending:
                yield ray.get(pending.pop(0))
        except ray.exceptions.RayError as error:
            if isinstance(cause := getattr(error, "cause", error), InputError):
                raise cause from None
            raise InputError(
                f"--ray {address}: a task failed: {cause}. Every node needs this weightsmith, and the copy and its "
                "source at the same paths."
            ) from None
        finally:
            for reference in pending:
                ray.cancel(reference)
