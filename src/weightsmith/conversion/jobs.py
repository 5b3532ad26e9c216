"""The work on one tensor: write it in pieces, digest it, or check an assertion. Memory never depends on its size."""

import contextlib
import math
import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

import xxhash
from msgspec import Struct

from weightsmith.checkpoint.comparing import unequal, widened
from weightsmith.checkpoint.dtypes import ENCODINGS, ITEMSIZE
from weightsmith.checkpoint.ranks import Rank
from weightsmith.checkpoint.tensors import FileStore, StoredTensor
from weightsmith.conversion.tiling import TILES_IN_MEMORY, pieces, write_tiles
from weightsmith.plan.model import Assertion
from weightsmith.plan.nodes import Encoded, Node, Source, bits
from weightsmith.plan.ops import BadValueError
from weightsmith.plan.ranges import is_ranges, ranges
from weightsmith.support.deferred import np
from weightsmith.support.errors import InputError
from weightsmith.support.portable import open_descriptor, write_at

PIECE_BYTES = 768 << 10
"""Small enough that a piece is still in the processor's cache when it is digested and written."""
TILE_BYTES = 32 << 20

Advance = Callable[[int], None]
"""Told how many more bytes are done. It raises to stop the job."""


class UnwritableError(InputError):
    """A tensor holds a value that its operations cannot take."""


class Job(Struct, frozen=True):
    name: str
    rank: Rank
    node: Node
    path: str
    offset: int


def by_file(todo: Sequence[Job]) -> list[list[Job]]:
    """Each file's jobs in their order, the file with the most to write first."""
    files = defaultdict(list)
    for job in todo:
        files[job.path].append(job)
    return sorted(files.values(), key=lambda file: -sum(job.node.nbytes for job in file))


def write(job: Job, advance: Advance) -> str:
    """Write the tensor at its offset, and return its digest."""
    with open(open_descriptor(job.path, os.O_WRONLY), "wb", buffering=0) as file, _naming(job.name):
        if job.node.nbytes > PIECE_BYTES and job.node.transposes:
            return write_tiles(job.node, TILE_BYTES, FileStore(job.path), file.fileno(), job.offset, advance)
        digest, offset = xxhash.xxh3_128(), job.offset
        for piece in _stream(job.node):
            digest.update(piece)
            write_at(file.fileno(), piece, offset)
            offset += len(piece)
            advance(len(piece))
        return digest.hexdigest()


def planned_digest(job: Job) -> str:
    """The digest that `write` would return."""
    with _naming(job.name):
        return _digest(job.node)


def stored_digest(job: Job) -> str:
    """The digest of what the job's place in its file holds now."""
    return tensor_digest(StoredTensor(job.name, job.node.dtype, job.node.shape, FileStore(job.path), job.offset))


def tensor_digest(tensor: StoredTensor) -> str:
    """XXH3-128 of a stored tensor's bytes, as a manifest records it."""
    return _digest(Source(tensor))


def check(assertion: Assertion) -> None:
    with _naming(assertion.tensor):
        _compare(assertion)


def _compare(assertion: Assertion) -> None:
    found, expected = assertion.found, assertion.expected
    for start, extent in pieces(found.shape, PIECE_BYTES // 4):
        left, right = found.values(start, extent), expected.values(start, extent)
        differs = unequal(left, right)
        if assertion.unset_is_equal:
            differs &= ~np.isnan(widened(left))
        if assertion.tolerance:
            differs &= ~np.isclose(widened(left), widened(right), assertion.tolerance, 0)
        if differs.any():
            values = f"found {widened(left[differs])[0]:.9g}, expected {widened(right[differs])[0]:.9g}"
            raise InputError(f"{assertion.message} ({values})")


@contextlib.contextmanager
def _naming(name: str) -> Iterator[None]:
    try:
        yield
    except BadValueError as error:
        raise UnwritableError(f"{name}: {error}") from None


def _digest(node: Node) -> str:
    digest = xxhash.xxh3_128()
    for piece in _stream(node):
        digest.update(piece)
    return digest.hexdigest()


def _stream(node: Node) -> Iterator[memoryview]:
    """The node's bytes in order. Each piece is valid until the next is asked for."""
    if isinstance(node, Encoded):
        return _encoded(node)
    return _copied(node) if is_ranges(node) else _computed(node)


def _copied(node: Node) -> Iterator[memoryview]:
    encoding, total = ENCODINGS[node.dtype], math.prod(node.shape)
    size, block = encoding.nbytes, encoding.elements
    buffer, step = memoryview(bytearray(min(node.nbytes, PIECE_BYTES))), PIECE_BYTES // size * block
    for start in range(0, total, step):
        filled = 0
        for leaf, first, count in ranges(node, start, min(step, total - start)):
            place = buffer[filled : (filled := filled + count // block * size)]
            if isinstance(leaf, Source):
                leaf.tensor.read_into(first // block * size, place)
            else:
                place[:] = leaf.element * count
        yield buffer[:filled]


def _computed(node: Node) -> Iterator[memoryview]:
    size = ITEMSIZE[node.dtype]
    buffer = np.empty(min(node.nbytes, PIECE_BYTES), np.uint8)
    elements, data = buffer.view(bits(node.dtype)), buffer.data
    for start, extent in pieces(node.shape, PIECE_BYTES // size):
        count = math.prod(extent)
        node.read(start, elements[:count].reshape(extent))
        yield data[: count * size]


def _encoded(node: Encoded) -> Iterator[memoryview]:
    """Blocks run along rows, so a transpose takes as many whole rows as a tile would hold."""
    block = ENCODINGS[node.dtype].elements
    in_tiles = node.child.transposes
    elements = TILE_BYTES // 8 if in_tiles else PIECE_BYTES // 2
    for start, extent in pieces(node.shape, max(elements // block, 1) * block):
        with TILES_IN_MEMORY if in_tiles else contextlib.nullcontext():
            blocks = node.encode(start, extent)
        yield blocks.data
