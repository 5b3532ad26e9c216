"""Names the two layouts of a draft, and finds the config that it is written against."""

from dataclasses import dataclass, replace

from weightsmith.checkpoint.contents import Checkpoint
from weightsmith.checkpoint.layout_names import DEFAULT_TARGET, HF
from weightsmith.checkpoint.loading_rules import entry_file

_CUSTOM = "custom"


@dataclass(frozen=True)
class DraftEnds:
    source: Checkpoint
    """With the config that the conversion will need."""
    start: str
    end: str
    borrows_config: bool = False
    """Whether that config is the target's."""


def draft_ends(before: Checkpoint, after: Checkpoint | None, config_given: bool) -> DraftEnds:
    start, end = _stated(before), after and _stated(after)
    loads = after and not end and _is_hf_folder(after)
    if after and (end == HF or loads):
        # OUT gets the config that the conversion is given, and needs the target's to be an `hf` folder.
        borrows = not config_given and after.optional_config is not None and _named(before) != _named(after)
        source = replace(before, optional_config=after.config) if borrows else before
        return DraftEnds(source, start or (HF if _loads(source, as_source=True) else _CUSTOM), HF, borrows)
    start = start or HF
    end = end or (HF if after and after.optional_config and loads is None else None)
    return DraftEnds(before, start, end if end and end != start else _CUSTOM if start != _CUSTOM else f"{_CUSTOM}-2")


def _stated(checkpoint: Checkpoint) -> str | None:
    return checkpoint.manifest.layout if checkpoint.manifest else DEFAULT_TARGET if checkpoint.rank_files else None


def _named(checkpoint: Checkpoint) -> object:
    return checkpoint.config.raw.get("architectures") if checkpoint.optional_config else None


def _is_hf_folder(checkpoint: Checkpoint) -> bool | None:
    """None for a model that transformers does not have."""
    found = _loads(checkpoint, as_source=False)
    if not found or not checkpoint.names:
        return found
    return entry_file(checkpoint.names, checkpoint.config) is not None and not checkpoint.nested_under - {""}


def _loads(checkpoint: Checkpoint, as_source: bool) -> bool | None:
    if not _named(checkpoint):
        return None
    from weightsmith.judging import loads_as_hf  # It imports torch.

    return loads_as_hf(checkpoint, as_source)
