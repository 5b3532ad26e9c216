"""Stored tensors seen as grids with a row for each output, so that one fault fits every format."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import ml_dtypes
import numpy as np

from weightsmith.checkpoint.tensors import Array
from weightsmith.gate.faults.specimen import Specimen


@dataclass(frozen=True)
class Field:
    read: Callable[[], Array]
    write: Callable[[Array], dict[str, Array]]
    """The stored tensors that would hold this grid."""


def unpack(rows: Array, bits: int) -> Array:
    """Each row is a little-endian stream of numbers."""
    stream = np.unpackbits(np.ascontiguousarray(rows).view(np.uint8), axis=1, bitorder="little")
    numbers = stream[:, : stream.shape[1] // bits * bits].reshape(len(rows), -1, bits)
    return np.packbits(numbers, axis=2, bitorder="little")[..., 0].astype(np.int16)


def pack(numbers: Array, bits: int, like: Array) -> Array:
    """Numbers that do not fit wrap round, as they do in a packer that masks them."""
    stream = np.unpackbits(numbers.astype(np.uint8)[..., None], axis=2, count=bits, bitorder="little")
    data = np.packbits(stream.reshape(len(numbers), -1), axis=1, bitorder="little")
    return np.ascontiguousarray(np.pad(data, ((0, 0), (0, like[0].nbytes - data.shape[1])))).view(like.dtype)


def reordered(numbers: Array, order: Sequence[int]) -> Array:
    """Each run of neighbours along the rows is put in this order."""
    return numbers.reshape(-1, len(order))[:, list(order)].reshape(numbers.shape)


def packed(
    s: Specimen,
    name: str,
    bits: int,
    *,
    rows: int | None = None,
    count: int | None = None,
    down: bool = False,
    order: Sequence[int] = (0,),
) -> Field:
    """Streams of `count` numbers that run along the stored rows, or `down` the columns.

    Place k of each run holds number order[k]. `rows` is for a tensor that is stored flat.
    """

    def streams() -> Array:
        stored = s.read(name)
        return stored.T if down else stored.reshape(1, -1) if rows else stored.reshape(-1, stored.shape[-1])

    def read() -> Array:
        numbers = reordered(unpack(streams(), bits), np.argsort(order).tolist())[:, :count]
        return numbers.reshape(rows, -1) if rows else numbers

    def write(grid: Array) -> dict[str, Array]:
        like = streams()
        data = pack(reordered(grid.reshape(len(like), -1), order), bits, like)
        return {name: data.T if down else data.reshape(s.shape(name))}

    return Field(read, write)


def transposed(field: Field) -> Field:
    return Field(lambda: field.read().T, lambda grid: field.write(grid.T))


def signed(s: Specimen, name: str) -> Field:
    """Int8, counted from -128 so that every format's integers are unsigned."""
    return Field(lambda: s.read(name).astype(np.int16) + 128, lambda grid: {name: (grid - 128).astype(np.int8)})


def floats(s: Specimen, name: str, rows: int | None = None) -> Field:
    """What the type cannot hold is clamped. Bytes are powers of two, with 255 for NaN."""
    shape = s.shape(name)
    grid_shape = (rows, -1) if rows else (-1, shape[-1] if len(shape) > 1 else 1)

    def read() -> Array:
        stored = s.read(name).reshape(grid_shape)
        wide = stored.astype(np.float32)
        return np.exp2(wide - 127) if stored.dtype == np.uint8 else wide

    def write(grid: Array) -> dict[str, Array]:
        dtype = s.read(name).dtype
        if dtype == np.uint8:
            exponents = np.log2(np.maximum(grid, 2.0**-127)).round() + 127
            return {name: np.nan_to_num(exponents.clip(0, 254), nan=255).astype(dtype).reshape(shape)}
        most = float(ml_dtypes.finfo(dtype).max)  # type: ignore[no-untyped-call]
        return {name: grid.clip(-most, most).astype(dtype).reshape(shape)}

    return Field(read, write)


def nested(s: Specimen, weight: str, rows: int, block: int, offset: float) -> Field:
    """bitsandbytes' scales, themselves quantised. A block of them gets a wider range only where it needs one."""
    codes, ranges, levels = (f"{weight}.{part}" for part in ("absmax", "nested_absmax", "nested_quant_map"))
    owner = np.arange(s.shape(codes)[0]) // block

    def read() -> Array:
        return np.asarray(s.read(levels)[s.read(codes)] * s.read(ranges)[owner] + offset).reshape(rows, -1)

    def write(grid: Array) -> dict[str, Array]:
        centred, old, table = grid.ravel() - offset, s.read(ranges), s.read(levels)
        needed = np.maximum.reduceat(np.abs(centred), np.arange(0, len(centred), block))
        reach = np.where(needed <= 1.001 * old, old, needed)
        nearest = np.searchsorted((table[1:] + table[:-1]) / 2, centred / reach[owner])
        return {codes: nearest.astype(np.uint8), ranges: reach}

    return Field(read, write)
