"""The operations of a recipe. Each holds its effect, and with it its shape rule, and its inverse."""

from collections.abc import Mapping
from functools import cache, partial

from msgspec import Struct

from weightsmith.checkpoint.dtypes import FLOATS, LONG_NAME, numpy_dtype
from weightsmith.checkpoint.tensors import Array, Shape
from weightsmith.plan.nodes import Concat, Constant, Elementwise, Node, cut, moved, take
from weightsmith.plan.rearrange import Pattern, Rearranged, flat
from weightsmith.support.deferred import np


class BadValueError(Exception):
    """A value that an operation cannot take, found while a plan runs. The runner adds the tensor's name."""


class Op:
    """Methods raise ValueError for a tensor that does not fit."""

    __slots__ = ()
    pins: bool | None = None
    """True if it fixes the dtype against `--dtype`, False if it frees it again, None if it leaves that alone."""
    promise = ""
    """What must hold of a result for `invert` to lose nothing; the planner checks it by applying again."""

    def apply(self, node: Node) -> Node:
        raise NotImplementedError

    def invert(self, node: Node, shape: Shape) -> Node:
        """`shape` is that of the tensor that `apply` was given."""
        raise NotImplementedError


def cast(node: Node, dtype: str) -> Node:
    if node.dtype == dtype:
        return node
    if node.dtype not in FLOATS:
        raise ValueError(f"only plain floating-point tensors can be cast, not {LONG_NAME[node.dtype]}")
    return Elementwise(node, partial(_round, dtype), dtype, f"cast to {LONG_NAME[dtype]}")


_INFINITY_BITS = {"F16": 0x7C00, "BF16": 0x7F80}
_FLOAT32_OVERFLOW = 2.0**128 - 2.0**103  # Half a step past the largest float32.


def _round(dtype: str, values: Array) -> Array:
    result = values.astype(numpy_dtype(dtype))
    if dtype in _INFINITY_BITS:  # Two integer maxima are much faster than isfinite on 16-bit floats.
        limit = _INFINITY_BITS[dtype]
        suspect = result.view(np.int16).max() >= limit or result.view(np.uint16).max() >= limit | 0x8000
    else:
        suspect = values.itemsize > result.itemsize
    if suspect and (overflow := np.isinf(result) & np.isfinite(values)).any():
        raise BadValueError(f"{float(values[overflow][0]):g} overflows {LONG_NAME[dtype]}. Choose a wider dtype.")
    return result


@cache
def holds_constant(dtype: str, value: float) -> bool:
    """A float may round it; an integer type must hold it exactly."""
    if dtype == "F32":
        return abs(value) < _FLOAT32_OVERFLOW
    with np.errstate(all="ignore"):
        held = np.array(value).astype(numpy_dtype(dtype))
    return bool(np.isfinite(held) if "F" in dtype else held == value)


class Cast(Op, Struct, frozen=True):
    dtype: str
    pins: bool = True

    def apply(self, node: Node) -> Node:
        return cast(node, self.dtype)

    def invert(self, node: Node, shape: Shape) -> Node:
        return node  # The planner restores the source's dtype once, at the end.


class Offset(Op, Struct, frozen=True):
    amount: float
    pins = True

    def apply(self, node: Node) -> Node:
        return _arithmetic(node, np.add, self.amount, "add")

    def invert(self, node: Node, shape: Shape) -> Node:
        return Offset(-self.amount).apply(node)


class Scale(Op, Struct, frozen=True):
    factor: float
    pins = True

    def apply(self, node: Node) -> Node:
        return _arithmetic(node, np.multiply, self.factor, "multiply by")

    def invert(self, node: Node, shape: Shape) -> Node:
        if not self.factor:
            raise ValueError("a scale of 0 cannot be reversed")
        return _arithmetic(node, np.divide, self.factor, "divide by")


def _arithmetic(node: Node, function: "np.ufunc", operand: float, verb: str) -> Node:
    return Elementwise(cast(node, "F32"), partial(_calculate, function, operand), "F32", f"{verb} {operand:.9g}")


def _calculate(function: "np.ufunc", operand: float, values: Array) -> Array:
    try:
        with np.errstate(over="raise"):
            return np.asarray(function(values, np.float32(operand)))
    except FloatingPointError:
        raise BadValueError(f"float32 overflows in `{function.__name__}` with {operand:g}.") from None


class NegExp(Op, Struct, frozen=True):
    """Computed in float64 and rounded, so that the bytes do not depend on the processor."""

    pins = True

    def apply(self, node: Node) -> Node:
        return Elementwise(cast(node, "F32"), _neg_exp, "F32", "-exp")

    def invert(self, node: Node, shape: Shape) -> Node:
        return Elementwise(cast(node, "F32"), _log_neg, "F32", "log of the negative")


def _neg_exp(values: Array) -> Array:
    return _round("F32", np.asarray(-np.exp(values.astype(np.float64))))


def _log_neg(values: Array) -> Array:
    if (values > 0).any():
        raise BadValueError(f"expected the negative values that -exp gives, found {values.max():g}.")
    return np.asarray(np.log(-values.astype(np.float64)), np.float32)


class Rearrange(Op, Struct, frozen=True):
    pattern: Pattern
    sizes: Mapping[str, int]

    def _check(self, left: set[str], right: set[str]) -> None:
        if left != right:
            raise ValueError(f"{', '.join(sorted(left ^ right))} is on one side only; `repeat` adds axes")

    def apply(self, node: Node) -> Node:
        try:
            self._check(set(flat(self.pattern.left)), set(flat(self.pattern.right)))
            return Rearranged(node, self.pattern, self.pattern.solve(node.shape, self.sizes))
        except ValueError as error:
            raise ValueError(f"`{self.pattern}`: {error}") from None

    def invert(self, node: Node, shape: Shape) -> Node:
        backwards = Pattern(self.pattern.right, self.pattern.left)
        return Rearranged(node, backwards, self.pattern.solve(shape, self.sizes))


class Repeat(Rearrange, frozen=True):
    promise = "its repeated copies must agree"

    def _check(self, left: set[str], right: set[str]) -> None:
        if left - right:
            raise ValueError(f"{', '.join(sorted(left - right))} is missing on the right")


class Reorder(Op, Struct, frozen=True):
    """Part `order[k]` of an axis becomes its k-th part."""

    axis: int
    parts: Shape
    order: tuple[int, ...]

    def apply(self, node: Node) -> Node:
        if sorted(self.order) != list(range(len(self.parts))):
            raise ValueError(f"`order` must hold each of 0 to {len(self.parts) - 1} once, found {list(self.order)}")
        pieces = cut(node, self.axis, self.parts)
        return Concat([pieces[index] for index in self.order], self.axis)

    def invert(self, node: Node, shape: Shape) -> Node:
        parts = tuple(self.parts[index] for index in self.order)
        return Reorder(self.axis, parts, tuple(np.argsort(self.order).tolist())).apply(node)


class Pad(Op, Struct, frozen=True):
    """Zeros at the end of each axis, up to `shape`."""

    shape: Shape
    promise = "its padding must be zero"

    def apply(self, node: Node) -> Node:
        _check_contains(self.shape, node.shape)
        for axis, size in enumerate(self.shape):
            if extra := size - node.shape[axis]:
                node = Concat([node, Constant(0, moved(node.shape, axis, extra), node.dtype)], axis)
        return node

    def invert(self, node: Node, shape: Shape) -> Node:
        return Trim(shape).apply(node)


class Trim(Op, Struct, frozen=True):
    """The leading corner of `shape`. What is cut off comes back as zeros."""

    shape: Shape

    def apply(self, node: Node) -> Node:
        _check_contains(node.shape, self.shape)
        for axis, size in enumerate(self.shape):
            node = take(node, axis, 0, size)
        return node

    def invert(self, node: Node, shape: Shape) -> Node:
        return Pad(shape).apply(node)


def _check_contains(outer: Shape, inner: Shape) -> None:
    if len(outer) != len(inner) or any(a < b for a, b in zip(outer, inner, strict=True)):
        raise ValueError(f"{list(inner)} does not fit inside {list(outer)}")
