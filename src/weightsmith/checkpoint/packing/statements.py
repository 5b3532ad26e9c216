"""Finds where a folder states its quantisation: in the config, or in a quantiser's own file."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from weightsmith.checkpoint.config import CONFIG_NAME
from weightsmith.checkpoint.contents import Checkpoint
from weightsmith.checkpoint.files import parse_object
from weightsmith.checkpoint.limits import MAX_CONFIG_BYTES
from weightsmith.checkpoint.packing.methods import METHODS
from weightsmith.checkpoint.packing.scheme import Statement
from weightsmith.checkpoint.quantization import SCHEME_KEY, mapping_of
from weightsmith.checkpoint.side_files import QUANTIZATION_NAMES
from weightsmith.support.errors import InputError

AFFINE_KEY = "quantization"
"""MLX reads this one, and writes a copy under the usual key."""
_METHOD_BY_KEY = {"quantization": "modelopt", "quant_algo": "modelopt", "w_bit": "awq", "bits": "gptq"}
_KNOWN = "compressed-tensors, GPTQ, AWQ's GEMM form, bitsandbytes, ModelOpt, FP8, MXFP4 and MLX's affine form"


def statements(checkpoint: Checkpoint) -> list[Statement]:
    """The one that loaders prefer comes first. None for a plain model. What is not supported is refused by name."""
    found = []
    for file, key, method, settings in _places(checkpoint):
        try:
            if not isinstance(method, str) or method not in METHODS:
                raise ValueError(f"quant_method {mapping_of(settings, 'the value').get('quant_method')!r:.80}")
            found.append(METHODS[method](settings, partial(Statement, method, file, key)))
        except ValueError as error:
            place = f"{checkpoint.config.path}: {key}" if key else Path(checkpoint.location, file)
            advice = f"Supported are {_KNOWN}, as docs/quantized-formats.md lists them; or start from plain weights."
            within = f" in the {method} method" if isinstance(method, str) and method in METHODS else ""
            raise InputError(f"{place}: {error} is not supported{within}. {advice}") from None
    return found


def _places(checkpoint: Checkpoint) -> Iterator[tuple[str, str, Any, Any]]:
    """(file, key, method, settings)"""
    values = checkpoint.optional_config.values.readable() if checkpoint.optional_config else {}
    usual, affine = values.get(SCHEME_KEY), values.get(AFFINE_KEY)
    method = usual.get("quant_method") if isinstance(usual, dict) else None
    if isinstance(affine, dict) and "bits" in affine and method is None:
        yield CONFIG_NAME, AFFINE_KEY, "affine", affine
    elif usual is not None:
        yield CONFIG_NAME, SCHEME_KEY, "modelopt" if method == "modelopt_fp4" else method, usual
    for name in filter(checkpoint.side_files.__contains__, QUANTIZATION_NAMES):
        stated = parse_object(checkpoint.side_files[name].read(MAX_CONFIG_BYTES), Path(checkpoint.location, name))
        if own := next((each for key, each in _METHOD_BY_KEY.items() if key in stated), None):
            yield name, "", stated.get("quant_method", own), stated
