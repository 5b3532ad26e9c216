"""Lazy tensors. A node knows its shape and dtype, and can fill any box of itself in bounded memory.

Arrays passed between nodes hold raw bits (unsigned integers of the dtype's width), so moves never touch values.
"""

from array import array as packed
from bisect import bisect_right
from collections.abc import Callable, Sequence
from itertools import accumulate

from weightsmith.checkpoint.dtypes import ENCODINGS, ITEMSIZE, numpy_dtype
from weightsmith.checkpoint.tensors import Array, Shape, StoredTensor
from weightsmith.support.deferred import np

WINDOW_BYTES = 1 << 20
"""The most that a node reads at once for the sake of a smaller or scattered box."""
_SEEK_BYTES = 64 << 10  # One more read costs about as much as copying this many unwanted bytes.


def bits(dtype: str) -> str:
    return f"u{ITEMSIZE[dtype]}"


def moved(start: Shape, axis: int, position: int) -> Shape:
    return (*start[:axis], position, *start[axis + 1 :])


def along(array: Array, axis: int, low: int, high: int) -> Array:
    return array[(slice(None),) * axis + (slice(low, high),)]


class Node:
    __slots__ = ("dtype", "shape")
    shape: Shape
    dtype: str

    @property
    def nbytes(self) -> int:
        return ENCODINGS[self.dtype].size_of(self.shape)

    @property
    def children(self) -> Sequence["Node"]:
        return ()

    @property
    def transposes(self) -> bool:
        """Whether neighbours in a row come from distant places, so that it is best read in square tiles."""
        return any(child.transposes for child in self.children)

    def read(self, start: Shape, out: Array) -> None:
        """Fill `out`, which may be any view, with the box of its shape that begins at `start`."""
        raise NotImplementedError

    def origin(self) -> list[str]:
        """Where the elements come from, in words: one line for each source."""
        raise NotImplementedError

    def raw(self, start: Shape, extent: Shape) -> Array:
        out = np.empty(extent, bits(self.dtype))
        self.read(start, out)
        return out

    def values(self, start: Shape, extent: Shape) -> Array:
        return self.raw(start, extent).view(numpy_dtype(self.dtype))


class Source(Node):
    __slots__ = ("tensor",)

    def __init__(self, tensor: StoredTensor) -> None:
        self.tensor, self.shape, self.dtype = tensor, tensor.shape, tensor.dtype

    def read(self, start: Shape, out: Array) -> None:
        strides, step, offset = [], out.itemsize, 0
        for size, position in zip(reversed(self.shape), reversed(start), strict=True):
            strides.append(step)
            offset += position * step
            step *= size
        if out.size:
            self._gather(offset, strides[::-1], out)

    def _gather(self, offset: int, strides: list[int], out: Array) -> None:
        span = out.itemsize + sum([(size - 1) * stride for size, stride in zip(out.shape, strides, strict=True)])
        if span == out.nbytes and out.flags.c_contiguous:
            self.tensor.read_into(offset, out.reshape(-1).view(np.uint8).data)
            return
        axis = next(axis for axis, size in enumerate(out.shape) if size > 1)
        rows, stride = out.shape[axis], strides[axis]
        run = out.nbytes // rows
        rows_are_runs = span == (rows - 1) * stride + run and along(out, axis, 0, 1).flags.c_contiguous
        if rows_are_runs and stride - run > _SEEK_BYTES // 4:  # Such reads take no recursion, and so cost less.
            self.tensor.read_runs(offset, stride, out.reshape(rows, -1).view(np.uint8))
            return
        if stride - run > _SEEK_BYTES or stride > WINDOW_BYTES:
            step = 1
        elif span > WINDOW_BYTES + stride:
            step = WINDOW_BYTES // stride
        else:
            window = np.empty(span, np.uint8)
            self.tensor.read_into(offset, window.data)
            out[...] = np.ndarray(out.shape, out.dtype, window, strides=strides)
            return
        for row in range(0, rows, step):
            self._gather(offset + row * stride, strides, along(out, axis, row, row + step))

    def origin(self) -> list[str]:
        return [self.tensor.name]


class Constant(Node):
    __slots__ = ("value",)

    def __init__(self, value: float, shape: Shape, dtype: str) -> None:
        self.value, self.shape, self.dtype = value, shape, dtype

    @property
    def element(self) -> bytes:
        if not self.value:
            return bytes(ITEMSIZE[self.dtype])
        if self.dtype == "F32":  # Engines' scale buffers, which nearly every plan has, must not need numpy.
            return packed("f", [self.value]).tobytes()
        return np.array(self.value).astype(numpy_dtype(self.dtype)).tobytes()

    def read(self, start: Shape, out: Array) -> None:
        out[...] = np.frombuffer(self.element, out.dtype)[0]

    def origin(self) -> list[str]:
        return [f"constant {self.value:g}"]


class Counting(Node):
    """`first`, `first + step` and so on along the last axis."""

    __slots__ = ("first", "step")

    def __init__(self, first: float, step: int, shape: Shape, dtype: str) -> None:
        self.first, self.step, self.shape, self.dtype = first, step, shape, dtype

    def read(self, start: Shape, out: Array) -> None:
        values = self.first + self.step * np.arange(start[-1], start[-1] + out.shape[-1])
        out[...] = values.astype(numpy_dtype(self.dtype)).view(out.dtype)

    def origin(self) -> list[str]:
        return [f"counting from {self.first:g} by {self.step}"]


class Listed(Node):
    """A vector of numbers that the recipe computed."""

    __slots__ = ("numbers",)

    def __init__(self, numbers: Sequence[float], dtype: str) -> None:
        self.numbers, self.shape, self.dtype = numbers, (len(numbers),), dtype

    def read(self, start: Shape, out: Array) -> None:
        out[...] = np.array(self.numbers[start[0] : start[0] + len(out)], numpy_dtype(self.dtype)).view(out.dtype)

    def origin(self) -> list[str]:
        return ["computed from the config"]


class Derived(Node):
    """A node made from one other by a step that `label` names."""

    __slots__ = ("child", "label")
    child: Node
    label: str

    @property
    def children(self) -> Sequence[Node]:
        return (self.child,)

    def origin(self) -> list[str]:
        lines = self.child.origin()
        return [f"{lines[0]}, {self.label}"] if len(lines) == 1 else [*lines, f"then {self.label}"]


class Encoded(Derived):
    """The child in blocks. It has no elements to `read`, so nothing is made from it."""

    __slots__ = ()

    @property
    def transposes(self) -> bool:
        return False

    def encode(self, start: Shape, extent: Shape) -> Array:
        """The bytes of a box whose rows are whole blocks."""
        raise NotImplementedError


class Slice(Derived):
    __slots__ = ("axis", "low")

    def __init__(self, child: Node, axis: int, low: int, size: int) -> None:
        self.child, self.axis, self.low = child, axis, low
        self.shape, self.dtype = moved(child.shape, axis, size), child.dtype
        self.label = f"take {_box_text(axis, low, low + size)}"

    def read(self, start: Shape, out: Array) -> None:
        self.child.read(moved(start, self.axis, start[self.axis] + self.low), out)


class Unstacked(Derived):
    """One index of the leading axis."""

    __slots__ = ("index",)

    def __init__(self, child: Node, index: int) -> None:
        self.child, self.index, self.label = child, index, "unstack"
        self.shape, self.dtype = child.shape[1:], child.dtype

    def read(self, start: Shape, out: Array) -> None:
        self.child.read((self.index, *start), out[np.newaxis])


class Elementwise(Derived):
    """`function` (picklable) maps the child's values to values of `dtype`."""

    __slots__ = ("function",)

    def __init__(self, child: Node, function: Callable[[Array], Array], dtype: str, label: str) -> None:
        self.child, self.function, self.label = child, function, label
        self.shape, self.dtype = child.shape, dtype

    def read(self, start: Shape, out: Array) -> None:
        with np.errstate(all="ignore"):
            out[...] = np.asarray(self.function(self.child.values(start, out.shape))).view(out.dtype)


class Concat(Node):
    __slots__ = ("axis", "edges", "parts")

    def __init__(self, parts: Sequence[Node], axis: int) -> None:
        self.parts, self.axis = parts, axis
        self.edges = [0, *accumulate(part.shape[axis] for part in parts)]
        self.shape, self.dtype = moved(parts[0].shape, axis, self.edges[-1]), parts[0].dtype

    @property
    def children(self) -> Sequence[Node]:
        return self.parts

    def read(self, start: Shape, out: Array) -> None:
        axis, edges = self.axis, self.edges
        first = position = start[axis]
        end = first + out.shape[axis]
        index = bisect_right(edges, first) - 1
        while position < end:
            stop = min(end, edges[index + 1])
            piece = along(out, axis, position - first, stop - first)
            self.parts[index].read(moved(start, axis, position - edges[index]), piece)
            position, index = stop, index + 1

    def origin(self) -> list[str]:
        return [
            f"{_box_text(self.axis, low, high)} = {line}"
            for part, low, high in zip(self.parts, self.edges, self.edges[1:], strict=False)
            for line in part.origin()
        ]


class Stack(Node):
    """Equal tensors along a new leading axis."""

    __slots__ = ("entries",)

    def __init__(self, entries: Sequence[Node]) -> None:
        self.entries = entries
        self.shape, self.dtype = (len(entries), *entries[0].shape), entries[0].dtype

    @property
    def children(self) -> Sequence[Node]:
        return self.entries

    def read(self, start: Shape, out: Array) -> None:
        for index in range(out.shape[0]):
            self.entries[start[0] + index].read(start[1:], out[index, ...])

    def origin(self) -> list[str]:
        first, last = ("; ".join(entry.origin()) for entry in (self.entries[0], self.entries[-1]))
        return [f"stack of {len(self.entries)}, from {first} to {last}"]


def join(parts: Sequence[Node], axis: int) -> Node:
    return parts[0] if len(parts) == 1 else Concat(parts, axis)


def take(node: Node, axis: int, low: int, size: int) -> Node:
    return node if size == node.shape[axis] else Slice(node, axis, low, size)


def cut(node: Node, axis: int, sizes: Sequence[int]) -> list[Node]:
    if node.shape[axis : axis + 1] != (sum(sizes),):
        raise ValueError(f"pieces of {list(sizes)} do not make up axis {axis} of {list(node.shape)}")
    return [take(node, axis, end - size, size) for size, end in zip(sizes, accumulate(sizes), strict=True)]


def _box_text(axis: int, low: int, high: int) -> str:
    return f"[{':, ' * axis}{low}:{high}]"
