"""Loads an `hf` checkpoint into transformers, in float32. Imported only when that is needed."""

import math
import os
from pathlib import Path
from typing import Any

import torch

from weightsmith.checkpoint.contents import Checkpoint
from weightsmith.checkpoint.loading_rules import entry_file, file_refusal
from weightsmith.reference import transformers_config
from weightsmith.reference.storage import read_tensor
from weightsmith.reference.transformers_config import Refused, quietly, version
from weightsmith.support.errors import InputError

_OPTIONS = {
    "dtype": torch.float32,
    "output_loading_info": True,
    "ignore_mismatched_sizes": True,
    "experts_implementation": "eager",  # Its grouped products refuse widths that are no multiple of 4.
}
_MOST_MISSING = 1 << 26
"""transformers fills a missing weight with random numbers."""


class CannotLoad(InputError):
    """transformers lacks the family, or refuses this checkpoint."""


def fits_in_memory(checkpoint: Checkpoint) -> bool:
    """Whether a float32 copy takes at most half of the memory that this process may use."""
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    limit = Path("/sys/fs/cgroup/memory.max")
    if limit.is_file() and (text := limit.read_text().strip()).isdigit():
        memory = min(memory, int(text))
    return 4 * _elements(checkpoint) <= memory // 2


def load_model(checkpoint: Checkpoint, trust_remote_code: bool = False) -> tuple[Any, dict[str, Any]]:
    """The model, and transformers' account of missing, unexpected and mismatched tensors."""
    try:
        remote = trust_remote_code and "auto_map" in checkpoint.config.raw
        model, info = _with_its_own_code(checkpoint) if remote else _native(checkpoint)
    except Refused as refusal:
        raise CannotLoad(f"{checkpoint.location}: {version()} cannot load it as a causal model ({refusal}).") from None
    return model.eval(), info


def _with_its_own_code(checkpoint: Checkpoint) -> Any:
    import transformers

    transformers_config.require_bounded(checkpoint.config.raw)
    with quietly():
        auto: Any = transformers.AutoModelForCausalLM
        return auto.from_pretrained(checkpoint.folder, trust_remote_code=True, **_OPTIONS)


def _native(checkpoint: Checkpoint) -> Any:
    import transformers

    raw = dict(checkpoint.config.raw)
    named = getattr(transformers, checkpoint.config.architecture, None)
    raw["model_type"] = raw.get("model_type") or (named and named.config_class.model_type)
    if not transformers_config.is_native(raw):
        remote = "run its own code with --trust-remote-code, or " if "auto_map" in raw else ""
        raise CannotLoad(
            f"{checkpoint.location}: cannot judge it, as neither the reference nor {version()} has "
            f"{checkpoint.config.architecture}. To proceed, {remote}supply a family with --plugin FILE."
        )
    count = transformers_config.parameter_count(transformers_config.read(raw))
    if count > 2 * _elements(checkpoint) + _MOST_MISSING:
        raise Refused(f"its config describes {count:,} numbers, and the folder holds {_elements(checkpoint):,}")
    chosen, config = transformers_config.causal_class(transformers_config.read(raw))
    with quietly():
        unread: Any = transformers.GenerationConfig  # The folder's has a check of its own.
        options = {"config": config, "generation_config": unread(), **_OPTIONS}
        if _opens_the_same_files(checkpoint):  # So that a fault in our readers cannot cancel itself.
            return chosen.from_pretrained(checkpoint.folder, **options)
        tensors = {name: read_tensor(tensor) for name, tensor in checkpoint.tensors.items()}
        return chosen.from_pretrained(None, state_dict=tensors, **options)


def _opens_the_same_files(checkpoint: Checkpoint) -> bool:
    entry, files = entry_file(checkpoint.names, checkpoint.config), checkpoint.weight_files
    if entry is None or files[:1] != (checkpoint.folder / entry,) or checkpoint.renamed or checkpoint.unlisted:
        return False
    return not any(map(file_refusal, files)) and (entry.endswith(".json") or len(files) == 1)


def _elements(checkpoint: Checkpoint) -> int:
    return sum(math.prod(tensor.shape) for tensor in checkpoint.tensors.values())
