"""A logical weight: what the equations read, whatever a layout makes of it."""

import math
from dataclasses import dataclass
from enum import StrEnum
from typing import Literal

Split = Literal["rows", "columns", "shared heads", "first rank"] | None
"""How tensor parallelism cuts a weight. Shared heads are rows that are copied once ranks outnumber heads. What the
first rank holds is zero on the others, as their results are summed."""

EMBEDDING_ROLE, HEAD_ROLE = "vocabulary.embedding", "vocabulary.head"


class Component(StrEnum):
    """What a quantised weight is stored as. Goldens hold these words."""

    CODES = "codes"
    SCALE = "scale"
    GLOBAL_SCALE = "global scale"
    INPUT_SCALE = "input scale"

    def of(self, weight: str) -> str:
        return f"{weight}:{self.value}"


@dataclass(frozen=True)
class Weight:
    """Matrices are [out, in]."""

    name: str
    """The published name, with `{e}` for an expert's index."""
    shape: tuple[int, ...]
    """Of one expert, where there are experts."""
    split: Split = None
    heads: int = 0
    """How many heads its rows form, if any. A rank holds whole heads."""
    experts: int = 0
    rotary: int = 0
    """How many leading rows of each head RoPE turns."""
    role: str = ""
    """The kind of block and the member, as in `attention.q`. Bundled layouts go by it."""
    component: Component | None = None
    component_of: str = ""
    within: str = ""
    """The module that its role refers to, where one block may have several of a kind."""
    runs: "tuple[Weight, ...]" = ()
    """For a weight that is published fused: stand-ins for the projections whose rows it holds."""
    groups: int = 1
    """The runs are dealt into this many groups, each with its share of every run."""

    @property
    def owner(self) -> str:
        """The name of the weight that the equations read: its own, unless it is a component."""
        return self.component_of or self.name

    @property
    def rows(self) -> int:
        return self.shape[0]

    @property
    def columns(self) -> int:
        return math.prod(self.shape[1:])

    @property
    def copies(self) -> int:
        return self.experts or 1

    def run(self, name: str, rows: int, split: Split = "rows", heads: int = 0, rotary: int = 0) -> "Weight":
        """A stand-in for some of its rows."""
        return Weight(f"{self.name}.{name}", (rows, *self.shape[1:]), split, heads, self.experts, rotary)

    def pieces(self, ranks: int) -> int:
        """How many different pieces `ranks` ranks hold."""
        if self.split in (None, "first rank"):
            return 1
        return min(ranks, self.heads) if self.split == "shared heads" else ranks
