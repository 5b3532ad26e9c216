"""Finds the quantised modules of a folder, and where each format keeps their codes, scales and zero points."""

import json
import math
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace

from weightsmith.checkpoint.tensors import Array
from weightsmith.gate.faults.quantized.fields import Field, floats, nested, packed, signed, transposed
from weightsmith.gate.faults.specimen import Damage, Specimen

AWQ_ORDER = (0, 2, 4, 6, 1, 3, 5, 7)


@dataclass(frozen=True)
class Module:
    name: str
    bits: int
    codes: Field
    """[outputs, inputs], unsigned. Stacked experts follow one another down the rows."""
    scales: Field
    """[outputs, groups], or coarser."""
    scale_name: str
    zeros: Field | None = None
    """As stored, which in GPTQ is one too low."""
    offsets: Field | None = None
    """Added after scaling."""
    overall: Field | None = None
    """A second scale, for the whole matrix."""
    index: str | None = None
    """The tensor that gives each input its group."""
    integers: bool = False
    experts: int = 1

    @property
    def by_row(self) -> list[Field]:
        """The fields that have a row of their own for each output."""
        outputs = len(self.codes.read())
        return [f for f in (self.codes, self.scales, self.zeros, self.offsets) if f and len(f.read()) == outputs]


def _packed_rows(s: Specimen, name: str) -> Module:
    if s.checkpoint.tensors[f"{name}.weight_packed"].dtype == "U8":
        return _scaled(s, name, packed(s, f"{name}.weight_packed", 4), 4)
    outputs, inputs = s.read(f"{name}.weight_shape").tolist()
    bits = s.shape(f"{name}.weight_packed")[1] * 32 // inputs
    module = _scaled(s, name, packed(s, f"{name}.weight_packed", bits, count=inputs), bits)
    zero = _held(s, f"{name}.weight_zero_point")
    zeros = transposed(packed(s, zero, bits, count=outputs, down=True)) if zero else None
    return replace(module, zeros=zeros, integers=True)


def _bytes(s: Specimen, name: str) -> Module:
    dtype = s.checkpoint.tensors[weight := f"{name}.weight"].dtype
    if dtype != "I8":
        bits = 4 if dtype == "U8" else 8
        return _scaled(s, name, packed(s, weight, bits), bits)
    zero = _held(s, f"{name}.weight_zero_point")
    return replace(_scaled(s, name, signed(s, weight), 8), zeros=signed(s, zero) if zero else None, integers=True)


def _scaled(s: Specimen, name: str, codes: Field, bits: int) -> Module:
    scale = _held(s, f"{name}.weight_scale_inv", f"{name}.SCB") or f"{name}.weight_scale"
    second = _held(s, f"{name}.weight_global_scale", f"{name}.weight_scale_2")
    overall, index = floats(s, second) if second else None, _held(s, f"{name}.weight_g_idx")
    return Module(name, bits, codes, floats(s, scale), scale, overall=overall, index=index)


def _packed_columns(s: Specimen, name: str) -> Module:
    """GPTQ and AWQ."""
    codes, zeros, scales = (f"{name}.{part}" for part in ("qweight", "qzeros", "scales"))
    outputs = s.shape(scales)[1]
    bits, awq = s.shape(zeros)[1] * 32 // outputs, s.setting("quantization_config")["quant_method"] == "awq"
    return Module(
        name,
        bits,
        transposed(packed(s, codes, bits, order=AWQ_ORDER)) if awq else packed(s, codes, bits, down=True),
        transposed(floats(s, scales)),
        scales,
        zeros=transposed(packed(s, zeros, bits, count=outputs, order=AWQ_ORDER if awq else (0,))),
        index=_held(s, f"{name}.g_idx"),
        integers=True,
    )


def _bitsandbytes(s: Specimen, name: str) -> Module:
    weight = f"{name}.weight"
    state = json.loads(s.read(s.names(rf"^{re.escape(weight)}\.quant_state\.")[0]).tobytes())
    outputs, inputs = state["shape"]
    rows = 1 if inputs % state["blocksize"] else outputs  # blocks run on from one row into the next
    scales = floats(s, f"{weight}.absmax", rows)
    if "nested_offset" in state:
        scales = nested(s, weight, rows, state["nested_blocksize"], state["nested_offset"])
    return Module(name, 4, packed(s, weight, 4, rows=outputs, order=(1, 0)), scales, f"{weight}.absmax")


def _blocks(s: Specimen, name: str) -> Module:
    experts, outputs, _ = s.shape(scales := f"{name}_scales")
    codes = packed(s, f"{name}_blocks", 4, rows=experts * outputs)
    return Module(name, 4, codes, floats(s, scales), scales, experts=experts)


def _affine(s: Specimen, name: str) -> Module:
    settings, scales = s.setting("quantization", "quantization_config"), f"{name}.scales"
    group = (settings[name] if isinstance(settings.get(name), Mapping) else settings)["group_size"]
    *stack, _, words = s.shape(f"{name}.weight")
    bits = words * 32 // (s.shape(scales)[-1] * group)
    codes, offsets = packed(s, f"{name}.weight", bits), floats(s, f"{name}.biases")
    return Module(
        name, bits, codes, floats(s, scales), scales, offsets=offsets, integers=True, experts=math.prod(stack)
    )


# The first ending that a module has decides its format.
_FORMATS: dict[str, Callable[[Specimen, str], Module]] = {
    ".weight_packed": _packed_rows,
    ".weight_scale": _bytes,
    ".weight_scale_inv": _bytes,
    ".SCB": _bytes,
    ".qweight": _packed_columns,
    ".weight.absmax": _bitsandbytes,
    "_blocks": _blocks,
    ".biases": _affine,
}


def _held(s: Specimen, *names: str) -> str | None:
    return next((name for name in names if name in s.checkpoint.tensors), None)


def module_names(s: Specimen, pattern: str = "") -> list[str]:
    found = {name.removesuffix(end) for name in s.checkpoint.tensors for end in _FORMATS if name.endswith(end)}
    return sorted(filter(re.compile(pattern).search, found))


def open_module(s: Specimen, name: str) -> Module:
    return next(opener for end, opener in _FORMATS.items() if _held(s, name + end))(s, name)


def any_module(s: Specimen, pattern: str = "") -> Module:
    return open_module(s, s.choose(module_names(s, pattern)))


def endings(s: Specimen, module: str) -> list[str]:
    """What follows the module's name in those of its tensors."""
    own = re.compile(rf"{re.escape(module)}(\..*|_blocks|_scales|_bias)")
    return sorted(found[1] for found in map(own.fullmatch, s.checkpoint.tensors) if found)


def blaming(s: Specimen, *modules: str) -> Damage:
    """A finding may name any tensor of the module, or the weight that they stand for."""
    return Damage(akin=tuple(name + end for name in modules for end in ("", ".weight", *endings(s, name))))


def rewrite(s: Specimen, module: Module, fields: Iterable[Field | None], change: Callable[[Array], Array]) -> Damage:
    """The same change to each of these grids that the module has."""
    damage = blaming(s, module.name)
    for field in filter(None, fields):
        for name, stored in field.write(change(field.read())).items():
            damage |= holding(name, stored)
    return damage


def holding(name: str, stored: Array) -> Damage:
    return Damage({name: lambda rank: stored})
