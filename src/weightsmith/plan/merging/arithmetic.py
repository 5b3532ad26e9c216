"""The nodes that change a weight. All give float32, so that whoever stores one rounds it once."""

import threading
from collections.abc import Sequence

from weightsmith.checkpoint.tensors import Array, Shape
from weightsmith.plan.nodes import Derived, Node
from weightsmith.plan.ops import BadValueError
from weightsmith.support.deferred import np

# BLAS orders a sum by the shapes that it is given. With products taken on a fixed grid, an element's bits do not
# depend on the box that asked for it, so replicas on two ranks are equal and a rerun writes the same bytes.
_TILE_ROWS, _TILE_COLUMNS = 16, 64
_CACHED_ELEMENTS = 1 << 17
_latest = threading.local()
"""The right factor that each thread last used: a weight's pieces are read one after another."""


def _floats(node: Node, start: Shape, extent: Shape) -> Array:
    return node.values(start, extent).astype(np.float32, copy=False)


def _trained(node: Node, start: Shape, extent: Shape) -> Array:
    values = _floats(node, start, extent)
    if not np.isfinite(values).all():
        raise BadValueError(f"{node.origin()[0]} holds NaN or infinity, so the run diverged. Use an earlier step.")
    return values


def _whole(node: Node) -> Array:
    return _trained(node, (0,) * len(node.shape), node.shape)


class LowRankSum(Derived):
    """`child + scale * left @ right`, of a matrix."""

    __slots__ = ("left", "right", "scale")

    def __init__(self, child: Node, left: Node, right: Node, scale: float) -> None:
        self.child, self.left, self.right, self.scale = child, left, right, scale
        self.shape, self.dtype = child.shape, "F32"
        self.label = f"merged with the adapter's update of rank {left.shape[1]}, scaled by {scale:.9g}"

    def read(self, start: Shape, out: Array) -> None:
        (row, column), (rows, columns), rank = start, out.shape, self.left.shape[1]
        top, first = row % _TILE_ROWS, column % _TILE_COLUMNS
        weight, values = self.child.values(start, out.shape), out.view(np.float32)
        right = self._right_tiles()[column // _TILE_COLUMNS : -(-(column + columns) // _TILE_COLUMNS)]
        left = np.zeros((-(-(top + rows) // _TILE_ROWS), 1, _TILE_ROWS, rank), np.float32)
        left.reshape(-1, rank)[top : top + rows] = _trained(self.left, (row, 0), (rows, rank)) * np.float32(self.scale)
        step = max(_CACHED_ELEMENTS // (_TILE_ROWS * len(right) * _TILE_COLUMNS), 1)
        product = np.empty((min(step, len(left)), _TILE_ROWS, len(right), _TILE_COLUMNS), np.float32)
        update = product.reshape(len(product) * _TILE_ROWS, -1)[:, first : first + columns]
        for tile in range(0, len(left), step):
            band, corner = left[tile : tile + step], tile * _TILE_ROWS - top
            low, high = max(corner, 0), min(corner + step * _TILE_ROWS, rows)
            with np.errstate(all="ignore"):
                np.matmul(band, right, out=product[: len(band)].swapaxes(1, 2))
                values[low:high] = weight[low:high]
                values[low:high] += update[low - corner : high - corner]

    def _right_tiles(self) -> Array:
        """[tiles, rank, columns of a tile]."""
        if getattr(_latest, "node", None) is not self:
            rank, columns = self.right.shape
            padded = np.pad(_whole(self.right), ((0, 0), (0, -columns % _TILE_COLUMNS)))
            _latest.tiles, _latest.node = padded.reshape(rank, -1, _TILE_COLUMNS).swapaxes(0, 1).copy(), self
        tiles: Array = _latest.tiles
        return tiles


class Renormed(Derived):
    """A matrix whose every index along `axis` is scaled to the length in `magnitude`."""

    __slots__ = ("_factors", "axis", "magnitude")

    def __init__(self, child: Node, magnitude: Node, axis: int) -> None:
        self.child, self.magnitude, self.axis = child, magnitude, axis
        self.shape, self.dtype = child.shape, "F32"
        self.label = f"{('rows', 'columns')[axis]} scaled to the adapter's magnitudes"
        self._factors: Array | None = None

    def read(self, start: Shape, out: Array) -> None:
        if self._factors is None:  # Two threads may both compute them, to the same bits.
            self._factors = self._measure()
        self.child.read(start, out)
        factors = self._factors[start[self.axis] :][: out.shape[self.axis]]
        values = out.view(np.float32)
        values *= np.expand_dims(factors, 1 - self.axis)

    def _measure(self) -> Array:
        rows, columns = self.shape
        squares, step = np.zeros(self.shape[self.axis]), max(2 * _CACHED_ELEMENTS // columns, 1)
        for row in range(0, rows, step):
            block = _floats(self.child, (row, 0), (min(step, rows - row), columns))
            place = slice(None) if self.axis else slice(row, row + step)
            squares[place] += np.square(block, out=block).sum(1 - self.axis)
        if not squares.all():
            raise BadValueError(f"output {squares.argmin()} is all zeros, so DoRA cannot give it a length.")
        factors: Array = (_whole(self.magnitude).reshape(-1) / np.sqrt(squares)).astype(np.float32)
        return factors


class ScaledSum(Derived):
    """`child + scale * other`."""

    __slots__ = ("other", "scale")

    def __init__(self, child: Node, other: Node, scale: float) -> None:
        self.child, self.other, self.scale = child, other, scale
        self.shape, self.dtype = child.shape, "F32"
        self.label = f"merged with the adapter's bias, scaled by {scale:.9g}"

    def read(self, start: Shape, out: Array) -> None:
        update = _trained(self.other, start, out.shape) * np.float32(self.scale)
        out.view(np.float32)[...] = _floats(self.child, start, out.shape) + update


class RowsReplaced(Derived):
    """A matrix whose row `indices[k]` is row k of `rows`."""

    __slots__ = ("indices", "rows")

    def __init__(self, child: Node, rows: Node, indices: Sequence[int]) -> None:
        self.child, self.rows, self.indices = child, rows, np.array(indices)
        self.shape, self.dtype = child.shape, "F32"
        self.label = f"merged with the adapter's rows for {len(indices)} tokens"

    def read(self, start: Shape, out: Array) -> None:
        values, places = out.view(np.float32), self.indices - start[0]
        values[...] = self.child.values(start, out.shape)
        for k in np.flatnonzero((places >= 0) & (places < len(out))).tolist():
            values[places[k]] = _trained(self.rows, (k, start[1]), (1, out.shape[1]))[0]
