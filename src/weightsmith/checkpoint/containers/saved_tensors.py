"""A tensor in a pickle: a view of a storage. It is checked when it is used, so one that is ignored may be anything."""

import math
from collections.abc import Callable
from typing import Any

from weightsmith.checkpoint.containers.records import Record, brief
from weightsmith.checkpoint.containers.unpickling import Builders
from weightsmith.checkpoint.dtypes import ITEMSIZE, SHORT_NAME, numpy_dtype
from weightsmith.checkpoint.limits import MAX_DIMENSIONS, check_limit
from weightsmith.checkpoint.strided import View, in_place, read_whole_elements
from weightsmith.checkpoint.tensors import Shape, Store, StoredTensor
from weightsmith.support.deferred import np
from weightsmith.support.errors import InputError

Locate = Callable[[str], tuple[Store, int, int, int]]
"""From a storage's key to a store, the storage's start and size in it, and its checksum or 0."""

STORAGE_DTYPES = {
    "Double": ("float64", 8), "Float": ("float32", 4), "Half": ("float16", 2), "BFloat16": ("bfloat16", 2),
    "Long": ("int64", 8), "Int": ("int32", 4), "Short": ("int16", 2), "Char": ("int8", 1), "Byte": ("uint8", 1),
    "Bool": ("bool", 1), "ComplexFloat": ("complex64", 8), "ComplexDouble": ("complex128", 16), "Untyped": ("uint8", 1),
    "QInt8": ("qint8", 1), "QUInt8": ("quint8", 1), "QInt32": ("qint32", 4),
}  # fmt: skip
"""torch's name and the size of an element, by the name of the class before `Storage`."""
_MOST_BYTES = 1 << 62


class SavedStorage:
    __slots__ = ("dtype", "key", "locate", "nbytes", "where")

    def __init__(self, where: str, locate: Locate, identity: Any) -> None:
        mark, kind, key, _device, count, *view = identity[:6]
        if mark != "storage" or type(kind) is not Record or type(key) is not str or type(count) is not int or any(view):
            raise ValueError(f"a storage is described as {brief(identity)}")
        self.dtype, size = STORAGE_DTYPES.get(kind.name.removesuffix("Storage"), (kind.name, 1))
        self.where, self.locate, self.key, self.nbytes = where, locate, key, count * size


class SavedTensor:
    """`offset` and `strides` count elements. It holds its file's directory; what `stored` gives does not."""

    __slots__ = ("_flags", "offset", "shape", "storage", "strides", "torch_dtype")

    def __init__(self, args: tuple[Any, ...], dtype: str | None, flags: Any) -> None:
        storage, offset, shape, strides = args[:4]
        if type(storage) is not SavedStorage or type(offset) is not int or not 0 <= offset < _MOST_BYTES:
            raise ValueError(f"a tensor is at {brief(offset)} in {brief(storage)}")
        check_limit(storage.where, "dimensions in a tensor", len(shape), MAX_DIMENSIONS)
        self.storage, self.offset, self.shape, self.strides = storage, offset, as_shape(shape), as_shape(strides)
        if len(shape) != len(strides):
            raise ValueError(f"a tensor of shape {self.shape} has the strides {self.strides}")
        self.torch_dtype, self._flags = dtype or storage.dtype, flags if type(flags) is dict else {}

    def __repr__(self) -> str:
        return f"a {self.torch_dtype} tensor {list(self.shape)}"

    @property
    def checksum(self) -> tuple[int, ...] | None:
        """Equal for tensors of one dtype and shape only if their values are. The reverse need not hold."""
        crc = self.storage.locate(self.storage.key)[3]
        return (crc, self.offset, *self.strides) if crc and not self._flags else None

    def stored(self, name: str) -> StoredTensor:
        dtype, view = self._located(name)
        tensor = in_place(name, dtype, self.shape, view)
        negated, conjugated = bool(self._flags.get("neg")), bool(self._flags.get("conj"))
        if (negated and dtype != "BOOL") or (conjugated and dtype == "C64"):
            return StoredTensor(name, dtype, self.shape, _SignsPending(tensor, negated, conjugated), 0)
        return tensor

    def _located(self, name: str) -> tuple[str, View]:
        """The dtype, and where the elements lie, before any pending change of sign."""
        where, dtype = self.storage.where, SHORT_NAME.get(self.torch_dtype, "")
        if dtype not in ITEMSIZE:
            raise InputError(f"{where}: {name} has dtype torch.{self.torch_dtype}, which safetensors cannot hold.")
        store, start, size, _ = self.storage.locate(self.storage.key)
        itemsize, count = ITEMSIZE[dtype], math.prod(self.shape)
        check_limit(where, f"bytes in {name}", math.prod(filter(None, self.shape)) * itemsize, _MOST_BYTES)
        last = self.offset + sum((length - 1) * step for length, step in zip(self.shape, self.strides, strict=True))
        if size < self.storage.nbytes or (count and (last + 1) * itemsize > size):
            needed = max(self.storage.nbytes, (last + 1) * itemsize)
            raise InputError(
                f"{where}: damaged: {name} needs {needed} bytes, and its storage has {size}. Download or save it again."
            )
        strides = tuple(step * (length > 1) for length, step in zip(self.shape, self.strides, strict=True))
        return dtype, View(store, start + self.offset * itemsize * bool(count), strides)


class _SignsPending:
    """torch negates and conjugates lazily, and saves the flag with the unchanged numbers."""

    def __init__(self, tensor: StoredTensor, negated: bool, conjugated: bool) -> None:
        self.path, self.tensor, self.negated, self.conjugated = tensor.store.path, tensor, negated, conjugated

    def read_into(self, offset: int, buffer: memoryview) -> None:
        read_whole_elements(self._read, ITEMSIZE[self.tensor.dtype], offset, buffer)

    def _read(self, offset: int, buffer: memoryview) -> None:
        self.tensor.read_into(offset, buffer)
        values = np.frombuffer(buffer, numpy_dtype(self.tensor.dtype))
        if self.negated:
            np.negative(values, out=values)
        if self.conjugated and self.tensor.dtype == "C64":
            np.conjugate(values, out=values)


def as_shape(values: Any) -> Shape:
    """Raises ValueError for anything but a few sizes."""
    if type(values) in (tuple, list) and len(values) <= MAX_DIMENSIONS:
        for value in values:
            if type(value) is not int or not 0 <= value < _MOST_BYTES:
                break
        else:
            return tuple(values)
    raise ValueError(f"expected sizes, found {brief(values)}")


def _typed_tensor(args: tuple[Any, ...]) -> SavedTensor:
    if type(args[6]) is not Record:
        raise ValueError(f"a tensor's dtype is {brief(args[6])}")
    return SavedTensor(args, args[6].name, args[7] if len(args) > 7 else None)


def _with_attributes(args: tuple[Any, ...]) -> Any:
    """A plain tensor on which attributes were set. A subclass, such as DTensor, stays a record."""
    function, kind, inner, _ = args
    if type(function) is not Record or type(kind) is not Record or type(inner) is not tuple:
        return None
    is_plain = (kind.module, kind.name) in (("torch", "Tensor"), ("torch.nn.parameter", "Parameter"))
    build = BUILDERS.get((function.module, function.name)) if function.module == "torch._utils" else None
    return build(inner) if is_plain and build else None


BUILDERS: Builders = {
    ("torch", "Size"): lambda args: args[0] if args and type(args[0]) is tuple else None,
    ("torch._utils", "_rebuild_tensor"): lambda args: SavedTensor(args, None, None),
    ("torch._utils", "_rebuild_tensor_v2"): lambda args: SavedTensor(args, None, args[6] if len(args) > 6 else None),
    ("torch._utils", "_rebuild_tensor_v3"): _typed_tensor,
    ("torch._utils", "_rebuild_parameter"): lambda args: args[0],
    ("torch._utils", "_rebuild_parameter_with_state"): lambda args: args[0],
    ("torch._utils", "_rebuild_device_tensor_from_cpu_tensor"): lambda args: args[0],
    ("torch._tensor", "_rebuild_from_type_v2"): _with_attributes,
}
