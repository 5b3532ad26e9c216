"""What a container must do, and what it gives."""

from collections.abc import Callable, Collection, Mapping, Sequence
from itertools import islice
from typing import Protocol

from msgspec import Struct

from weightsmith.checkpoint.config import Config
from weightsmith.checkpoint.folders import Folder
from weightsmith.checkpoint.metadata import Metadata
from weightsmith.checkpoint.ranks import Rank
from weightsmith.checkpoint.side_files import SideFile
from weightsmith.checkpoint.tensors import StoredTensor, Table
from weightsmith.checkpoint.training import DerivedConfig, Training
from weightsmith.support.errors import InputError
from weightsmith.support.folding import spans
from weightsmith.support.text import listing

MIXED_SAVES = "The files come from different steps or runs: copy one step's folder, whole."


class Opened(Struct, frozen=True):
    ranks: Mapping[Rank, Table]
    """Shapes are row-major, whatever the file's own order."""
    files: Sequence[str]
    """Every file that was used."""
    notes: Sequence[str] = ()
    nested_under: frozenset[str] = frozenset()
    strays: Sequence[StoredTensor] = ()
    """What the files hold besides `ranks`, where an index says otherwise."""
    config: Config | None = None
    """Only where the weight files hold it themselves; likewise `side_files`."""
    side_files: Mapping[str, SideFile] = {}
    metadata: Metadata = {}
    own_layout: str | None = None
    """Where the files state it."""
    own_name: str = ""
    """Only for files that are a whole model, and take nothing from their folder. It also names their manifest."""
    header_digests: Sequence[str] = ()
    """By which that manifest is known to describe these files."""
    training: Training | None = None
    derive_config: Callable[[Config | None], DerivedConfig] | None = None
    """Is given any other config, which wins and is checked. It never raises."""
    warnings: Sequence[str] = ()


class Container(Protocol):
    def claims(self, names: Sequence[str], location: str) -> list[str]:
        """Which of a folder's files to open, judged by name; none if the folder is not of this kind."""

    def takes(self, name: str) -> bool:
        """Whether it opens this file when a user gives the file itself."""

    def open(self, folder: Folder, files: Sequence[str]) -> Opened:
        """Reads headers only. Raises InputError for a damaged file."""


def require_download(folder: Folder) -> None:
    if folder.headers_only:
        raise InputError(
            f"{folder.location}: has only pickled weights, which have no header to read alone. "
            f"Run `hf download {folder.location}` and give the folder."
        )


def require_every_rank(location: str, present: Collection[int], count: int, template: str) -> None:
    """`template` is a file's name, with `{}` for the rank."""
    held = set(present)
    if beyond := [rank for rank in held if rank >= count]:
        raise InputError(
            f"{location}: was saved by {count} ranks, but has {template.format(min(beyond))}. {MIXED_SAVES}"
        )
    if absent := list(islice((rank for rank in range(count) if rank not in held), 10_000)):
        raise InputError(
            f"{location}: rank {spans(absent)} of {count} is missing: it lacks {template.format(absent[0])}"
            f"{' and more' * (len(absent) > 1)}. Copy every rank's files here; each node may have kept its own."
        )


def not_tensors(file: str, names: Sequence[str]) -> list[str]:
    """A note on a pickle's other entries, if it has any."""
    roots = dict.fromkeys(name.partition(".")[0] + ".*" * ("." in name) for name in names)
    return [f"Ignored in {file}, as they are not tensors: {listing(list(roots))}."] if names else []
