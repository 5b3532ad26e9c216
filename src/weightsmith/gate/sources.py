"""When the gate gives `verify` a case's source, and when a golden recorded from it will do."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from weightsmith.checkpoint.contents import Checkpoint
from weightsmith.checkpoint.gguf_format import is_gguf
from weightsmith.checkpoint.layout_names import HF
from weightsmith.checkpoint.opening import open_source
from weightsmith.checkpoint.quantization_signs import holds_codes
from weightsmith.gate.case import Case
from weightsmith.gate.results import CaseResult
from weightsmith.judging import why_source_cannot_run
from weightsmith.reference.registry import Registry
from weightsmith.verification.report import Report


def naming_the_source(judge: Callable[..., Report], case: Case) -> Callable[..., Report]:
    if case.source is None:
        return judge
    described = {"source_layout": case.from_layout, "source_config": case.config, "source_revision": case.revision}
    return partial(judge, source=case.source, base=case.base, **described)


def no_golden_suffices(case: Case, folder: Checkpoint) -> bool:
    """A file's vocabulary needs the source itself. So do weights that were quantised, merged or cast from it."""
    if folder.metadata or case.quantize or case.weights_only:
        return True
    if case.source is None:
        return False
    source = opened_source(case, headers_only=True)
    quantized_anew = case.converted and not folder.rank_files and holds_codes(folder.tensors)
    return bool(source.adapter or source.training or quantized_anew)


def golden_needs_the_source(case: Case, folder: Checkpoint) -> bool:
    """An unrounded golden needs it to judge a cast, and logits a waiver. None holds a GGUF source's vocabulary."""
    cast = case.dtype or (folder.manifest and folder.manifest.dequantized)
    return bool(case.converted and (cast or case.allow)) or is_gguf(case.source or "")


def opened_source(case: Case, headers_only: bool = False) -> Checkpoint:
    assert case.source is not None
    described = {"base": case.base, "config": case.config, "revision": case.revision}
    return open_source(case.source, **described, headers_only=headers_only)


def as_far_as_it_runs(case: Case, folder: Checkpoint, result: CaseResult) -> Case:
    """With the source's layout, which a recipe may have given. One with no binding leaves the case to its golden."""
    if case.converted or folder.manifest is None:
        return case
    layout = folder.manifest.source.layout
    if layout == HF or not (reason := why_source_cannot_run(folder, Registry(case.plugin))):
        return replace(case, from_layout=layout)
    if case.golden is None:
        return case
    result.notes += (f"only the golden was used: {reason}.",)
    return replace(case, source=None)


def is_own_source(source: str, checkpoint: Checkpoint) -> bool:
    return Path(source).exists() and any(map(Path(source).samefile, (checkpoint.folder, *checkpoint.weight_files)))
