"""Hands a checkpoint's side files to transformers, whose own rules then pick what is read."""

import tempfile
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from weightsmith.checkpoint.config import CONFIG_NAME
from weightsmith.checkpoint.contents import Checkpoint
from weightsmith.checkpoint.side_files import TOKENIZER_SETTINGS_NAME
from weightsmith.checkpoint.tokens import StatedTokens
from weightsmith.support.errors import cause
from weightsmith.support.portable import link_or_copy


class NotLoaded(Exception):
    def __init__(self, reason: str, *, our_limit: bool = False) -> None:
        super().__init__(reason)
        self.our_limit = our_limit
        """Whether the files may well be sound: what is lacking is a library, or leave to run their code."""


@contextmanager
def using_transformers() -> Iterator[Any]:
    """The library, silenced. It raises errors of every type, and each becomes a NotLoaded."""
    import transformers

    log: Any = transformers.utils.logging
    verbosity = log.get_verbosity()
    log.set_verbosity(log.CRITICAL)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield transformers
    except (NotLoaded, KeyboardInterrupt):
        raise
    except BaseException as error:  # A panic in the tokenizers library is no Exception.
        raise NotLoaded(cause(error), our_limit=isinstance(error, ImportError)) from None
    finally:
        log.set_verbosity(verbosity)


@contextmanager
def folder_of(files: Mapping[str, bytes]) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        for name, data in files.items():
            Path(folder, name).parent.mkdir(exist_ok=True)
            Path(folder, name).write_bytes(data)
        yield Path(folder)


def has_own_tokenizer_code(checkpoint: Checkpoint) -> bool:
    classes = StatedTokens(checkpoint).object_in(TOKENIZER_SETTINGS_NAME).get("auto_map")
    return bool(classes.get("AutoTokenizer") if isinstance(classes, dict) else classes)


@contextmanager
def loaded_tokenizer(checkpoint: Checkpoint, trust_remote_code: bool) -> Iterator[Any]:
    """The config may come from elsewhere and side files from memory, so it is loaded from a stand-in folder."""
    if not trust_remote_code and has_own_tokenizer_code(checkpoint):
        raise NotLoaded("it has its own code, which runs only with --trust-remote-code", our_limit=True)
    files = {name: file.read() for name, file in checkpoint.side_files.items()}
    with folder_of(files | {CONFIG_NAME: checkpoint.config.text}) as folder:
        for other in checkpoint.folder.iterdir():
            if not (folder / other.name).exists():
                link_or_copy(other, folder / other.name, most_copied=64 << 20)
        with using_transformers() as transformers:
            yield transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=trust_remote_code)
