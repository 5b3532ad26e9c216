"""What a manifest tells: where a tensor came from, and whether the bytes are still the same."""

import difflib
from dataclasses import dataclass

import xxhash

from weightsmith.checkpoint.contents import Checkpoint
from weightsmith.checkpoint.files import inside_folder
from weightsmith.checkpoint.manifest import MANIFEST_NAME, Manifest
from weightsmith.conversion.jobs import tensor_digest
from weightsmith.support.errors import InputError


@dataclass(frozen=True)
class Origin:
    tensor: str
    source: str
    rule: str
    """The recipe's file and line."""
    steps: list[str]
    """Source slices and operations, in words."""


@dataclass(frozen=True)
class DigestCheck:
    checked: int
    """Tensors on all ranks, and files."""
    mismatches: list[str]


def _manifest(checkpoint: Checkpoint, option: str) -> Manifest:
    if checkpoint.manifest is None:
        raise InputError(
            f"{checkpoint.location}: {option} needs {MANIFEST_NAME}, which only `weightsmith convert` writes."
        )
    return checkpoint.manifest


def find_origin(checkpoint: Checkpoint, name: str) -> Origin:
    manifest = _manifest(checkpoint, "--origin")
    if record := manifest.tensors.get(name):
        return Origin(name, manifest.source.location, record.rule, record.origin)
    reasons = [why for why, names in manifest.dropped.items() if name in names]
    users = [target for target, record in manifest.tensors.items() if any(name in line for line in record.origin)]
    if reasons:
        hint = f" The source's tensor of that name was dropped: {reasons[0]}."
    elif near := users or difflib.get_close_matches(name, list(manifest.tensors)[:5000], 1):
        hint = f" Did you mean {near[0]}?"
    else:
        hint = ""
    raise InputError(f"{checkpoint.location}: its manifest has no tensor {name}.{hint}")


def check_digests(checkpoint: Checkpoint) -> DigestCheck:
    manifest = _manifest(checkpoint, "--digests")
    mismatches = []
    split = checkpoint.parallelism
    for rank, tensors in checkpoint.ranks.items():
        place = split.place(rank)
        due = {name: record for name, record in manifest.tensors.items() if record.stage in (None, rank.stage)}
        mismatches += [f"{name}{place} is not in the manifest" for name in tensors if name not in due]
        for name, record in due.items():
            at = rank.tensor + (rank.stage * split.tp if record.stage is None else 0)
            if name not in tensors:
                mismatches.append(f"{name}{place} is missing")
            elif record.digests[at : at + 1] != [tensor_digest(tensors[name])]:
                mismatches.append(f"{name}{place} has changed")
    for name, expected in manifest.files.items():
        path = checkpoint.folder / inside_folder(checkpoint.folder / MANIFEST_NAME, name)
        if not path.is_file():
            mismatches.append(f"the file {name} is missing")
        elif xxhash.xxh3_128_hexdigest(path.read_bytes()) != expected:
            mismatches.append(f"the file {name} has changed")
    return DigestCheck(
        sum(len(record.digests) for record in manifest.tensors.values()) + len(manifest.files), mismatches
    )
