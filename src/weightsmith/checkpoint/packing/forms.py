"""The tensors of a module in each form: their names, types and shapes. O counts outputs, and I inputs."""

import json
import math
from collections.abc import Callable, Mapping
from enum import StrEnum, auto
from typing import Any

from msgspec import Struct, structs

from weightsmith.checkpoint.dtypes import FLOATS
from weightsmith.checkpoint.packing.scheme import Form, Scheme
from weightsmith.checkpoint.tensors import Shape, StoredTensor

_MOST_STATE_BYTES = 4096


class Member(StrEnum):
    CODES = auto()
    SCALES = auto()
    ZEROS = auto()
    BIASES = auto()
    GROUPS = auto()
    """The group of each input."""
    SHAPE = auto()
    GLOBAL_SCALE = auto()
    LEVELS = auto()
    """The value of each code."""
    STATE = auto()
    NESTED_SCALES = auto()
    NESTED_LEVELS = auto()
    ROW_ORDER = auto()
    INPUT_SCALE = auto()
    INPUT_ZERO = auto()


class Misshapen(Exception):
    def __init__(self, part: Member, explanation: str, missing: bool = False) -> None:
        super().__init__(explanation)
        self.part, self.missing = part, missing


class Parts(dict[Member, StoredTensor]):
    def __missing__(self, part: Member) -> StoredTensor:
        raise Misshapen(part, "is missing", missing=True)

    def require(self, part: Member, dtypes: tuple[str, ...], *shapes: Shape) -> None:
        if (found := self[part]).dtype not in dtypes or found.shape not in shapes:
            kind = "floats" if dtypes[:4] == FLOATS else dtypes[0]
            raise Misshapen(part, f"is {found.dtype} {list(found.shape)}, expected {kind} of {list(shapes[0])}")

    def matrix(self, part: Member, *dtypes: str, axes: tuple[int, ...] = (2, 3)) -> Shape:
        if (found := self[part]).dtype not in dtypes or len(found.shape) not in axes or not all(found.shape):
            raise Misshapen(part, f"is {found.dtype} {list(found.shape)}, expected a matrix of {dtypes[0]}")
        return found.shape

    def refuse(self, part: Member) -> None:
        if part in self:
            raise Misshapen(part, "has no place in this scheme")


class Makeup(Struct, frozen=True):
    endings: Mapping[Member, tuple[str, ...]]
    """What may stand in place of `weight` in the module's names."""
    measure: Callable[[Parts, Scheme], Shape]
    """[..., O, I]. Raises Misshapen."""


def _up(count: int, size: int) -> int:
    return -(count // -size) if size else 1


def _grid(shape: Shape, scheme: Scheme) -> list[Shape]:
    """The shapes that the scales may have."""
    *experts, rows, columns = shape
    shapes = [(*experts, _up(rows, scheme.height), _up(columns, scheme.group))]
    if not scheme.group:
        shapes += [shapes[0][:-1]] if scheme.height else [shapes[0][:-1], shapes[0][:-2], (), (1,)]
    return shapes


def _packed_int(parts: Parts, scheme: Scheme) -> Shape:
    axes = len(parts.matrix(Member.CODES, "I32"))
    parts.require(Member.SHAPE, ("I64", "I32"), (axes,))
    shape = tuple(map(int, parts[Member.SHAPE].read()))
    if min(shape) < 1:
        raise Misshapen(Member.SHAPE, f"holds {list(shape)}, which is no shape")
    words = _up(shape[-1] * scheme.bits, 32)
    if parts[Member.CODES].shape[-1] == _up(shape[-1], 32 // scheme.bits) != words:
        raise Misshapen(Member.CODES, "has the padded words of older releases, where a dense stream is expected")
    parts.require(Member.CODES, ("I32",), (*shape[:-1], words))
    parts.require(Member.SCALES, FLOATS, *(grids := _grid(shape, scheme)))
    if scheme.symmetric:
        parts.refuse(Member.ZEROS)
    elif Member.ZEROS in parts and parts[Member.ZEROS].dtype == "I8":  # Unpacked: for one scale, and in old releases.
        parts.require(Member.ZEROS, ("I8",), *grids)
    else:
        parts.require(Member.ZEROS, ("I32",), (*shape[:-2], _up(grids[0][-2] * scheme.bits, 32), grids[0][-1]))
    if scheme.reordered:
        parts.require(Member.GROUPS, ("I32", "I64"), shape[-1:])
    else:
        parts.refuse(Member.GROUPS)
    return shape


def _int8(parts: Parts, scheme: Scheme) -> Shape:
    shape = parts.matrix(Member.CODES, "I8")
    parts.require(Member.SCALES, FLOATS, *_grid(shape, scheme))
    if Member.ZEROS in parts or not scheme.symmetric:
        parts.require(Member.ZEROS, ("I8",), *_grid(shape, scheme))
    if Member.GROUPS in parts or scheme.reordered:
        parts.require(Member.GROUPS, ("I32", "I64"), shape[-1:])
    return shape


def _fp8(parts: Parts, scheme: Scheme) -> Shape:
    shape = parts.matrix(Member.CODES, "F8_E4M3")
    parts.require(Member.SCALES, (*FLOATS, "F8_E8M0"), *_grid(shape, scheme))
    return shape


def _fp4(parts: Parts, scheme: Scheme) -> Shape:
    *outer, pairs = parts.matrix(Member.CODES, "U8")
    shape, one_level = (*outer, 2 * pairs), scheme.form is Form.MXFP4
    parts.require(Member.SCALES, ("U8",) if one_level else ("F8_E4M3",), *_grid(shape, scheme))
    if not one_level:
        parts.require(Member.GLOBAL_SCALE, FLOATS, shape[:-2], (*shape[:-2], 1), (), (1,))
    return shape


def _mxfp4_experts(parts: Parts, scheme: Scheme) -> Shape:
    experts, rows, groups, _ = parts.matrix(Member.CODES, "U8", axes=(4,))
    parts.require(Member.CODES, ("U8",), (experts, rows, groups, 16))
    parts.require(Member.SCALES, ("U8",), (experts, rows, groups))
    return experts, rows, groups * 32


def _gptq(parts: Parts, scheme: Scheme) -> Shape:
    words, rows = parts.matrix(Member.CODES, "I32", axes=(2,))
    columns = words * 32 // scheme.bits
    _require_transposed_groups(parts, scheme, rows, columns)
    if Member.GROUPS in parts or scheme.reordered:
        parts.require(Member.GROUPS, ("I32", "I64"), (columns,))
    return rows, columns


def _awq(parts: Parts, scheme: Scheme) -> Shape:
    columns, words = parts.matrix(Member.CODES, "I32", axes=(2,))
    _require_transposed_groups(parts, scheme, rows := words * 32 // scheme.bits, columns)
    return rows, columns


def _require_transposed_groups(parts: Parts, scheme: Scheme, rows: int, columns: int) -> None:
    parts.require(Member.SCALES, FLOATS, (groups := _up(columns, scheme.group), rows))
    parts.require(Member.ZEROS, ("I32",), (groups, _up(rows * scheme.bits, 32)))


def quant_state(parts: Parts) -> dict[str, Any]:
    """bitsandbytes' JSON. Its `shape` and `blocksize` are checked, and the `nested_` keys where it has any."""
    tensor = parts[Member.STATE]
    try:
        state = json.loads(tensor.read().tobytes()) if tensor.nbytes <= _MOST_STATE_BYTES else {}
        nested = [state["nested_blocksize"]] if "nested_offset" in state or Member.NESTED_SCALES in parts else []
        sizes = [*state["shape"], state["blocksize"], *nested]
        sound = len(state["shape"]) in (2, 3) and all(type(size) is int and size > 0 for size in sizes)
        if sound and (not nested or math.isfinite(state["nested_offset"])):
            return dict(state)
    except (ValueError, KeyError, TypeError, OverflowError, RecursionError):
        pass
    raise Misshapen(Member.STATE, "is no JSON with a shape and block sizes")


def _table_of_four_bits(parts: Parts, scheme: Scheme) -> Shape:
    """The codes' bytes may be declared as any type."""
    state, codes = quant_state(parts), parts[Member.CODES]
    count = math.prod(state["shape"])
    if codes.nbytes != _up(count, 2):
        raise Misshapen(Member.CODES, f"has {codes.nbytes} bytes, expected {_up(count, 2)} for {state['shape']}")
    blocks = _up(count, state["blocksize"])
    parts.require(Member.LEVELS, FLOATS, (16,))
    parts.require(Member.SCALES, ("U8",) if "nested_offset" in state else FLOATS, (blocks,))
    if "nested_offset" in state:
        parts.require(Member.NESTED_LEVELS, FLOATS, (256,))
        parts.require(Member.NESTED_SCALES, FLOATS, (_up(blocks, state["nested_blocksize"]),))
    return tuple(state["shape"])


def _llm_int8(parts: Parts, scheme: Scheme) -> Shape:
    shape = parts.matrix(Member.CODES, "I8", axes=(2,))
    parts.require(Member.SCALES, FLOATS, shape[:1])
    if Member.ROW_ORDER in parts:
        parts.require(Member.ROW_ORDER, ("U8",), ())
        if parts[Member.ROW_ORDER].read():
            raise Misshapen(Member.ROW_ORDER, "says that the codes are in a GPU's tiles, which is not supported")
    return shape


def _affine(parts: Parts, scheme: Scheme) -> Shape:
    *outer, words = parts.matrix(Member.CODES, "U32")
    if words * 32 % (scheme.bits * max(scheme.group, 1)):
        raise Misshapen(Member.CODES, f"has rows of {words} words, which are no whole groups")
    shape = (*outer, words * 32 // scheme.bits)
    for part in (Member.SCALES, Member.BIASES):
        parts.require(part, FLOATS, _grid(shape, scheme)[0])
    return shape


def _anatomy(measure: Callable[[Parts, Scheme], Shape], **endings: str) -> Makeup:
    return Makeup({Member(part): tuple(names.split()) for part, names in endings.items()}, measure)


_INPUTS = {"input_scale": "input_scale input_global_scale activation_scale", "input_zero": "input_zero_point"}
_SCALED = {"scales": "weight_scale", **_INPUTS}
_INTEGERS = {"zeros": "weight_zero_point", "groups": "weight_g_idx", **_SCALED}
_GPTQ = _anatomy(_gptq, codes="qweight", scales="scales", zeros="qzeros", groups="g_idx")
_NF4 = _anatomy(
    _table_of_four_bits,
    codes="weight",
    scales="weight.absmax",
    levels="weight.quant_map",
    state="weight.quant_state.bitsandbytes__nf4",
    nested_scales="weight.nested_absmax",
    nested_levels="weight.nested_quant_map",
)
FORMS = {
    Form.PACKED_INT: _anatomy(_packed_int, codes="weight_packed", shape="weight_shape", **_INTEGERS),
    Form.INT8: _anatomy(_int8, codes="weight", **_INTEGERS),
    Form.FP8: _anatomy(_fp8, codes="weight", scales="weight_scale weight_scale_inv", **_INPUTS),
    Form.NVFP4: _anatomy(_fp4, codes="weight_packed", global_scale="weight_global_scale", **_SCALED),
    Form.MODELOPT_NVFP4: _anatomy(_fp4, codes="weight", global_scale="weight_scale_2", **_SCALED),
    Form.MXFP4: _anatomy(_fp4, codes="weight_packed", **_SCALED),
    Form.MXFP4_EXPERTS: _anatomy(_mxfp4_experts, codes="weight_blocks", scales="weight_scales"),
    Form.GPTQ: _GPTQ,
    Form.GPTQ_V2: _GPTQ,
    Form.AWQ: _anatomy(_awq, codes="qweight", scales="scales", zeros="qzeros"),
    Form.NF4: _NF4,
    Form.FP4: structs.replace(_NF4, endings={**_NF4.endings, Member.STATE: ("weight.quant_state.bitsandbytes__fp4",)}),
    Form.LLM_INT8: _anatomy(_llm_int8, codes="weight", scales="SCB", row_order="weight_format"),
    Form.AFFINE: _anatomy(_affine, codes="weight", scales="scales", biases="biases"),
}
