"""The codec of each form."""

from collections.abc import Callable

from weightsmith.checkpoint.packing.modules import PackedModule
from weightsmith.checkpoint.packing.scheme import Form
from weightsmith.reference.codecs.packed import floats, integers, tables, transposed
from weightsmith.reference.codecs.packed.terms import Terms

_CODECS: dict[Form, Callable[[PackedModule, int, int, int], Terms]] = {
    Form.PACKED_INT: integers.packed_int,
    Form.INT8: integers.int8,
    Form.LLM_INT8: integers.llm_int8,
    Form.AFFINE: integers.affine,
    Form.GPTQ: transposed.gptq,
    Form.GPTQ_V2: transposed.gptq,
    Form.AWQ: transposed.awq,
    Form.FP8: floats.fp8,
    Form.NVFP4: floats.nvfp4,
    Form.MODELOPT_NVFP4: floats.nvfp4,
    Form.MXFP4: floats.mxfp4,
    Form.MXFP4_EXPERTS: floats.mxfp4,
    Form.NF4: tables.four_bit_table,
    Form.FP4: tables.four_bit_table,
}


def terms_of(module: PackedModule, expert: int, start: int, stop: int) -> Terms:
    """These outputs of one expert, or of expert 0 where there are none."""
    return _CODECS[module.scheme.form](module, expert, start, stop)
