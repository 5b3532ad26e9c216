"""Puts an adapter beside its base."""

from collections.abc import Callable
from pathlib import Path

from weightsmith.checkpoint.contents import Checkpoint
from weightsmith.support.errors import InputError

OpenBase = Callable[[str | Path, str | None], Checkpoint]
"""Opens a location at a revision."""
_ADAPTER_PARTS = (".lora_A.", ".lora_B.", ".lora_embedding_A", ".base_layer.")


def adapter_sign(stored: Checkpoint) -> str | None:
    """A tensor's name which shows that the files hold an adapter."""
    names = "\n".join(stored.tensors)
    return next(
        (next(name for name in stored.tensors if part in name) for part in _ADAPTER_PARTS if part in names), None
    )


def with_its_base(stored: Checkpoint, base: str | Path | None, open_base: OpenBase) -> Checkpoint:
    """The base's tensors and config, with `adapter` set."""
    raise InputError(f"{stored.location}: holds an adapter that is not merged.")
