"""What a converted folder holds beside its weights: the config, the side files and the manifest."""

import msgspec
import xxhash

from weightsmith.checkpoint.config import CONFIG_NAME
from weightsmith.checkpoint.contents import Checkpoint
from weightsmith.checkpoint.manifest import (
    MANIFEST_FORMAT,
    MANIFEST_NAME,
    Manifest,
    RecipeRecord,
    SourceRecord,
    TensorRecord,
)
from weightsmith.checkpoint.side_files import QUANTIZATION_NAMES
from weightsmith.checkpoint.watching import Watch
from weightsmith.checkpoint.writers.catalogue import WRITERS
from weightsmith.conversion.runner import Contents
from weightsmith.conversion.staging import Digests
from weightsmith.plan.model import Output, Plan
from weightsmith.version import __version__


def folder_contents(checkpoint: Checkpoint, plan: Plan, watch: Watch, config_option: bool, part_bytes: int) -> Contents:
    stale = QUANTIZATION_NAMES if plan.options.dequantize else ()
    files = {name: file.read() for name, file in sorted(checkpoint.side_files.items()) if name not in stale}
    if plan.config:
        files[CONFIG_NAME] = plan.config.text
    manifest = _manifest(checkpoint, plan, config_option, files)

    def record(output: Output, digests: Digests) -> TensorRecord:
        stage = output.ranks[0].stage if len(output.ranks) < manifest.ranks else None
        return TensorRecord([digests[rank, output.name] for rank in output.ranks], output.rule, output.origin(), stage)

    def closing_files(digests: Digests) -> dict[str, bytes]:
        tensors = {output.name: record(output, digests) for output in plan.outputs}
        return {MANIFEST_NAME: msgspec.structs.replace(manifest, tensors=tensors).encode()}

    places = [(name, tensor.store.path, tensor.start) for name, tensor in checkpoint.tensors.items()]
    identity = manifest.encode() + msgspec.json.encode([places, plan.options.source_parallelism])
    writer, assertions = WRITERS[plan.route.files], plan.account.assertions
    return Contents(plan.outputs, plan.config, writer, part_bytes, files, closing_files, identity, assertions, watch)


def _manifest(checkpoint: Checkpoint, plan: Plan, config_option: bool, files: dict[str, bytes]) -> Manifest:
    """All but the tensors, whose digests are not known yet."""
    options, account = plan.options, plan.account
    config = str(checkpoint.config.path.resolve()) if config_option else None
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
        source=SourceRecord(checkpoint.location, plan.route.source, checkpoint.revision, config),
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
