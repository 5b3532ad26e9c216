"""What a writer must do. It only fixes every byte's place; the runner fills the places in any order."""

from collections.abc import Mapping, Sequence
from typing import Protocol

from msgspec import Struct

from weightsmith.checkpoint.config import Config
from weightsmith.checkpoint.dtypes import ENCODINGS
from weightsmith.checkpoint.ranks import ONLY_RANK, Rank
from weightsmith.checkpoint.tensors import Shape


class Header(Struct, frozen=True, gc=False):
    """What a file must say of one tensor."""

    name: str
    dtype: str
    shape: Shape

    @property
    def nbytes(self) -> int:
        return ENCODINGS[self.dtype].size_of(self.shape)


class FileLayout(Struct, frozen=True):
    """A file that holds no tensor, such as an index, is all `head`."""

    name: str
    head: bytes
    size: int
    offsets: Mapping[str, int] = {}
    """Each tensor's first byte in the file."""
    rank: Rank = ONLY_RANK


class Writer(Protocol):
    @property
    def ranked(self) -> bool:
        """Whether it can hold more than one rank."""

    def lay_out(self, ranks: Mapping[Rank, Sequence[Header]], config: Config | None, most: int) -> list[FileLayout]:
        """Files of at most `most` bytes; a larger tensor gets one to itself. `config` is there for metadata."""
