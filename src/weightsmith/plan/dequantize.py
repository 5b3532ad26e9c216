"""Replaces each quantised module's codes and scales by one plain weight, computed in float32."""

from collections.abc import Callable, Mapping, Sequence

from weightsmith.checkpoint.dtypes import FLOATS, LONG_NAME, numpy_dtype
from weightsmith.checkpoint.quantization import Quantization
from weightsmith.checkpoint.tensors import Array, Shape
from weightsmith.plan.nodes import Derived, Node
from weightsmith.plan.ops import cast
from weightsmith.plan.quantized import NVFP4_GROUP, kind_of, sibling
from weightsmith.plan.rearrange import Pattern, Rearranged
from weightsmith.support.deferred import np

_FP4 = (0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6)
_SUFFIXES = {
    "nvfp4": ("weight_packed", "weight_scale", "weight_global_scale", "input_global_scale"),
    "fp8": ("weight", "weight_scale", "weight_scale_inv", "input_scale"),
}


class Decoded(Derived):
    """Codes as float32: FP8, or two FP4 codes to a byte with the low four bits first."""

    __slots__ = ()

    def __init__(self, codes: Node) -> None:
        per_byte = 2 if codes.dtype == "U8" else 1
        self.child, self.label = codes, "decode"
        self.shape, self.dtype = (*codes.shape[:-1], codes.shape[-1] * per_byte), "F32"

    def read(self, start: Shape, out: Array) -> None:
        if self.child.dtype != "U8":
            table = np.arange(256, dtype=np.uint8).view(numpy_dtype(self.child.dtype)).astype(np.float32)
            out[...] = table.view(out.dtype).take(self.child.raw(start, out.shape))
            return
        skip, columns = start[-1] % 2, out.shape[-1]
        packed = self.child.raw((*start[:-1], start[-1] // 2), (*out.shape[:-1], (skip + columns + 1) // 2))
        codes = np.stack([packed & 15, packed >> 4], axis=-1).reshape(*out.shape[:-1], -1)
        out[...] = np.array(_FP4, np.float32).view(out.dtype).take(codes[..., skip : skip + columns])


class Scaled(Derived):
    """Each `block` of the child multiplied, or divided, by its element of `scales`."""

    __slots__ = ("block", "function", "scales")

    def __init__(self, child: Node, scales: Node, block: Shape, function: "np.ufunc") -> None:
        self.child, self.scales, self.block, self.function = child, scales, block, function
        self.shape, self.dtype = child.shape, "F32"
        self.label = f"{function.__name__} by {scales.origin()[0]}"

    def read(self, start: Shape, out: Array) -> None:
        places = [
            np.arange(low, low + size) // step for low, size, step in zip(start, out.shape, self.block, strict=True)
        ]
        corner = tuple(int(place[0]) for place in places)
        grid = self.scales.values(corner, tuple(int(place[-1] - place[0]) + 1 for place in places)).astype(np.float32)
        for axis, place in reversed(list(enumerate(places))):
            if grid.shape[axis] not in (1, len(place)):
                grid = grid.take(place - place[0], axis)
        with np.errstate(all="ignore"):
            self.function(self.child.values(start, out.shape), grid, out=out.view(np.float32))


def dequantize(
    tensors: Mapping[str, Node], quantization: Quantization, dtype: str, report: Callable[[str, str], None]
) -> dict[str, Node]:
    """`tensors` with plain weights of `dtype`. A module that is not whole is reported and left out."""
    result = dict(tensors)
    weights = [name.removesuffix("_packed") for name in tensors if name.endswith(("weight", "weight_packed"))]
    for name in dict.fromkeys(weights):
        if (kind := kind_of(name, tensors, quantization)) == "plain":
            continue
        for suffix in _SUFFIXES[kind]:
            result.pop(sibling(name, suffix), None)
        try:
            if name in result:
                raise ValueError("it is stored both plain and packed; remove one")
            weight = _nvfp4(name, tensors) if kind == "nvfp4" else _fp8(name, tensors, quantization)
            result[name] = cast(weight, dtype)
        except ValueError as error:
            report("cannot be dequantised", f"{name}: {error}")
    return result


def _nvfp4(name: str, tensors: Mapping[str, Node]) -> Node:
    values = Decoded(_part(name, "weight_packed", tensors, ("U8",)))
    scaled = _by_blocks(values, _part(name, "weight_scale", tensors, ("F8_E4M3",)), (1, NVFP4_GROUP))
    return _by_module(scaled, _part(name, "weight_global_scale", tensors, FLOATS), np.divide)


def _fp8(name: str, tensors: Mapping[str, Node], quantization: Quantization) -> Node:
    scheme = quantization.fp8
    assert scheme is not None
    values, scales = (
        Decoded(_part(name, "weight", tensors, ("F8_E4M3",))),
        _part(name, scheme.scale, tensors, FLOATS),
    )
    if scheme.strategy == "tensor":
        return _by_module(values, scales, np.multiply)
    return _by_blocks(values, scales, scheme.block if scheme.strategy == "block" else (1, values.shape[-1]))


def _part(name: str, suffix: str, tensors: Mapping[str, Node], dtypes: Sequence[str]) -> Node:
    node = tensors.get(sibling(name, suffix))
    if node is None:
        raise ValueError(f"its {suffix} is missing")
    if node.dtype not in dtypes:
        raise ValueError(f"expected {suffix} in {LONG_NAME[dtypes[0]]}, found {LONG_NAME[node.dtype]}")
    if suffix in ("weight", "weight_packed") and (len(node.shape) not in (2, 3) or 0 in node.shape):
        raise ValueError(f"expected a matrix or a stack of them, found {list(node.shape)}")
    return node


def _by_blocks(values: Node, scales: Node, block: tuple[int, int]) -> Node:
    steps = (1,) * (len(values.shape) - 2) + block
    grid = tuple(-(-size // step) for size, step in zip(values.shape, steps, strict=True))
    if scales.shape != grid:
        raise ValueError(f"expected scales of {list(grid)} for blocks of {list(block)}, found {list(scales.shape)}")
    return Scaled(values, scales, steps, np.multiply)


def _by_module(values: Node, scale: Node, function: "np.ufunc") -> Node:
    """One number for the module, or one for each packed expert."""
    experts = values.shape[:-2]
    if scale.shape not in ((), (1,), experts):
        raise ValueError(f"expected one scale{' or one per expert' if experts else ''}, found {list(scale.shape)}")
    each = ("e",) if scale.shape not in ((), (1,)) else ()
    pattern = Pattern((each,) * len(scale.shape), (each,) + ((),) * (len(values.shape) - 1))
    grid = Rearranged(scale, pattern, {"e": values.shape[0]})
    return Scaled(values, grid, (1, *values.shape[1:]) if each else values.shape, function)
