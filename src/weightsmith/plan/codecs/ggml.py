"""ggml's block types: our own encoder for Q8_0, and any type decoded by the gguf package."""

from msgspec import Struct

from weightsmith.checkpoint.dtypes import ENCODINGS
from weightsmith.checkpoint.tensors import Array, Shape, StoredTensor
from weightsmith.plan.nodes import Encoded, Node
from weightsmith.plan.ops import BadValueError
from weightsmith.support.deferred import np
from weightsmith.support.errors import InputError

_BLOCK = ENCODINGS["Q8_0"].elements
_LARGEST_CODE = 127
_FLOAT16_OVERFLOW = 65520
_WHOLE_NUMBERS = 1.5 * 2**23  # Floats near it are 1 apart, so a sum with it has the rounded number in its low bits.


class Q8Blocks(Encoded):
    """Each run of 32 values as a float16 scale and 32 signed bytes, bit for bit as libggml rounds them."""

    __slots__ = ()

    def __init__(self, child: Node) -> None:
        self.child, self.shape, self.dtype, self.label = child, child.shape, "Q8_0", "quantise to Q8_0"

    def encode(self, start: Shape, extent: Shape) -> Array:
        stored = self.child.values(start, extent).reshape(-1)
        with np.errstate(all="ignore"):
            peaks = _peaks(stored)
            scales = peaks / np.float32(_LARGEST_CODE)
            if not scales.max() < _FLOAT16_OVERFLOW:
                raise BadValueError(f"Q8_0 cannot hold a value of size {peaks.max():g}. Leave --quantize out.")
            inverses = np.float32(1) / scales
            inverses[np.isinf(inverses)] = 0
            values = stored.astype(np.float32, copy=False).reshape(-1, _BLOCK)
            values *= inverses[:, None]
        blocks = np.empty(len(scales), [("scale", "<f2"), ("codes", f"V{_BLOCK}")])
        blocks["scale"], blocks["codes"] = scales, _rounded(values).view(f"V{_BLOCK}")[:, 0]
        return blocks.view(np.uint8)


def _rounded(values: Array) -> Array:
    """Float32 under 128 in size as signed bytes, with halves away from zero. `values` is overwritten."""
    bits = values.view(np.uint32)
    bits |= 1  # A half has an even last bit. This moves it just past the tie, and moves nothing else across one.
    values += np.float32(_WHOLE_NUMBERS)
    return bits.astype(np.uint8)


def _peaks(values: Array) -> Array:
    """Each block's largest magnitude. Without its sign a float orders as an integer does, and NaN comes last."""
    integers = values.view(f"i{values.itemsize}")
    sizes, reach = integers & np.iinfo(integers.dtype).max, _BLOCK // 2
    while reach:  # Five passes over the flat array are quicker than one reduction over short rows.
        sizes, reach = np.maximum(sizes[:-reach], sizes[reach:]), reach // 2
    return np.asarray(sizes[::_BLOCK].copy().view(values.dtype), np.float32)


ENCODERS = {"Q8_0": Q8Blocks}


def decoded(tensor: StoredTensor) -> StoredTensor:
    """A tensor in blocks as if it were stored in float32; any other as it is."""
    if ENCODINGS[tensor.dtype].elements == 1:
        return tensor
    try:
        _decode(np.zeros(ENCODINGS[tensor.dtype].nbytes, np.uint8), tensor.dtype)
    except (KeyError, NotImplementedError):
        raise InputError(
            f"{tensor.store.path}: {tensor.name} is in {tensor.dtype}, which the gguf package cannot decode."
        ) from None
    return StoredTensor(tensor.name, "F32", tensor.shape, _DecodingStore(tensor), 0)


class _DecodingStore(Struct, frozen=True):
    tensor: StoredTensor

    @property
    def path(self) -> str:
        return self.tensor.store.path

    def read_into(self, offset: int, buffer: memoryview) -> None:
        encoding = ENCODINGS[self.tensor.dtype]
        first, skipped = divmod(offset, 4 * encoding.elements)
        count = -(-(skipped + len(buffer)) // (4 * encoding.elements))
        if len(buffer):
            blocks = np.empty(count * encoding.nbytes, np.uint8)
            self.tensor.read_into(first * encoding.nbytes, blocks.data)
            buffer[:] = _decode(blocks, encoding.name).view(np.uint8).data[skipped : skipped + len(buffer)]


def _decode(blocks: Array, dtype: str) -> Array:
    import gguf

    with np.errstate(all="ignore"):
        values = gguf.dequantize(blocks, gguf.GGMLQuantizationType[dtype])
    return np.ascontiguousarray(values, np.float32).reshape(-1)
