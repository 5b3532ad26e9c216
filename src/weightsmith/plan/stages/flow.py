"""What passes from stage to stage, and what every stage may consult."""

from collections.abc import Callable, Mapping
from functools import cached_property

from msgspec import Struct, field

from weightsmith.checkpoint.config import Config
from weightsmith.checkpoint.contents import Checkpoint
from weightsmith.checkpoint.manifest import Manifest
from weightsmith.checkpoint.ranks import ONLY_RANK, Rank
from weightsmith.plan.model import Account, Leg, Options, Route
from weightsmith.plan.nodes import Node
from weightsmith.plan.placement import WHOLE, Placement


class Traits(Struct, frozen=True, gc=False):
    """What the stage that made a tensor tells the later ones."""

    rule: str = "copied"
    pinned: bool = False
    """Whether its dtype is fixed against `--dtype`."""
    placement: Placement = WHOLE
    affine: bool | int = False


COPIED = Traits()


class Flow(Struct, frozen=True, dict=True):
    ranks: Mapping[Rank, Mapping[str, Node]]
    """Several only until a stage has joined them."""
    config: Config | None
    traits: Mapping[str, Traits] = field(default_factory=dict)

    @staticmethod
    def of(tensors: Mapping[str, Node], config: Config | None, traits: Mapping[str, Traits]) -> "Flow":
        return Flow({ONLY_RANK: tensors}, config, traits)

    @cached_property
    def tensors(self) -> Mapping[str, Node]:
        """Every name, with the tensor of the first rank that holds it."""
        tables = list(self.ranks.values())
        return tables[0] if len(tables) == 1 else {n: node for table in reversed(tables) for n, node in table.items()}


class Planning(Struct, frozen=True):
    checkpoint: Checkpoint
    route: Route
    options: Options
    stored_dtype: str
    account: Account

    @property
    def model_dtype(self) -> str:
        return self.options.dtype or self.stored_dtype

    def is_last(self, leg: Leg) -> bool:
        return leg is self.route.legs[-1]

    def manifest_undone_by(self, leg: Leg) -> Manifest | None:
        manifest = self.checkpoint.manifest
        undoing = manifest and leg is self.route.legs[0] and manifest.recipe_input == leg.end != leg.start
        return manifest if undoing else None


Stage = Callable[[Flow, Planning], Flow]
