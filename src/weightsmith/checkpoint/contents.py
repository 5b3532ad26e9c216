"""An opened checkpoint: headers, config and side files. No weight has been read."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from weightsmith.checkpoint.adapters.adapter import Adapter
from weightsmith.checkpoint.config import Config
from weightsmith.checkpoint.loading_rules import Rival
from weightsmith.checkpoint.manifest import Manifest
from weightsmith.checkpoint.metadata import Metadata
from weightsmith.checkpoint.ranks import Parallelism, Rank
from weightsmith.checkpoint.side_files import SideFile
from weightsmith.checkpoint.tensors import Table
from weightsmith.checkpoint.training import Training
from weightsmith.support.errors import InputError


@dataclass(frozen=True)
class Checkpoint:
    location: str
    """An absolute path or a hub id: enough, with `revision`, to open it again."""
    folder: Path
    """The local folder that holds its files."""
    ranks: Mapping[Rank, Table]
    """One entry for an ordinary checkpoint. Ranks may hold different names."""
    rank_files: bool
    """Whether each file's name says which rank it is for."""
    optional_config: Config | None
    manifest: Manifest | None
    side_files: Mapping[str, SideFile]
    """Tokenizer, template, generation config, code and licence files to carry over, by relative name."""
    weight_files: tuple[Path, ...] = ()
    nested_under: frozenset[str] = frozenset()
    """Name prefixes that stand for nested dicts in a pickle, and so are no part of a tensor's own name."""
    notes: tuple[str, ...] = ()
    """What was ignored or adjusted on opening."""
    revision: str | None = None
    names: tuple[str, ...] = ()
    """Every file of the folder, by relative name; none if a lone file was opened."""
    is_whole_folder: bool = False
    """Whether it is what a loader would be given: a folder, under its own config."""
    renamed: bool = False
    """Whether the tensors have other names here than in the files."""
    unlisted: tuple[str, ...] = ()
    """Tensors in its shards that the index does not name."""
    rivals: tuple[Rival, ...] = ()
    metadata: Metadata = field(default_factory=dict)
    """The keys of a GGUF file, or of its first part."""
    own_layout: str | None = None
    """The layout that its format implies, if any."""
    training: Training | None = None
    warnings: tuple[str, ...] = ()
    """What was assumed on opening, and may be wrong."""
    refusal: str = ""
    """Why `own_layout` cannot be read, by its trainer's settings. One's own recipe may still take the tensors."""
    unstated: tuple[str, ...] = ()
    """Where the config was derived: the keys of which the trainer's settings say nothing. None changes the logits."""
    completed: Config | None = None
    """Where a config was given beside a trainer's settings: the derived one, with only its gaps filled from that."""
    adapter: Adapter | None = None
    """Not merged: the tensors and the config are then its base's. Only `open_source` gives one."""

    @cached_property
    def tensors(self) -> Table:
        """Every name, with the tensor of the first rank that holds it."""
        first, *others = self.ranks.values()
        if not others:
            return first
        return {**first, **{n: t for table in reversed(others) for n, t in table.items() if n not in first}}

    @property
    def trainer_settings(self) -> Mapping[str, bool | int]:
        """Those that change how a weight is stored, and so have no place in the config."""
        return self.training.variant if self.training else {}

    @property
    def parallelism(self) -> Parallelism:
        """The counts come from the files. Only a manifest tells how experts are placed."""
        last, recorded = next(reversed(list(self.ranks))), self.manifest and self.manifest.parallelism
        experts = (recorded.ep, recorded.redundant_experts) if recorded else (False, 0)
        return Parallelism(last.tensor + 1, last.stage + 1, *experts)

    def stated_parallelism(self, pp: int | None, ep: bool, redundant_experts: int) -> Parallelism | None:
        """What the manifest or the user's options say; None if neither says how the experts are placed."""
        found = self.parallelism
        if pp not in (None, found.pp):
            raise InputError(f"{self.location}: --pp is {pp}, but its files are for {found.pp}. Leave the option out.")
        if ep and not self.rank_files:
            raise InputError(f"{self.location}: --ep describes files for ranks, and it has none. Leave the option out.")
        stated = Parallelism(found.tp, found.pp, ep, redundant_experts).checked()
        if not self.manifest:
            return stated if ep else None
        if ep and (not found.ep or redundant_experts not in (0, found.redundant_experts)):
            raise InputError(
                f"{self.location}: its manifest says that it was written with {found.flags or 'one rank'}, "
                f"not {stated.flags}. Leave the options out."
            )
        return found

    @property
    def config(self) -> Config:
        if self.optional_config is None:
            raise InputError(
                self.refusal
                or f"{self.location}: has no config.json. Give one with --config FILE or --config OWNER/NAME."
            )
        return self.optional_config
