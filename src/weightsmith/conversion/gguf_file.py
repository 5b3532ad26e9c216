"""GGUF as the output: the options that go with it, and the keys that it holds beside its tensors."""

from pathlib import Path

from weightsmith.checkpoint import gguf_format as gguf
from weightsmith.checkpoint.contents import Checkpoint
from weightsmith.checkpoint.metadata import Entry, Metadata
from weightsmith.checkpoint.writers.catalogue import GGUF_FILES
from weightsmith.checkpoint.writers.gguf import GgufWriter
from weightsmith.plan.model import Plan, Route
from weightsmith.support.errors import InputError

_FILE_TYPES = {"F32": 0, "F16": 1, "Q8_0": 7, "BF16": 32}


def check_gguf_options(route: Route, out: Path | None) -> None:
    writes_gguf = route.files == GGUF_FILES
    if out and writes_gguf and not gguf.is_gguf(out.name):
        raise InputError(f"{out}: the {route.target} layout is one file, so OUT must end in .gguf.")
    if out and not writes_gguf and gguf.is_gguf(out.name):
        raise InputError(f"{out}: the {route.target} layout is a folder. Choose another name, or give --to gguf.")


def gguf_writer(checkpoint: Checkpoint, plan: Plan, out: Path | None, unfetched: bool) -> GgufWriter:
    """Adds the tokenizer's warnings to the plan's. A dry run from the hub leaves the tokenizer `unfetched`."""
    metadata, warnings = _metadata(checkpoint, plan, with_tokenizer=not unfetched)
    plan.account.warnings += warnings
    return GgufWriter(out.name if out else "", metadata)


def _metadata(checkpoint: Checkpoint, plan: Plan, *, with_tokenizer: bool) -> tuple[Metadata, list[str]]:
    """There is no `general.name`: some names change how the engine tokenises, so a folder's name will not do."""
    own, recipe = plan.account.metadata, plan.route.legs[-1].recipe
    embedding = next((output for output in plan.outputs if output.name == gguf.EMBEDDING), None)
    if gguf.ARCHITECTURE_KEY not in own or embedding is None:
        raise InputError(f"{recipe.name}: a GGUF file needs the key {gguf.ARCHITECTURE_KEY} and {gguf.EMBEDDING}")
    architecture, rows = str(own[gguf.ARCHITECTURE_KEY].value), embedding.whole.shape[0]
    metadata = {gguf.full_key(key, architecture): entry for key, entry in own.items()}
    if (file_type := _FILE_TYPES.get(plan.options.quantize or plan.model_dtype)) is not None:
        metadata.setdefault("general.file_type", Entry("u32", file_type))
    if not with_tokenizer:
        return metadata, []
    from weightsmith.conversion.gguf_tokenizer import to_metadata

    tokenizer, warnings = to_metadata(checkpoint, rows, architecture)
    return {**metadata, **{key: entry for key, entry in tokenizer.items() if key not in metadata}}, list(warnings)
