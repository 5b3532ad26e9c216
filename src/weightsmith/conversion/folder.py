"""What an output holds beside its weights: the config, the side files and the manifest."""

import sys
from collections.abc import Sequence
from pathlib import Path

import msgspec
import xxhash
from msgspec.structs import replace

from weightsmith.checkpoint.adapters.adapter import Adapter
from weightsmith.checkpoint.config import CONFIG_NAME
from weightsmith.checkpoint.contents import Checkpoint
from weightsmith.checkpoint.manifest import (
    MANIFEST_FORMAT,
    MANIFEST_NAME,
    Manifest,
    RecipeRecord,
    SourceRecord,
    TensorRecord,
    manifest_beside,
)
from weightsmith.checkpoint.side_files import QUANTIZATION_NAMES
from weightsmith.checkpoint.watching import Watch
from weightsmith.checkpoint.writers.catalogue import WRITERS
from weightsmith.checkpoint.writers.gguf import GgufWriter
from weightsmith.checkpoint.writers.writer import FileLayout
from weightsmith.conversion.runner import Contents
from weightsmith.conversion.staging import Digests
from weightsmith.plan.model import Output, Plan, Route
from weightsmith.version import __version__


def source_record(checkpoint: Checkpoint, route: Route, config: Path | None, adapter: Adapter | None) -> SourceRecord:
    """`config` is the file given as `--config`."""
    given = str(config.resolve()) if config else None
    record = SourceRecord(checkpoint.location, route.source, checkpoint.revision, given)
    if adapter is None:
        return record
    return replace(record, base=adapter.base or msgspec.UNSET, base_revision=adapter.base_revision or msgspec.UNSET)


def folder_contents(
    checkpoint: Checkpoint, plan: Plan, watch: Watch, source: SourceRecord, most: int | None
) -> Contents:
    """`most` is a file's largest size."""
    stale = QUANTIZATION_NAMES if plan.options.dequantize else ()
    files = {name: file.read() for name, file in sorted(checkpoint.side_files.items()) if name not in stale}
    if plan.config:
        files[CONFIG_NAME] = plan.config.text
    manifest, shown = _manifest(checkpoint, plan, source, files), source.concealed()

    def closing_files(digests: Digests, _: object) -> dict[str, bytes]:
        return {MANIFEST_NAME: replace(manifest, source=shown, tensors=_records(plan, digests)).encode()}

    # Writes to one file wait for each other, so a model gets enough files for the threads to share.
    most = most or min(max(plan.nbytes // 16, 500_000_000), 5_000_000_000)
    writer, identity = WRITERS[plan.route.files], _identity(checkpoint, plan, manifest)
    return Contents(
        plan.outputs, plan.config, writer, most, files, closing_files, identity, plan.account.assertions, watch
    )


def gguf_contents(
    checkpoint: Checkpoint,
    plan: Plan,
    watch: Watch,
    source: SourceRecord,
    most: int | None,
    writer: GgufWriter,
) -> Contents:
    """The file holds its own settings and tokenizer, so only the manifest lies beside it."""
    manifest, shown = _manifest(checkpoint, plan, source, {}), source.concealed()

    def closing_files(digests: Digests, parts: Sequence[FileLayout]) -> dict[str, bytes]:
        headers = [xxhash.xxh3_128_hexdigest(part.head) for part in parts]
        whole = replace(manifest, source=shown, tensors=_records(plan, digests), headers=headers)
        return {manifest_beside(writer.name): whole.encode()}

    identity, assertions = _identity(checkpoint, plan, manifest), plan.account.assertions
    return Contents(plan.outputs, None, writer, most or sys.maxsize, {}, closing_files, identity, assertions, watch)


def _records(plan: Plan, digests: Digests) -> dict[str, TensorRecord]:
    ranks = len(plan.options.parallelism.ranks)

    def record(output: Output) -> TensorRecord:
        stage = output.ranks[0].stage if len(output.ranks) < ranks else None
        return TensorRecord([digests[rank, output.name] for rank in output.ranks], output.rule, output.origin(), stage)

    return {output.name: record(output) for output in plan.outputs}


def _identity(checkpoint: Checkpoint, plan: Plan, manifest: Manifest) -> bytes:
    places = [(name, tensor.store.path, tensor.start) for name, tensor in checkpoint.tensors.items()]
    return manifest.encode() + msgspec.json.encode([places, plan.options.source_parallelism])


def _manifest(checkpoint: Checkpoint, plan: Plan, source: SourceRecord, files: dict[str, bytes]) -> Manifest:
    """All but the tensors, whose digests are not known yet."""
    options, account = plan.options, plan.account
    recipes = [RecipeRecord(leg.recipe.name, leg.recipe.digest, leg.backwards) for leg in plan.route.legs]
    dtype, dequantized = options.dtype, plan.model_dtype if options.dequantize else None
    if plan.route.resplits and (earlier := checkpoint.manifest):  # The values are as that conversion rounded them.
        dtype, dequantized = dtype or earlier.dtype, dequantized or earlier.dequantized
    return Manifest(
        format=MANIFEST_FORMAT,
        written_by=f"weightsmith {__version__}",
        layout=plan.route.target,
        ranks=len(options.parallelism.ranks),
        parallelism=options.parallelism,
        source=source,
        recipe=recipes[-1] if recipes else None,
        earlier_recipes=recipes[:-1],
        dtype=dtype,
        dequantized=dequantized,
        forms=account.forms,
        source_dtypes=account.source_dtypes,
        dropped={why: sorted(names) for why, names in sorted(account.dropped.items())},
        files={name: xxhash.xxh3_128_hexdigest(data) for name, data in files.items()},
        tensors={},
    )
