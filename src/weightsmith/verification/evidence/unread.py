"""Tensors that no equation reads, such as draft layers and towers. They are compared by name, and exactly."""

import msgspec
import torch
import xxhash

from weightsmith.checkpoint.comparing import flat_pieces
from weightsmith.checkpoint.dtypes import FLOATS
from weightsmith.checkpoint.tensors import StoredTensor
from weightsmith.reference.codecs.packed.unpacking import Unpacked
from weightsmith.reference.storage import torch_dtype
from weightsmith.reference.subject import Subject


class Unread(msgspec.Struct, frozen=True, array_like=True):
    dtype: str
    shape: tuple[int, ...]
    digests: list[str]
    """Of its values and, if a cast was declared, of those rounded: a conversion may spare a tensor."""
    finite: bool


def unread_facts(source: Subject) -> dict[str, Unread]:
    rounding, checkpoint = source.reader.rounding, source.checkpoint
    decoded = checkpoint.packing.modules if isinstance(checkpoint, Unpacked) else {}
    casts = {n: rounding.dequantized if n in decoded else rounding.dtype for n in source.unread} if rounding else {}
    return {name: describe(checkpoint.tensors[name], casts.get(name)) for name in source.unread}


def describe(tensor: StoredTensor, cast: str | None = None) -> Unread:
    plain, rounded, finite = xxhash.xxh3_64(), xxhash.xxh3_64(), True
    for piece in flat_pieces(tensor):
        values = torch.from_numpy(piece.view("u1")).view(torch_dtype(tensor.dtype))
        if not values.is_floating_point():
            plain.update(piece.view("u1").data)
            continue
        narrow = values.float()
        values = values if tensor.dtype == "F64" and not narrow.double().equal(values) else narrow
        finite &= bool(values.isfinite().all())
        plain.update(values.numpy().data)
        if cast:
            rounded.update(values.to(torch_dtype(cast)).float().numpy().data)
    digests = [plain, rounded] if cast and tensor.dtype in FLOATS else [plain]
    return Unread(tensor.dtype, tensor.shape, [each.hexdigest() for each in digests], finite)
