"""transformers' own model for a config, with no values in it. A checkpoint's code is never run."""

import contextlib
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
import transformers

from weightsmith.checkpoint.config import CONFIG_NAME, Config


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
        with tempfile.TemporaryDirectory() as folder:  # Only from a file does it read its own spelling of infinity.
            Path(folder, CONFIG_NAME).write_bytes(config.text)
            settings = kind.config_class.from_pretrained(folder)
        with torch.device("meta"):
            return kind._from_config(settings)
    except Exception:  # A class may refuse a config with any error.
        return None
