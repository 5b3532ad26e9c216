"""How an engine may hold a tensor's scales otherwise than one set for each part, cut as the weight is."""

from dataclasses import dataclass

from weightsmith.reference.stored import Stored


@dataclass(frozen=True, eq=False)
class ScaledOtherwise(Stored):
    """A layout binds this in place of a `Stored`. It makes no difference where the weight is plain."""

    one_module: bool = False
    """Its parts are one module to the engine, so they share a scale, and a block may span two."""
    joint_input: bool = False
    """An expert's parts share one input scale."""
    finer_block: int = 0
    """If set, each block's scale is repeated over squares of this size, so that no rank cuts one."""
    partial_blocks: bool = False
    """Each part keeps blocks of its own even where its last is partial, though the kernel counts rows from the top."""


def holding(stored: Stored) -> ScaledOtherwise:
    return stored if isinstance(stored, ScaledOtherwise) else ScaledOtherwise(stored.name, stored.parts)
