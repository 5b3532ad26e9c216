"""A cast that was meant is no fault: the source is rounded in the same way, and the tolerances stay as they are."""

from collections.abc import Collection
from dataclasses import replace

from weightsmith.checkpoint.comparing import flat_pieces, unequal
from weightsmith.checkpoint.dtypes import ITEMSIZE, numpy_dtype, parse_dtype
from weightsmith.checkpoint.layout_names import HF
from weightsmith.checkpoint.precision import commonest_dtype, needs_float32
from weightsmith.checkpoint.ranks import SINGLE
from weightsmith.checkpoint.tensors import StoredTensor
from weightsmith.reference.codecs.packed.unpacking import dequantized
from weightsmith.reference.loader import bind
from weightsmith.reference.reader import Rounding
from weightsmith.reference.subject import Subject
from weightsmith.support.deferred import np
from weightsmith.verification.golden.files import Golden
from weightsmith.verification.golden.recorded import IntendedCast, RecordedGolden


def intended_cast(subject: Subject, dtype: str | None) -> IntendedCast | None:
    manifest = subject.checkpoint.manifest
    asked = dtype or (manifest and manifest.dtype)
    decoded = (manifest and manifest.dequantized) or (None if subject.reader.quantized or subject.unpacked else asked)
    if not asked and not decoded:
        return None
    dtypes = [parse_dtype(name) if name else None for name in (asked, decoded)]
    return IntendedCast(dtypes[0], dtypes[1], subject.layout)


def is_unrecorded(cast: IntendedCast | None, subject: Subject, golden: Golden) -> bool:
    """Whether the folder's cast may have changed values that the golden has as they were."""
    if cast is None or not cast.narrow_dtypes:
        return False
    if not isinstance(golden, RecordedGolden) or (recorded := golden.facts.cast) is None:
        return True
    decoded = golden.facts.quantized and not subject.reader.quantized
    return decoded or (recorded.dtype, recorded.layout) != (cast.dtype, cast.layout)


def wider_than(subject: Subject, dtype: str | None) -> frozenset[str]:
    """The weights that a cast to `dtype` has plainly not touched."""
    if dtype is None or ITEMSIZE[dtype] >= 4:
        return frozenset()
    spared: set[str] = set()
    for stored in subject.binding.tensors():
        if stored.float32 or stored.parts[0].name in subject.reader.quantized or stored.parts[0].component:
            continue
        tensors = (table.get(name) for table in subject.reader.storage.ranks for name in stored.names())
        if any(tensor and _is_wider(tensor, dtype) for tensor in tensors):
            spared.update(part.name for part in stored.parts)
    for name, published in subject.binding.constants.items():
        if _is_wider(subject.checkpoint.tensors[name], dtype):
            spared.add(published)
    return frozenset(spared)


def kept_by_an_export(source: Subject) -> frozenset[str]:
    """The weights that `--to hf` promises not to round."""
    named = {weight.name for weight in source.weights if needs_float32(weight.name) and source.dtype(weight) == "F32"}
    return wider_than(source, commonest_dtype(source.checkpoint.tensors)) | named


def as_recorded(source: Subject, cast: IntendedCast | None) -> Subject:
    """The source, as `golden record` rounds it."""
    return rounded(source, cast, kept_by_an_export(source) if cast and cast.layout == HF == source.layout else ())


def rounded(source: Subject, cast: IntendedCast | None, spared: Collection[str] = (), writer: str = "") -> Subject:
    """The source, read as the conversion's cast leaves it. `writer` is the one that its manifest names."""
    if cast is None:
        return source
    known = cast.layout in source.family.layouts and cast.layout != source.layout
    plain = dequantized(source.checkpoint) if known and source.unpacked else source.checkpoint
    target = bind(plain, source.family, cast.layout, SINGLE) if known else source.binding
    rounding = Rounding(
        cast.dtype, cast.dequantized, target.stored, spared, source.unpacked, writer == "weightsmith 0.1.0"
    )
    return replace(source, reader=replace(source.reader, rounding=rounding))


def _is_wider(tensor: StoredTensor, dtype: str) -> bool:
    return tensor.dtype in ("F32", "F64") and not _fits(tensor, dtype)


def _fits(tensor: StoredTensor, dtype: str) -> bool:
    with np.errstate(all="ignore"):
        return not any(unequal(piece, piece.astype(numpy_dtype(dtype))).any() for piece in flat_pieces(tensor))
