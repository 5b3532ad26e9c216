"""A trainer's checkpoint is no release. Where it says nothing, an export of it may say what it likes."""

from dataclasses import replace

from weightsmith.checkpoint.config import Config
from weightsmith.checkpoint.contents import Checkpoint
from weightsmith.checkpoint.side_files import GENERATION_NAME, Purpose, purpose_of
from weightsmith.support.text import listing
from weightsmith.verification.checks.side.generation import repeats_the_config


def as_far_as_it_says(source: Checkpoint, copy: Checkpoint) -> Checkpoint:
    if not source.training or not source.optional_config or not copy.optional_config:
        return source
    if source.unstated:  # Token ids and the like, of which a derived config has only our assumptions.
        raw = {key: value for key, value in source.config.raw.items() if key not in source.unstated}
        raw |= {key: value for key, value in copy.config.raw.items() if key in source.unstated}
        source = replace(source, optional_config=Config.of(raw, source.config.path))
    lacking = source.side_files.keys() - copy.side_files.keys()
    papers = sorted(name for name in lacking if purpose_of(name) is Purpose.PAPER)
    idle = [GENERATION_NAME] if GENERATION_NAME in lacking and repeats_the_config(source) else []
    files = {name: file for name, file in source.side_files.items() if name not in (*papers, *idle)}
    warnings = [f"it lacks the source's {listing(papers)}, which no loader reads."] if papers else []
    return replace(source, side_files=files, warnings=(*source.warnings, *warnings))
