"""What a trainer saved: which kind of checkpoint it is, and what had to be assumed to read it."""

from collections.abc import Mapping, Sequence

from msgspec import Struct

from weightsmith.checkpoint.config import Config

FSDP_RANKS, TRAINER_FSDP, ZERO = "fsdp-ranks", "trainer-fsdp", "zero"
STATE_DICT_KINDS = (FSDP_RANKS, TRAINER_FSDP, ZERO)
"""They hold a module's state dict: the names that it has in memory, and a tied weight under each of its names."""
FROZEN_ADVICE = (
    "Save it again without exclude_frozen_parameters, or load the model that training started from, apply this "
    "checkpoint to it and save that."
)
GIVE_CONFIG = "Give the model's config with --config FILE or a hub id."


class Training(Struct, frozen=True):
    kind: str
    """A word for scripts, such as `zero`. `inspect` gives it, so none may be renamed."""
    description: str
    """For people: "DeepSpeed ZeRO stage 3, on 8 ranks"."""
    variant: Mapping[str, bool | int] = {}
    """The trainer's settings that change where or how a weight is stored; recipes and bindings read them."""
    without_frozen: bool = False
    """Whether the files say that frozen weights, if there were any, are left out."""
    taken_as_it_is: bool = False
    """Whether the user stated its layout, and so answers for its names."""


class DerivedConfig(Struct, frozen=True):
    """A config worked out from a trainer's own settings."""

    config: Config | None
    notes: Sequence[str] = ()
    """One for each value that had to be assumed."""
    warnings: Sequence[str] = ()
    refusal: str = ""
    unstated: tuple[str, ...] = ()
    completed: Config | None = None
    """These three are as in `Checkpoint`."""
