"""A trainer's checkpoint is no release. Where it says nothing, an export of it may say what it likes."""

from dataclasses import replace

from weightsmith.checkpoint.config import Config, read_config
from weightsmith.checkpoint.config_edits import with_dtype
from weightsmith.checkpoint.contents import Checkpoint
from weightsmith.checkpoint.dtypes import SHORT_NAME
from weightsmith.checkpoint.precision import commonest_dtype, stated_dtype
from weightsmith.checkpoint.side_files import GENERATION_NAME, Purpose, purpose_of
from weightsmith.checkpoint.training import STATE_DICT_KINDS
from weightsmith.support.text import listing
from weightsmith.verification.checks.side.generation import repeats_the_config
from weightsmith.verification.unstated_files import with_the_copys_files


def as_far_as_it_says(source: Checkpoint, copy: Checkpoint) -> Checkpoint:
    if not source.training or not source.optional_config or not copy.optional_config:
        return source
    if source.unstated:  # Token ids and the like, of which a derived config has only our assumptions.
        raw = {key: value for key, value in source.config.raw.items() if key not in source.unstated}
        raw |= {key: value for key, value in copy.config.raw.items() if key in source.unstated}
        source = replace(source, optional_config=Config.of(raw, source.config.path))
    if not (source.adapter and source.adapter.base):  # A published base has all the files of a release.
        source = with_the_copys_files(_with_the_trainers_dtype(source, copy), copy)
    lacking = source.side_files.keys() - copy.side_files.keys()
    papers = sorted(name for name in lacking if purpose_of(name) is Purpose.PAPER)
    idle = [GENERATION_NAME] if GENERATION_NAME in lacking and repeats_the_config(source) else []
    files = {name: file for name, file in source.side_files.items() if name not in (*papers, *idle)}
    warnings = [f"it lacks the source's {listing(papers)}, which no loader reads."] if papers else []
    return replace(source, side_files=files, warnings=(*source.warnings, *warnings))


def _with_the_trainers_dtype(source: Checkpoint, copy: Checkpoint) -> Checkpoint:
    """`zero_to_fp32` writes the float32 masters, and leaves the run's config to name the dtype of training."""
    stated = SHORT_NAME.get(str(stated_dtype(copy.config)))
    if not source.training or source.training.kind not in STATE_DICT_KINDS or copy.manifest:
        return source
    if stated in (None, commonest_dtype(copy.tensors)) or not source.config.path.is_file():
        return source
    if stated_dtype(read_config(source.config.path)) != stated_dtype(copy.config):
        return source
    return replace(source, optional_config=with_dtype(source.config, str(stated)))
