"""The Plan: every output tensor as a lazy node, and what must hold before the output is published."""

from msgspec import Struct, field

from weightsmith.checkpoint.config import Config
from weightsmith.checkpoint.metadata import Metadata
from weightsmith.checkpoint.ranks import ONLY_RANK, SINGLE, Parallelism, Rank
from weightsmith.checkpoint.writers.catalogue import PUBLISHED_FILES, WRITERS
from weightsmith.plan.nodes import Node
from weightsmith.recipe.loading import Recipe


class Leg(Struct, frozen=True):
    """One recipe, run one way."""

    recipe: Recipe
    backwards: bool = False

    @property
    def start(self) -> str:
        return self.recipe.ends[self.backwards]

    @property
    def end(self) -> str:
        return self.recipe.ends[not self.backwards]

    @property
    def joins_ranks(self) -> bool:
        return self.backwards and WRITERS[self.recipe.spec.files].ranked


class Route(Struct, frozen=True):
    """From one layout to another. With no leg, the tensors keep their names."""

    source: str
    target: str
    legs: tuple[Leg, ...] = ()

    @staticmethod
    def by(recipe: Recipe, backwards: bool = False) -> "Route":
        leg = Leg(recipe, backwards)
        return Route(leg.start, leg.end, (leg,))

    @property
    def resplits(self) -> bool:
        """Whether it only spreads a layout over other ranks, by way of `hf`."""
        return self.source == self.target and len(self.legs) > 1

    @property
    def files(self) -> str:
        """The name of the target's writer."""
        return self.legs[-1].recipe.spec.files if self.legs and not self.legs[-1].backwards else PUBLISHED_FILES


class Options(Struct, frozen=True):
    """What the user asked for; dtypes are the names of encodings."""

    parallelism: Parallelism = SINGLE
    source_parallelism: Parallelism | None = None
    """None where nothing states how the source's experts are placed."""
    dtype: str | None = None
    dequantize: bool = False
    quantize: str | None = None


class Output(Struct, frozen=True):
    name: str
    rule: str
    whole: Node
    """Before it is cut over ranks."""
    nodes: tuple[Node, ...]
    ranks: tuple[Rank, ...] = (ONLY_RANK,)
    """Who holds each of `nodes`."""

    def origin(self) -> list[str]:
        cut = self.nodes[0].shape != self.whole.shape
        return self.whole.origin() + ([f"then cut over {self.ranks[-1].tensor + 1} ranks"] if cut else [])


class Assertion(Struct, frozen=True):
    """Two nodes of one shape that must hold equal values."""

    found: Node
    expected: Node
    tensor: str
    message: str
    unset_is_equal: bool = False
    """Lets NaN pass in `found`: an engine's dump holds it in parameters that were never filled."""
    tolerance: float = 0
    """Relative, for computed values."""


class Account(Struct):
    """What the stages of one plan have to say, beside the tensors that they pass on."""

    assertions: list[Assertion] = field(default_factory=list)
    dropped: dict[str, list[str]] = field(default_factory=dict)
    """Input tensors left out, by reason."""
    not_restored: dict[str, list[str]] = field(default_factory=dict)
    """Going backwards: names or patterns that the forward direction drops, by reason."""
    forms: dict[str, list[str]] = field(default_factory=dict)
    source_dtypes: dict[str, str] = field(default_factory=dict)
    """This and `forms` are what undoing the last leg needs."""
    serve_options: list[str] = field(default_factory=list)
    """What the last leg's warnings add to the command that serves the output."""
    metadata: Metadata = field(default_factory=dict)
    """The last leg's keys."""
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


class Plan(Struct, frozen=True):
    route: Route
    options: Options
    input_count: int
    outputs: tuple[Output, ...]
    config: Config | None
    model_dtype: str
    account: Account

    @property
    def nbytes(self) -> int:
        return sum(node.nbytes for output in self.outputs for node in output.nodes)
