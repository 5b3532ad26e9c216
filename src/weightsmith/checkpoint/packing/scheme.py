"""How one module is quantised, and what a folder states of all its modules."""

from collections.abc import Callable
from enum import StrEnum

from msgspec import Struct


class Form(StrEnum):
    """A way to store codes and scales. `forms.py` has the tensors of each."""

    PACKED_INT = "compressed-tensors"
    INT8 = "int8"
    FP8 = "FP8"
    NVFP4 = "NVFP4"
    MODELOPT_NVFP4 = "ModelOpt NVFP4"
    MXFP4 = "MXFP4"
    MXFP4_EXPERTS = "MXFP4 experts"
    GPTQ = "GPTQ"
    GPTQ_V2 = "GPTQ v2"
    AWQ = "AWQ"
    NF4 = "NF4"
    FP4 = "bitsandbytes FP4"
    LLM_INT8 = "LLM.int8"
    AFFINE = "affine"


class LayerKind(StrEnum):
    """What a loader takes a module for."""

    LINEAR = "Linear"
    HEAD = "head"
    EMBEDDING = "Embedding"


class Scheme(Struct, frozen=True):
    form: Form
    bits: int
    group: int = 0
    """The inputs that share a scale; 0 for all of them."""
    height: int = 1
    """The outputs that share a scale; 0 for all of them."""
    symmetric: bool = True
    reordered: bool = False
    """Whether an index gives each input its group, out of order."""
    input_scales: bool = False

    def __str__(self) -> str:
        named = self.form in (Form.PACKED_INT, Form.GPTQ, Form.GPTQ_V2, Form.AWQ, Form.AFFINE) or self.form is Form.INT8
        kind = f"{self.form} {self.bits}-bit" if named and (self.form, self.bits) != (Form.INT8, 8) else str(self.form)
        if self.height != 1:
            return f"{kind}, blocks of {self.height}x{self.group}" if self.height else f"{kind}, one scale"
        return f"{kind}, groups of {self.group}" if self.group else kind


class Statement(Struct, frozen=True):
    """A `quantization_config`, or what stands in for it."""

    method: str
    file: str
    key: str
    """Of the settings within the file; empty if they are all of it."""
    schemes: tuple[Scheme, ...]
    claim: Callable[[str, LayerKind], Scheme | None]
    """How a loader would build this module; None for a plain one."""
    keys: dict[str, str]
    """What the method calls each field of a Scheme, and its list of `plain` modules."""
    by_tensors: bool = False
    """Whether its loaders leave a module plain where they find it so, whatever `claim` says."""
    calibrated: bool = False
    """Whether the settings show that the weights were not simply rounded."""
    cache_scales: bool = False

    def key_of(self, field: str) -> str:
        return ".".join(filter(None, (self.key, self.keys.get(field))))
