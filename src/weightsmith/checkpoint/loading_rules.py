"""Which of a folder's files `from_pretrained` takes the weights from, and whether they are those that we opened."""

import json
import warnings
from collections.abc import Collection, Iterator
from pathlib import Path

from msgspec import Struct

from weightsmith.checkpoint.comparing import same_values
from weightsmith.checkpoint.config import Config
from weightsmith.checkpoint.containers.container import Opened
from weightsmith.checkpoint.containers.shards import SAFETENSORS, Shards
from weightsmith.checkpoint.folders import Folder
from weightsmith.checkpoint.ranks import ONLY_RANK
from weightsmith.checkpoint.tensors import Table
from weightsmith.support.errors import InputError
from weightsmith.support.folding import summary

NAMED_WEIGHTS = "transformers_weights"
ENTRY_FILES = ("model.safetensors", "model.safetensors.index.json", "pytorch_model.bin", "pytorch_model.bin.index.json")
"""In transformers' order of preference. vLLM puts the index first."""


class Rival(Struct, frozen=True):
    """Other values for the model's weights, which a loader may take in place of ours."""

    name: str
    """The file or the tensor."""
    explanation: str


def entry_file(names: Collection[str], config: Config | None) -> str | None:
    """The file or index that transformers starts from. One that the config names may not exist."""
    named = config.raw.get(NAMED_WEIGHTS) if config else None
    return next((name for name in ENTRY_FILES if name in names), None) if named is None else str(named)


def is_safetensors(entry: str) -> bool:
    return entry.removesuffix(".index.json").endswith(SAFETENSORS)


def rivals(folder: Folder, opened: Opened, config: Config | None) -> Iterator[Rival]:
    """Weights are read only where a name is stored twice."""
    table = next(iter(opened.ranks.values()))
    for copy in opened.strays:
        if copy.name in table and not same_values(copy, table[copy.name]):
            files = " and ".join(each.store.path for each in (table[copy.name], copy))
            yield Rival(copy.name, f"is in both {files}, with other values. Loaders keep the last that they read")
    entry = entry_file(folder.names, config)
    if entry is None or entry in opened.files or not is_safetensors(entry) or not folder.has(entry):
        return
    if difference := _difference(folder, entry, table):
        yield Rival(entry, f"is what transformers loads, and it {difference} {opened.files[0]}. Remove the stale one")


def _difference(folder: Folder, entry: str, ours: Table) -> str | None:
    try:
        theirs = Shards("", (SAFETENSORS,)).open(folder, [entry]).ranks[ONLY_RANK]
    except InputError:
        return "is damaged, unlike"
    if names := sorted(ours.keys() ^ theirs.keys()):
        return f"has other tensors ({summary(names, 2)}) than"
    other = next((name for name in ours if not same_values(ours[name], theirs[name])), None)
    return other and f"has another {other} than"


def file_refusal(path: Path) -> str | None:
    """Why a loader would not open a file that we can: our readers forgive more."""
    from safetensors import SafetensorError, safe_open

    if path.suffix == ".bin":
        return _pickle_refusal(path)
    try:
        if path.suffix == ".safetensors":
            with safe_open(path, "np"):
                return None
        content = json.loads(path.read_text("utf-8")) if path.suffix == ".json" else {}
    except SafetensorError as error:
        return str(error)
    except ValueError:
        return "it must be UTF-8 with no byte-order mark"
    if path.name.endswith(".index.json") and not isinstance(content.get("metadata"), dict):
        return 'it has no "metadata" object'
    if path.name.endswith(".index.json") and any("\\" in file for file in content["weight_map"].values()):
        return "it names its shards with backslashes, which only Windows follows"
    return None


def _pickle_refusal(path: Path) -> str | None:
    import torch

    try:
        with warnings.catch_warnings(action="ignore"):
            torch.load(path, map_location="meta", weights_only=True)
    except Exception:  # torch raises whatever the failing line does.
        return "torch.load(weights_only=True) cannot read it, as with pickle protocols past 3. Use convert --to hf"
    return None


def index_dtype(path: Path) -> object:
    """transformers takes it where the config gives none."""
    metadata = json.loads(path.read_bytes()).get("metadata") if path.name.endswith(".index.json") else None
    return metadata.get("dtype") if isinstance(metadata, dict) else None
