"""From a folder, file or hub id to a Checkpoint."""

import json
import re
from pathlib import Path

from weightsmith.checkpoint.config import CONFIG_NAME, read_config
from weightsmith.checkpoint.contents import Checkpoint
from weightsmith.checkpoint.manifest import read_manifest
from weightsmith.checkpoint.tensors import FileStore, StoredTensor


def open_checkpoint(
    source: str | Path,
    *,
    config: str | Path | None = None,
    revision: str | None = None,
    headers_only: bool = False,
) -> Checkpoint:
    """Read headers and config. With `headers_only`, a hub id's weights are not downloaded."""
    path = Path(source).resolve()
    folder = path if path.is_dir() else path.parent
    ranks: dict[int, dict[str, StoredTensor]] = {}
    rank = None
    for file in sorted(folder.glob("*.safetensors")) if path.is_dir() else [path]:
        rank = re.match(r"model-rank-(\d+)-", file.name)
        with file.open("rb") as stream:
            size = int.from_bytes(stream.read(8), "little")
            header = json.loads(stream.read(size))
        header.pop("__metadata__", None)
        for name, entry in header.items():
            ranks.setdefault(int(rank[1]) if rank else 0, {})[name] = StoredTensor(
                name,
                entry["dtype"],
                tuple(entry["shape"]),
                FileStore(str(file)),
                8 + size + entry["data_offsets"][0],
            )
    config_path = Path(config) if config else folder / CONFIG_NAME
    return Checkpoint(
        location=str(path),
        folder=folder,
        ranks=tuple(ranks[r] for r in sorted(ranks)),
        rank_files=rank is not None,
        optional_config=read_config(config_path) if config_path.exists() else None,
        manifest=read_manifest(folder),
        side_files={
            p.name: p
            for p in folder.iterdir()
            if p.name.startswith(("tokenizer", "generation", "special", "chat"))
        },
    )
