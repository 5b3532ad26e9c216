"""What a trainer saved: which kind of checkpoint it is, and what had to be assumed to read it."""

from collections.abc import Sequence

from msgspec import Struct

from weightsmith.checkpoint.config import Config


class Training(Struct, frozen=True):
    kind: str
    """A word for scripts, such as `zero`. `inspect` gives it, so none may be renamed."""
    description: str
    """For people: "DeepSpeed ZeRO stage 3, on 8 ranks"."""


class DerivedConfig(Struct, frozen=True):
    """A config worked out from a trainer's own settings."""

    config: Config
    notes: Sequence[str] = ()
    """One for each value that had to be assumed."""
    warnings: Sequence[str] = ()
