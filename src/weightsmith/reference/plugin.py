"""Everything that a plugin may import. docs/adding-a-model.md describes it."""

from weightsmith.reference.attention import Attention, Heads, attend
from weightsmith.reference.binding import Binding, Buffer
from weightsmith.reference.blocks import GatedMlp, Linear, RmsNorm
from weightsmith.reference.model import Model, State, Weight
from weightsmith.reference.registry import Registry
from weightsmith.reference.rope import plain_rope, scaled_rope
from weightsmith.reference.run import Run
from weightsmith.reference.settings import Settings

__all__ = [
    "Attention",
    "Binding",
    "Buffer",
    "GatedMlp",
    "Heads",
    "Linear",
    "Model",
    "Registry",
    "RmsNorm",
    "Run",
    "Settings",
    "State",
    "Weight",
    "attend",
    "plain_rope",
    "scaled_rope",
]
