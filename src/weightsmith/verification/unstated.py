"""A trainer's checkpoint is no release. Where it says nothing, an export of it may say what it likes."""

from dataclasses import replace

from weightsmith.checkpoint.config import Config
from weightsmith.checkpoint.contents import Checkpoint
from weightsmith.checkpoint.side_files import GENERATION_NAME
from weightsmith.verification.checks.side.generation import repeats_the_config


def as_far_as_it_says(source: Checkpoint, copy: Checkpoint) -> Checkpoint:
    if not source.training or not source.optional_config or not copy.optional_config:
        return source
    if source.unstated:  # Token ids and the like, of which a derived config has only our assumptions.
        raw = {key: value for key, value in source.config.raw.items() if key not in source.unstated}
        raw |= {key: value for key, value in copy.config.raw.items() if key in source.unstated}
        source = replace(source, optional_config=Config.of(raw, source.config.path))
    if GENERATION_NAME in source.side_files.keys() - copy.side_files.keys() and repeats_the_config(source):
        source = replace(source, side_files={n: file for n, file in source.side_files.items() if n != GENERATION_NAME})
    return source
