"""Our encoder for the affine form: a value is code * scale + bias, bit for bit as MLX rounds it on a CPU."""

import math

from weightsmith.checkpoint.dtypes import numpy_dtype
from weightsmith.checkpoint.tensors import Array, Shape
from weightsmith.plan.nodes import Derived, Node
from weightsmith.plan.ops import BadValueError
from weightsmith.support.deferred import np

GROUP = 64
"""The neighbours in a row that share a scale and a bias."""
_SMALLEST_SCALE = 1e-7
_AT_ONCE = 1 << 17
_TRANSPOSED_AT_ONCE = 1 << 21  # Each read of a transposed weight passes over all its rows.


def encoded(weight: Node, bits: int) -> dict[str, Node]:
    """By the endings of their names. Each reads the weight for itself, so they can be written in any order."""
    return {"weight": _AffineCodes(weight, bits), "scales": _Scales(weight, bits), "biases": _Biases(weight, bits)}


class _ByGroup(Derived):
    """Has `width` elements for each group of the child."""

    __slots__ = ("bits", "width")

    def __init__(self, child: Node, bits: int, width: int, dtype: str, what: str) -> None:
        self.child, self.bits, self.width, self.dtype = child, bits, width, dtype
        self.shape, self.label = (*child.shape[:-1], child.shape[-1] // GROUP * width), f"{what} for {bits} bits"

    @property
    def transposes(self) -> bool:
        return False

    def read(self, start: Shape, out: Array) -> None:
        first, skipped = divmod(start[-1], self.width)
        columns = math.ceil((skipped + out.shape[-1]) / self.width) * GROUP
        step = max((_TRANSPOSED_AT_ONCE if self.child.transposes else _AT_ONCE) // columns, 1)
        for outer in np.ndindex(out.shape[:-2]):
            at = [begin + index for begin, index in zip(start, outer, strict=False)]
            for row in range(0, out.shape[-2], step):
                rows = out[outer][row : row + step]
                stored = self.child.values((*at, start[-2] + row, first * GROUP), (*[1] * len(at), len(rows), columns))
                made = self.of_groups(stored.astype(np.float32, copy=False).reshape(-1, GROUP))
                rows[...] = made.view(out.dtype).reshape(len(rows), -1)[:, skipped : skipped + out.shape[-1]]

    def of_groups(self, values: Array) -> Array:
        """It may overwrite `values`."""
        raise NotImplementedError


class _AffineCodes(_ByGroup):
    __slots__ = ()

    def __init__(self, child: Node, bits: int) -> None:
        super().__init__(child, bits, GROUP * bits // 32, "U32", "codes")

    def of_groups(self, values: Array) -> Array:
        scales, biases = _grid(values, self.bits)
        values -= biases[:, None]
        values /= scales[:, None]
        codes: Array = np.rint(values, out=values).clip(0, 2**self.bits - 1, out=values).astype(np.uint8)
        if self.bits == 8:
            return codes
        pairs = codes.view("<u2")
        return np.asarray((pairs | pairs >> 4).astype(np.uint8))


class _Scales(_ByGroup):
    __slots__ = ()

    def __init__(self, child: Node, bits: int) -> None:
        super().__init__(child, bits, 1, child.dtype, "scales")

    def of_groups(self, values: Array) -> Array:
        return _grid(values, self.bits)[0].astype(numpy_dtype(self.dtype))


class _Biases(_ByGroup):
    __slots__ = ()

    def __init__(self, child: Node, bits: int) -> None:
        super().__init__(child, bits, 1, child.dtype, "biases")

    def of_groups(self, values: Array) -> Array:
        return _grid(values, self.bits)[1].astype(numpy_dtype(self.dtype))


def _grid(values: Array, bits: int) -> tuple[Array, Array]:
    """Each group's scale and bias, in float32. Code 0 is the value farthest from zero, and zero has a code too."""
    columns = np.ascontiguousarray(values.T)  # Reducing over short rows is several times slower.
    with np.errstate(all="ignore"):
        low, high = columns.min(0), columns.max(0)
        scales = np.maximum((high - low) / np.float32(2**bits - 1), np.float32(_SMALLEST_SCALE))
        from_below = np.abs(low) > np.abs(high)
        edges, scales = np.where(from_below, low, high), np.where(from_below, scales, -scales)
        steps = np.rint(edges / scales)
        if not (np.isfinite(scales).all() and np.isfinite(steps).all()):
            raise BadValueError(f"codes cannot hold a value of size {np.abs(values).max():g}. Leave --quantize out.")
        return np.where(steps == 0, scales, edges / steps), np.where(steps == 0, np.float32(0), edges)
