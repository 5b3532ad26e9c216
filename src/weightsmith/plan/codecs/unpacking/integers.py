"""Forms whose codes are whole numbers on an even grid."""

from collections.abc import Mapping

from weightsmith.checkpoint.packing.forms import Member
from weightsmith.checkpoint.packing.modules import PackedModule
from weightsmith.checkpoint.packing.scheme import Form
from weightsmith.plan.codecs.unpacking.codes import Fields, Lookup, table, transposed
from weightsmith.plan.codecs.unpacking.scaling import by_module, by_scheme
from weightsmith.plan.nodes import Constant, Node
from weightsmith.plan.rearrange import Pattern, Rearranged

Nodes = Mapping[Member, Node]


def _scaled(module: PackedModule, codes: Node, zeros: Node | None, scales: Node, groups: Node | None) -> Node:
    steps = by_scheme(codes, "subtract", zeros, module.scheme, groups) if zeros else codes
    return by_scheme(steps, "multiply", scales, module.scheme, groups)


def packed_int(module: PackedModule, parts: Nodes) -> Node:
    """Signed numbers are packed with half their range added. Zero points are packed along the outputs."""
    bits, scales, zeros = module.scheme.bits, parts[Member.SCALES], parts.get(Member.ZEROS)
    codes: Node = Fields(parts[Member.CODES], bits, module.shape[-1])
    if zeros and zeros.dtype == "I32":
        count = -(module.shape[-2] // -module.scheme.height) if module.scheme.height else 1
        zeros = transposed(Fields(transposed(zeros), bits, count))
    else:
        codes = by_module(codes, "subtract", Constant(1 << bits - 1, (), "F32"))
    return _scaled(module, codes, zeros, scales, parts.get(Member.GROUPS))


def int8(module: PackedModule, parts: Nodes) -> Node:
    return _scaled(module, parts[Member.CODES], parts.get(Member.ZEROS), parts[Member.SCALES], parts.get(Member.GROUPS))


def gptq(module: PackedModule, parts: Nodes) -> Node:
    """The first version stores each zero point less one."""
    (rows, columns), bits = module.shape, module.scheme.bits
    codes = Fields(transposed(parts[Member.CODES]), bits, columns)
    zeros = transposed(Fields(parts[Member.ZEROS], bits, rows))
    if module.scheme.form is Form.GPTQ:
        zeros = Lookup(zeros, table(range(1, (1 << bits) + 1)))
    return _scaled(module, codes, zeros, transposed(parts[Member.SCALES]), parts.get(Member.GROUPS))


def awq(module: PackedModule, parts: Nodes) -> Node:
    def by_output(words: Node) -> Node:
        """A word holds outputs 0, 2, 4, 6, 1, 3, 5, 7."""
        sizes = {"i": words.shape[0], "word": words.shape[1], "odd": 2, "pair": 4}
        pattern = Pattern.parse("i (word odd pair) -> (word pair odd) i")
        return Rearranged(Fields(words, 4, module.shape[0]), pattern, sizes)

    codes, zeros = by_output(parts[Member.CODES]), by_output(parts[Member.ZEROS])
    return _scaled(module, codes, zeros, transposed(parts[Member.SCALES]), None)


def llm_int8(module: PackedModule, parts: Nodes) -> Node:
    """A row's scale is its largest magnitude."""
    scaled = by_scheme(parts[Member.CODES], "multiply", parts[Member.SCALES], module.scheme)
    return by_module(scaled, "multiply", Constant(1 / 127, (), "F32"))


def affine(module: PackedModule, parts: Nodes) -> Node:
    codes = Fields(parts[Member.CODES], module.scheme.bits, module.shape[-1])
    scaled = by_scheme(codes, "multiply", parts[Member.SCALES], module.scheme)
    return by_scheme(scaled, "add", parts[Member.BIASES], module.scheme)
