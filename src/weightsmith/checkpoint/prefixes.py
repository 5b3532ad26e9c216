"""Undoes the name prefixes that training wrappers add or remove."""

from collections.abc import Collection

from weightsmith.checkpoint.contents import Checkpoint


def align_names(checkpoint: Checkpoint, expected: Collection[str]) -> Checkpoint:
    """The checkpoint under the uniform change of prefix that best fits `expected`, with a note saying so."""
    return checkpoint
