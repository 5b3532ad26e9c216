"""What a model's own description says of a state dict."""

from collections.abc import Mapping, Sequence

from msgspec import Struct

from weightsmith.checkpoint.tensors import Shape
from weightsmith.plan.nodes import Node

Nodes = Mapping[str, Node]


class Publication(Struct, frozen=True, kw_only=True):
    tensors: Nodes
    """Under their published names, without those in `ties`."""
    ties: Mapping[str, str] = {}
    """By stored name: the tensor that each is a second name of."""
    missing: Sequence[str] = ()
    unexpected: Sequence[str] = ()
    misshapen: Mapping[str, Shape] = {}
    """The shape that the config gives each."""
    unconverted: Sequence[str] = ()
    """Left as they are in memory, which transformers also loads."""
