"""transformers' own model for a config, with no values in it. A checkpoint's code is never run."""

import contextlib
import copy
import warnings
from collections.abc import Iterator
from typing import Any

import torch
import transformers

from weightsmith.checkpoint.config import Config


@contextlib.contextmanager
def hushed() -> Iterator[None]:
    logging: Any = transformers.logging
    level = logging.get_verbosity()
    logging.set_verbosity_error()
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.set_verbosity(level)


def empty_model(config: Config, tensors: int) -> Any:
    """None where transformers has no such class, or the config has more layers than there are `tensors`."""
    try:
        if (config.values.readable().get("num_hidden_layers") or 0) > tensors:
            return None
        kind = getattr(transformers, config.architecture)
        with torch.device("meta"):
            return kind._from_config(kind.config_class.from_dict(copy.deepcopy(dict(config.raw))))
    except Exception:  # A class may refuse a config with any error.
        return None
