"""Which quantised weights a recipe can move without decoding them."""

from weightsmith.checkpoint.contents import Checkpoint
from weightsmith.checkpoint.layout_names import HF
from weightsmith.checkpoint.quantization import MOVABLE_METHODS, read_quantization
from weightsmith.checkpoint.quantization_signs import holds_codes, refuse_other_dialects
from weightsmith.checkpoint.writers.catalogue import GGUF_FILES, MLX_FILES, WRITERS
from weightsmith.plan.model import Route
from weightsmith.support.errors import InputError

_OWN_FORMS = (GGUF_FILES, MLX_FILES)
"""Their engines read no other quantiser's codes."""


def require_movable(checkpoint: Checkpoint, route: Route) -> None:
    """Codes move only where the engine's parameters have been dumped, to show how it holds them."""
    if not holds_codes(checkpoint.tensors):
        return
    from weightsmith.checkpoint.packing.scheme import Form
    from weightsmith.checkpoint.packing.statements import statements

    if not (stated := statements(checkpoint)):
        refuse_other_dialects(checkpoint)
        return
    first, advice = stated[0], "Add --dequantize to write plain weights"
    has_codecs = all(scheme.form in (Form.FP8, Form.NVFP4) for scheme in first.schemes)
    if route.files in _OWN_FORMS:
        advice += ", and --quantize to round them again"
    elif has_codecs and first.key and first.method in MOVABLE_METHODS:
        refuse_other_dialects(checkpoint)  # These two name the variants that the codecs lack.
        read_quantization(checkpoint.config)
        return
    elif route.source == HF and WRITERS[route.files].ranked:
        advice = f"The engine needs no conversion: serve this folder as it is. Or {advice.lower()}"
    kinds = "; ".join(dict.fromkeys(map(str, first.schemes)))
    raise InputError(
        f"{checkpoint.location}: {first.file} states {first.method} weights ({kinds}). Moving those to the "
        f"{route.target} layout is not supported. {advice}."
    )
