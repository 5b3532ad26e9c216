"""How published checkpoints announce and name their draft layers, which serve speculative decoding."""

import re

from weightsmith.checkpoint.config import Config
from weightsmith.reference.settings import DROPPABLE_COUNTS, is_index

_APART = re.compile(r"(?:.*\.)?(?:mtp|mtp_layers|nextn)\..*")
_NUMBERED = re.compile(r"(?:model\.)?(?:language_model\.)?layers\.([0-9]{1,9})\..*")


def announced(config: Config) -> int:
    return int(max(filter(is_index, (config.values.get(key, 0) for key in DROPPABLE_COUNTS)), default=0))


def place_after_last_layer(name: str, config: Config) -> int | None:
    """0 for a tensor of the layer that is numbered on from the main model's; None if it is in no such layer."""
    found, layers = _NUMBERED.fullmatch(name), config.values.readable().get("num_hidden_layers")
    return int(found[1]) - layers if found and isinstance(layers, int) and int(found[1]) >= layers else None


def is_draft(name: str, config: Config) -> bool:
    return bool(_APART.fullmatch(name)) or place_after_last_layer(name, config) is not None
