"""The decoder of each form."""

from collections.abc import Callable, Mapping

from weightsmith.checkpoint.packing.forms import Member
from weightsmith.checkpoint.packing.modules import PackedModule
from weightsmith.checkpoint.packing.scheme import Form
from weightsmith.plan.codecs.unpacking import floats, integers
from weightsmith.plan.codecs.unpacking.codes import Fields, transposed
from weightsmith.plan.nodes import Node, Source

DECODERS: Mapping[Form, Callable[[PackedModule, Mapping[Member, Node]], Node]] = {
    Form.PACKED_INT: integers.packed_int,
    Form.INT8: integers.int8,
    Form.GPTQ: integers.gptq,
    Form.GPTQ_V2: integers.gptq,
    Form.AWQ: integers.awq,
    Form.LLM_INT8: integers.llm_int8,
    Form.AFFINE: integers.affine,
    Form.FP8: floats.fp8,
    Form.NVFP4: floats.nvfp4,
    Form.MODELOPT_NVFP4: floats.nvfp4,
    Form.MXFP4: floats.mxfp4,
    Form.MXFP4_EXPERTS: floats.mxfp4,
    Form.NF4: floats.tabled,
    Form.FP4: floats.tabled,
}


def unpacked(module: PackedModule, tensors: Mapping[str, Node]) -> Node:
    """The plain tensor, in float32."""
    weight = DECODERS[module.scheme.form](module, {part: tensors[own.name] for part, own in module.parts.items()})
    return transposed(weight) if module.turned else weight


def has_disputed_zeros(module: PackedModule) -> bool:
    """Whether GPTQ's + 1 takes a zero point past the largest code: some loaders wrap it, and some do not."""
    scheme = module.scheme
    if scheme.form is not Form.GPTQ or scheme.symmetric:
        return False
    zeros = Fields(Source(module.parts[Member.ZEROS]), scheme.bits, module.shape[0])
    return bool(zeros.raw((0, 0), zeros.shape).max() == (1 << scheme.bits) - 1)
