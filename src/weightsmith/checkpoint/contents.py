"""An opened checkpoint: headers, config and side files. No weight has been read."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from weightsmith.checkpoint.config import Config
from weightsmith.checkpoint.manifest import Manifest
from weightsmith.checkpoint.tensors import StoredTensor
from weightsmith.support.errors import InputError


@dataclass(frozen=True)
class Checkpoint:
    location: str
    """An absolute path or a hub id: enough, with `revision`, to open it again."""
    folder: Path
    """The local folder that holds its files."""
    ranks: tuple[Mapping[str, StoredTensor], ...]
    """The tensors of each tensor-parallel rank; one entry for an ordinary checkpoint."""
    rank_files: bool
    """Whether the weights are in `model-rank-R-part-P.safetensors` files."""
    optional_config: Config | None
    manifest: Manifest | None
    side_files: Mapping[str, Path]
    """Tokenizer, template, generation config, code and licence files to carry over, by relative name."""
    notes: tuple[str, ...] = ()
    """What was ignored or adjusted on opening."""
    revision: str | None = None

    @property
    def tensors(self) -> Mapping[str, StoredTensor]:
        return self.ranks[0]

    @property
    def config(self) -> Config:
        if self.optional_config is None:
            raise InputError(f"{self.location}: has no config.json. Give one with --config FILE.")
        return self.optional_config
