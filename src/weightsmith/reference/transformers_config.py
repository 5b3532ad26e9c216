"""A config as transformers reads it, which is also how vLLM does. Importing transformers takes seconds."""

import json
import math
import re
import tempfile
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from weightsmith.checkpoint.config import CONFIG_NAME, TEXT_CONFIG, flattened
from weightsmith.checkpoint.limits import MAX_TENSORS
from weightsmith.reference.settings import MOST_LAYERS
from weightsmith.support.errors import InputError, cause

_MOST = {r"(layers?|depth|blocks)$": MOST_LAYERS, r"(experts|labels)$": MAX_TENSORS}
"""transformers builds an object for each of these before it looks at a tensor."""
_KEPT_APART = ("attn_implementation", "experts_implementation")


class Refused(Exception):
    """By transformers, with its reason."""


class CannotLoad(InputError):
    """transformers lacks the family, or refuses this checkpoint."""


def version() -> str:
    import transformers

    return f"transformers {transformers.__version__}"


@contextmanager
def quietly() -> Iterator[None]:
    import transformers

    log: Any = transformers.utils.logging
    verbosity, bars = log.get_verbosity(), log.is_progress_bar_enabled()
    log.set_verbosity_error()
    log.disable_progress_bar()
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except Refused:
        raise
    except Exception as error:  # It raises whatever the failing line does.
        raise Refused(cause(error)) from error
    finally:
        log.set_verbosity(verbosity)
        if bars:
            log.enable_progress_bar()


def is_native(raw: Mapping[str, Any]) -> bool:
    import transformers

    return isinstance(kind := raw.get("model_type"), str) and kind in transformers.CONFIG_MAPPING


def read(raw: Mapping[str, Any]) -> Any:
    """transformers gets the file's own keys, so that a mistake in our normalising cannot cancel itself."""
    import transformers

    require_bounded(raw)
    with quietly(), tempfile.TemporaryDirectory() as folder:
        Path(folder, CONFIG_NAME).write_text(json.dumps(raw))
        return transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)


def require_bounded(raw: Mapping[str, Any]) -> None:
    for key, value in flattened(raw).items():
        for pattern, most in _MOST.items():
            if type(value) is int and value > most and re.search(pattern, key):
                raise Refused(f"{key} is {value:,}, past the limit of {most:,}")


def in_effect(raw: Mapping[str, Any]) -> dict[str, Any]:
    """Every key with its default filled in. A model with code of its own gets the defaults that all share."""
    import transformers

    require_bounded(raw)
    with quietly():
        config = read(raw) if is_native(raw) else transformers.PreTrainedConfig.from_dict(json.loads(json.dumps(raw)))
        described = json.loads(config.to_json_string(use_diff=False))
    return {**described, **{key: raw.get(key) for key in ("model_type", *_KEPT_APART)}}


def causal_class(config: Any) -> tuple[Any, Any]:
    """The class that AutoModelForCausalLM picks, and the part of the config that it takes."""
    import transformers

    with quietly():
        chosen: Any = transformers.MODEL_FOR_CAUSAL_LM_MAPPING[type(config)]
        text_only = chosen.config_class == config.sub_configs.get(TEXT_CONFIG)
        return chosen, config.get_text_config() if text_only else config


def class_name_for(model_type: object) -> str | None:
    from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

    return MODEL_FOR_CAUSAL_LM_MAPPING_NAMES.get(model_type) if isinstance(model_type, str) else None


def parameter_count(config: Any) -> int:
    """Builds the model without memory, which also runs the checks in its constructors."""
    chosen, part = causal_class(config)
    with quietly(), torch.device("meta"):
        return sum(math.prod(parameter.shape) for parameter in chosen(part).parameters())
