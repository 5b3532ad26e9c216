"""What a converted folder holds beside its weights: the config, the side files and the manifest."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec
import xxhash

from weightsmith.checkpoint.config import CONFIG_NAME, Config
from weightsmith.checkpoint.contents import Checkpoint
from weightsmith.checkpoint.manifest import (
    MANIFEST_FORMAT,
    MANIFEST_NAME,
    Manifest,
    RecipeRecord,
    SourceRecord,
    TensorRecord,
)
from weightsmith.checkpoint.selection import METADATA_NAME
from weightsmith.conversion.runner import Contents
from weightsmith.conversion.staging import Digests
from weightsmith.plan.model import Plan
from weightsmith.version import __version__


def config_bytes(config: Config, edited: Mapping[str, Any] | None) -> bytes:
    """The file's own text unless it was edited, as UTF-8 with no byte-order mark, which engines need."""
    if edited is not None:
        return json.dumps(edited, indent=2).encode() + b"\n"
    data = config.path.read_bytes()
    return data.decode(json.detect_encoding(data)).encode()


def weight_paths(checkpoint: Checkpoint) -> list[Path]:
    paths = {Path(path) for path in {tensor.store.path for rank in checkpoint.ranks for tensor in rank.values()}}
    # A distributed checkpoint's tensors name its metadata; their bytes are in the files around it.
    return sorted(paths.union(*(path.parent.rglob("*.distcp") for path in paths if path.name == METADATA_NAME)))


def folder_contents(checkpoint: Checkpoint, plan: Plan, config_option: bool, max_shard_bytes: int) -> Contents:
    files = {name: path.read_bytes() for name, path in sorted(checkpoint.side_files.items())}
    if checkpoint.optional_config:
        files[CONFIG_NAME] = config_bytes(checkpoint.config, plan.config)
    options = plan.options
    config = str(checkpoint.config.path.resolve()) if config_option else None
    manifest = Manifest(
        format=MANIFEST_FORMAT,
        written_by=f"weightsmith {__version__}",
        layout=options.target_layout,
        ranks=options.ranks,
        source=SourceRecord(checkpoint.location, options.source_layout, checkpoint.revision, config),
        recipe=RecipeRecord(plan.recipe.name, plan.recipe.digest, plan.backwards),
        dtype=options.dtype,
        dequantized=plan.dequantized,
        forms=dict(plan.forms),
        source_dtypes=dict(plan.source_dtypes),
        dropped={why: sorted(names) for why, names in sorted(plan.dropped.items())},
        files={name: xxhash.xxh3_128_hexdigest(data) for name, data in files.items()},
        tensors={},
    )

    def closing_files(digests: Digests) -> dict[str, bytes]:
        tensors = {
            out.name: TensorRecord([digests[rank, out.name] for rank in range(options.ranks)], out.rule, out.origin())
            for out in plan.outputs
        }
        return {MANIFEST_NAME: msgspec.structs.replace(manifest, tensors=tensors).encode()}

    # The change time moves on any write, even one that restores the size and the modification time.
    stats = [(str(path), os.stat(path)) for path in weight_paths(checkpoint)]
    stamps = [(path, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for path, stat in stats]
    places = [(name, tensor.store.path, tensor.start) for name, tensor in checkpoint.tensors.items()]
    identity = manifest.encode() + msgspec.json.encode([stamps, places])
    return Contents(plan.outputs, plan.rank_files, max_shard_bytes, files, closing_files, identity, plan.assertions)
