"""Whether a copy says that it was calibrated."""

import re

from weightsmith.checkpoint.files import read_limited
from weightsmith.checkpoint.limits import MAX_CONFIG_BYTES
from weightsmith.checkpoint.quantization import SCHEME_KEY
from weightsmith.reference.codecs.packed.unpacking import Unpacked

_RECIPE = "recipe.yaml"
"""llm-compressor's. It holds Python's own tags, so it is only searched."""
_ONLY_ROUND = ("bitsandbytes", "fp8")


def was_calibrated(copy: Unpacked) -> bool | None:
    """None if it does not say."""
    stated, settings = copy.packing.statements[0], copy.config.values.get(SCHEME_KEY) or {}
    if stated.calibrated or "autoround_version" in settings:
        return True
    if _RECIPE in copy.names:
        steps = set(re.findall(rb"(\w+)Modifier:", read_limited(copy.folder / _RECIPE, MAX_CONFIG_BYTES)))
        return steps != {b"Quantization"} if steps else None
    return False if stated.method in _ONLY_ROUND else None
