"""Loads an `hf` checkpoint into transformers, in float32. Imported only when that is needed."""

import json
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from weightsmith.checkpoint.config import CONFIG_NAME
from weightsmith.checkpoint.contents import Checkpoint
from weightsmith.checkpoint.dtypes import ITEMSIZE
from weightsmith.reference.storage import read_tensor
from weightsmith.support.errors import InputError


def fits_in_memory(checkpoint: Checkpoint) -> bool:
    """Whether a float32 copy takes at most half of the memory that this process may use."""
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    limit = Path("/sys/fs/cgroup/memory.max")
    if limit.is_file() and (text := limit.read_text().strip()).isdigit():
        memory = min(memory, int(text))
    return 4 * sum(t.nbytes // ITEMSIZE[t.dtype] for t in checkpoint.tensors.values()) <= memory // 2


def version() -> str:
    import transformers

    return f"transformers {transformers.__version__}"


def load_model(checkpoint: Checkpoint, trust_remote_code: bool = False) -> tuple[Any, dict[str, Any]]:
    """The model, and transformers' account of missing, unexpected and mismatched tensors."""
    import transformers

    options: dict[str, Any] = {"dtype": torch.float32, "output_loading_info": True, "ignore_mismatched_sizes": True}
    options["experts_implementation"] = "eager"  # Its grouped products refuse widths that are no multiple of 4.
    raw = checkpoint.config.raw
    if trust_remote_code and "auto_map" in raw:
        with _quietly(checkpoint):
            auto: Any = transformers.AutoModelForCausalLM
            model, info = auto.from_pretrained(checkpoint.folder, trust_remote_code=True, **options)
        return model.eval(), info
    named = getattr(transformers, checkpoint.config.architecture, None)
    kind = raw.get("model_type") or (named and named.config_class.model_type)
    if not isinstance(kind, str) or kind not in transformers.CONFIG_MAPPING:
        remote = "run its own code with --trust-remote-code, or " if "auto_map" in raw else ""
        raise InputError(
            f"{checkpoint.location}: cannot judge it, as neither the reference nor {version()} has "
            f"{checkpoint.config.architecture}. To proceed, {remote}supply a family with --plugin FILE."
        )
    with _quietly(checkpoint), tempfile.TemporaryDirectory() as folder:
        # transformers reads the file's own keys, so that a mistake in our normalising cannot cancel itself.
        Path(folder, CONFIG_NAME).write_text(json.dumps({**raw, "model_type": kind}))
        config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
        tensors = {name: read_tensor(tensor) for name, tensor in checkpoint.tensors.items()}
        model_class: Any = transformers.MODEL_FOR_CAUSAL_LM_MAPPING[type(config)]
        model, info = model_class.from_pretrained(None, config=config, state_dict=tensors, **options)
    return model.eval(), info


@contextmanager
def _quietly(checkpoint: Checkpoint) -> Iterator[None]:
    import transformers

    log: Any = transformers.utils.logging
    verbosity, bars = log.get_verbosity(), log.is_progress_bar_enabled()
    log.set_verbosity_error()
    log.disable_progress_bar()
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        reason = f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"
        raise InputError(f"{checkpoint.location}: {version()} cannot load it as a causal model ({reason}).") from error
    finally:
        log.set_verbosity(verbosity)
        if bars:
            log.enable_progress_bar()
