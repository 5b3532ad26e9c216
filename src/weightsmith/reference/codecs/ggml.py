"""ggml's block types, read as float32. llama.cpp's own Python package does the decoding."""

from dataclasses import dataclass

import numpy as np
from msgspec import structs

from weightsmith.checkpoint.dtypes import ENCODINGS
from weightsmith.checkpoint.tensors import Array, Shape, StoredTensor
from weightsmith.support.errors import InputError

_BLOCKS_AT_ONCE = 1 << 17
"""In values. The package makes several temporaries, which should stay in the cache."""


class Undecodable(InputError):
    pass


@dataclass(frozen=True, eq=False)
class DecodedStore:
    blocks: StoredTensor

    @property
    def path(self) -> str:
        return self.blocks.store.path

    def read_into(self, offset: int, buffer: memoryview) -> None:
        out, size = np.frombuffer(buffer, np.float32), ENCODINGS[self.blocks.dtype].elements
        for done in range(0, len(out), _BLOCKS_AT_ONCE):
            first, count = offset // 4 + done, min(_BLOCKS_AT_ONCE, len(out) - done)
            values = self._decode(self.raw(first // size, -((first + count) // -size)))
            out[done : done + count] = values[first % size :][:count]

    def raw(self, first: int, stop: int) -> Array:
        """These blocks' bytes, in a row."""
        size = ENCODINGS[self.blocks.dtype].nbytes
        data = np.empty((stop - first) * size, np.uint8)
        self.blocks.read_into(first * size, data.data)
        return data

    def _decode(self, data: Array) -> Array:
        import gguf

        try:
            with np.errstate(all="ignore"):
                return gguf.dequantize(data, gguf.GGMLQuantizationType[self.blocks.dtype])
        except (KeyError, NotImplementedError):
            found = f"{self.blocks.name} is {self.blocks.dtype}, which the gguf package cannot decode"
            raise Undecodable(f"{self.path}: {found}. Give --source SRC to have the rest judged.") from None


def decoded(tensor: StoredTensor) -> StoredTensor:
    tensor = structs.replace(tensor, shape=without_leading_ones(tensor.shape))
    if ENCODINGS[tensor.dtype].elements == 1:
        return tensor
    return StoredTensor(tensor.name, "F32", tensor.shape, DecodedStore(tensor), 0)


def encoded(values: Array, dtype: str) -> Array | None:
    """The bytes that ggml's plain quantiser makes of whole blocks. None for a type that the package cannot write."""
    import gguf

    try:
        with np.errstate(all="ignore"):
            return gguf.quantize(values.reshape(-1), gguf.GGMLQuantizationType[dtype])
    except (KeyError, NotImplementedError):
        return None


def stored_type(tensor: StoredTensor) -> str:
    return tensor.store.blocks.dtype if isinstance(tensor.store, DecodedStore) else tensor.dtype


def without_leading_ones(shape: Shape) -> Shape:
    """ggml does not tell [1, n] from [n]."""
    while len(shape) > 1 and shape[0] == 1:
        shape = shape[1:]
    return shape
