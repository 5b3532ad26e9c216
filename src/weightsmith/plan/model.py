"""The Plan: every output tensor as a lazy node, and what must hold before the output is published."""

from collections.abc import Mapping
from typing import Any

from msgspec import Struct

from weightsmith.plan.nodes import Node
from weightsmith.recipe.loading import Recipe


class Output(Struct, frozen=True):
    name: str
    rule: str
    whole: Node
    """Before it is cut over ranks."""
    nodes: tuple[Node, ...]
    """One for each rank."""

    def origin(self) -> list[str]:
        cut = self.nodes[0].shape != self.whole.shape
        return self.whole.origin() + ([f"then cut over {len(self.nodes)} ranks"] if cut else [])


class Assertion(Struct, frozen=True):
    """Two nodes of one shape that must hold equal values."""

    found: Node
    expected: Node
    message: str
    unset_is_equal: bool = False
    """Lets NaN pass in `found`: an engine's dump holds it in parameters that were never filled."""


class Options(Struct, frozen=True):
    """What the user asked for; dtypes are safetensors names."""

    source_layout: str
    target_layout: str
    ranks: int = 1
    dtype: str | None = None
    dequantize: bool = False


class Plan(Struct, frozen=True):
    recipe: Recipe
    options: Options
    backwards: bool
    rank_files: bool
    input_count: int
    outputs: tuple[Output, ...]
    assertions: tuple[Assertion, ...]
    dropped: Mapping[str, list[str]]
    """Input tensors left out, by reason."""
    not_restored: Mapping[str, list[str]]
    """Going backwards: names or patterns that the forward direction drops, by reason."""
    forms: Mapping[str, list[str]]
    source_dtypes: Mapping[str, str]
    dequantized: str | None
    config: Mapping[str, Any] | None
    """The config to write, if it differs from the input's."""
    notes: tuple[str, ...]
    warnings: tuple[str, ...]

    @property
    def nbytes(self) -> int:
        return sum(node.nbytes for output in self.outputs for node in output.nodes)
