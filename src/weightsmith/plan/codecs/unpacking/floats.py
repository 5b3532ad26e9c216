"""Forms whose codes are small floats, or index a table that the module brings."""

import math
from collections.abc import Mapping

from weightsmith.checkpoint.packing.forms import Member, quant_state
from weightsmith.checkpoint.packing.modules import PackedModule
from weightsmith.checkpoint.packing.scheme import Form
from weightsmith.checkpoint.tensors import StoredTensor
from weightsmith.plan.codecs.unpacking.codes import Fields, Lookup, reshaped, table
from weightsmith.plan.codecs.unpacking.scaling import Blockwise, by_module, by_scheme
from weightsmith.plan.nodes import Constant, Node, Source
from weightsmith.plan.rearrange import Pattern, Rearranged

Nodes = Mapping[Member, Node]


def _signed(*magnitudes: float) -> Node:
    return table((*magnitudes, *(-magnitude for magnitude in magnitudes)))


_E2M1 = _signed(0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0)
_E4M3 = _signed(
    *(code / 512 for code in range(8)), *((8 + code % 8) * 2.0 ** (code // 8 - 10) for code in range(8, 127)), math.nan
)
_E8M0 = table((*(2.0 ** (code - 127) for code in range(255)), math.nan))


def fp8(module: PackedModule, parts: Nodes) -> Node:
    return by_scheme(Lookup(parts[Member.CODES], _E4M3), "multiply", parts[Member.SCALES], module.scheme)


def _fp4(module: PackedModule, codes: Node, scales: Node) -> Node:
    return by_scheme(Lookup(Fields(codes, 4, module.shape[-1]), _E2M1), "multiply", scales, module.scheme)


def nvfp4(module: PackedModule, parts: Nodes) -> Node:
    """The two scales are joined first. ModelOpt's global one is the inverse of compressed-tensors'."""
    operation = "divide" if module.scheme.form is Form.NVFP4 else "multiply"
    scales = by_module(Lookup(parts[Member.SCALES], _E4M3), operation, parts[Member.GLOBAL_SCALE])
    return _fp4(module, parts[Member.CODES], scales)


def mxfp4(module: PackedModule, parts: Nodes) -> Node:
    codes = parts[Member.CODES]
    if module.scheme.form is Form.MXFP4_EXPERTS:
        codes = Rearranged(codes, Pattern.parse("e o g b -> e o (g b)"), dict(zip("eogb", codes.shape, strict=True)))
    return _fp4(module, codes, Lookup(parts[Member.SCALES], _E8M0))


def tabled(module: PackedModule, parts: Nodes) -> Node:
    """bitsandbytes' NF4 and FP4. Blocks run through the flattened matrix, and their scales may be quantised in turn."""
    state, stored, scales = quant_state(module.parts), module.parts[Member.CODES], parts[Member.SCALES]
    if "nested_offset" in state:
        levels = Lookup(scales, parts[Member.NESTED_LEVELS])
        scales = Blockwise(levels, "multiply", parts[Member.NESTED_SCALES], (state["nested_blocksize"],))
        scales = by_module(scales, "add", Constant(state["nested_offset"], (), "F32"))
    pairs = Source(StoredTensor(stored.name, "U8", (stored.nbytes,), stored.store, stored.start))
    levels = Lookup(Fields(pairs, 4, math.prod(module.shape), high_first=True), parts[Member.LEVELS])
    return reshaped(Blockwise(levels, "multiply", scales, (state["blocksize"],)), module.shape)
