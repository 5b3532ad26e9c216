"""Which dtype a model has, and which of its tensors are wider on purpose."""

import math
from collections import Counter

from weightsmith.checkpoint.config import Config
from weightsmith.checkpoint.dtypes import ENCODINGS, FLOATS, SHORT_NAME
from weightsmith.checkpoint.leftovers import is_trainer_state
from weightsmith.checkpoint.tensors import Table

# A trainer's master copy is all float32, so only their names show these. Rounding a router's bias changes which
# experts are chosen, and the others are exponentiated or multiplied by a position.
_SENSITIVE = ("e_score_correction_bias", "router_bias", "expert_bias", "A_log", "a_log_bias", "dt_bias", "inv_freq")


def needs_float32(name: str) -> bool:
    return name.rpartition(".")[2] in _SENSITIVE


def commonest_dtype(tensors: Table) -> str:
    """The model's dtype. Headers decide it, since a config often disagrees."""
    mixed = len({tensor.dtype for tensor in tensors.values()}.intersection(FLOATS)) > 1
    elements: Counter[str] = Counter()
    for name, tensor in tensors.items():
        if tensor.dtype in FLOATS and not (mixed and (_is_quantisers(name, tensors) or is_trainer_state(name))):
            elements[tensor.dtype] += math.prod(tensor.shape)
    return max(sorted(elements), key=elements.__getitem__, default="F32")


def _is_quantisers(name: str, tensors: Table) -> bool:
    """Scales, or codes whose bytes are declared as floats. The affine form's scales do have the model's dtype."""
    if name.endswith(".scales"):
        return name.removesuffix("scales") + "qweight" in tensors
    return name.endswith(("_scale", "_scale_inv", "absmax", "quant_map", ".SCB")) or f"{name}.absmax" in tensors


def block_types(tensors: Table) -> list[str]:
    return sorted(dtype for dtype in {tensor.dtype for tensor in tensors.values()} if ENCODINGS[dtype].elements > 1)


def stated_dtype(config: Config) -> object:
    """As transformers picks it: the newer key, and the outer level."""
    return config.raw.get("dtype") or config.raw.get("torch_dtype") or config.values.readable().get("dtype")


def running_dtype(config: Config, tensors: Table) -> str:
    """What a loader computes in, unless it is told otherwise."""
    return SHORT_NAME.get(str(stated_dtype(config))) or commonest_dtype(tensors)
