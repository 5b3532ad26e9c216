"""`--quantize`: the types that we encode, and the files that hold each."""

from weightsmith.checkpoint.layout_names import MLX
from weightsmith.checkpoint.writers.catalogue import GGUF_FILES, MLX_FILES
from weightsmith.plan.model import Route
from weightsmith.plan.stages.encoding import AFFINE_BITS
from weightsmith.support.errors import InputError

_BLOCKS = "Q8_0"


def parse_quantize(text: str | None, dtype: str | None, dequantize: bool) -> str | None:
    if text is None:
        return None
    if text.strip().lower() in AFFINE_BITS:  # Here --dtype is that of the scales, and of all that stays plain.
        return text.strip().lower()
    if text.strip().upper() != _BLOCKS:
        raise InputError(
            f"--quantize takes q8_0 for GGUF, and {' or '.join(AFFINE_BITS)} for MLX; found {text!r}. For another "
            "type, convert without it and run the command that is printed at the end."
        )
    if dtype and not dequantize:
        raise InputError("--dtype and --quantize each say how the weights are stored. Give one of them.")
    return _BLOCKS


def check_quantize(route: Route, quantize: str | None) -> None:
    if quantize in AFFINE_BITS and route.files != MLX_FILES:
        raise InputError(f"--quantize {quantize} is for MLX, not the {route.target} layout. Add --to {MLX}.")
    if quantize == _BLOCKS and route.files == MLX_FILES:
        raise InputError(f"--quantize q8_0 is for GGUF. The {route.target} layout takes {' or '.join(AFFINE_BITS)}.")
    if quantize == _BLOCKS and route.files != GGUF_FILES:
        raise InputError(f"--quantize is for GGUF, not the {route.target} layout. Name an OUT that ends in .gguf.")
